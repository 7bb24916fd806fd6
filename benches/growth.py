#!/usr/bin/env python3
"""Measures work that once grew faster than its input, each at two sizes. Linux only."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import live

APPENDS = 200


def dated(nth: int, **members: object) -> str:
    moment = datetime.fromtimestamp(1_790_000_000 + nth, UTC).isoformat().replace("+00:00", "Z")
    return json.dumps({"timestamp": moment, **members}, separators=(",", ":")) + "\n"


def reply(session: str, nth: int, tool: str = "", **more: str) -> str:
    name = f"{more.get('requestSessionId', session)}-{nth}"
    message = {
        "id": name,
        "model": "m",
        "stop_reason": "tool_use" if tool else "end_turn",
        "content": [{"type": "tool_use", "id": name, "name": tool}] if tool else [],
        "usage": {"input_tokens": 100 + 20 * nth * bool(tool), "output_tokens": 10},
    }
    common = {"sessionId": session, "uuid": name, "isSidechain": False}
    return dated(nth, type="assistant", message=message, **common, **more)


def spent(session: str, requests: int) -> str:
    usage = {"m": {"inputTokens": 100 * requests, "outputTokens": 10 * requests}}
    return json.dumps({"type": "cost-state", "sessionId": session, "modelUsage": usage}) + "\n"


def chat(nth: int) -> str:
    head = dated(0, sessionId="g", projectHash="p", startTime="2026-01-01T00:00:00Z")
    tokens = {"input": 100, "output": 10, "total": 110}
    prompt = dated(nth, id=f"u{nth}", type="user", content="go")
    return head * (nth == 0) + prompt + dated(nth, id=f"g{nth}", type="gemini", tokens=tokens)


def forked_rollout(nth: int) -> str:
    head = live.line("session_meta", id="f", forked_from_id="old-0", cli_version="0.177.3")
    head += live.line("event_msg", type="task_started", turn_id="f-turn")
    return head * (nth == 0) + live.request("f", nth)


def update_millis(
    binary: Path, write: Callable[[int], str], earlier: int, idle: int, *flags: str
) -> float:
    """The CPU time of an update after `earlier` requests, beside `idle` other sessions."""
    with tempfile.TemporaryDirectory() as scratch:
        for nth in range(idle):
            live.rollout(Path(scratch, str(nth // 50)), f"old-{nth}", 1)
        path = Path(scratch, "live.jsonl")
        path.write_text("".join(map(write, range(earlier))))
        with (
            live.started(binary, "follow", "--json", scratch, *flags) as follow,
            path.open("ab", buffering=0) as file,
        ):
            assert follow.stdout
            cpu = 0.0
            # The first updates pay for what is set up once.
            for nth in range(-3, APPENDS):
                cpu = live.cpu_seconds(follow.pid) if nth == 0 else cpu
                file.write(write(earlier + nth + 3).encode())
                assert follow.stdout.readline()
            return (live.cpu_seconds(follow.pid) - cpu) * 1000 / APPENDS


def compacted_fork(size: int) -> list[str]:
    def step(nth: int) -> str:
        mark = dated(nth, type="system", subtype="compact_boundary", sessionId="f", uuid=f"c{nth}")
        return mark * (nth % 20 == 0) + reply("f", nth)

    fork = reply("f", 0, requestSessionId="p") + "".join(map(step, range(1, size)))
    return [reply("p", 0) + spent("p", 1), fork + spent("f", size)]


def many_forks(size: int) -> list[str]:
    def fork(name: str) -> str:
        copy = reply(name, size - 1, requestSessionId="p")
        return copy + reply(name, size) + spent(name, size + 1)

    parent = "".join(reply("p", nth) for nth in range(size)) + spent("p", size)
    return [parent, *(fork(f"f{nth}") for nth in range(size))]


def many_tools(names: int) -> list[str]:
    return ["".join(reply("s", nth, f"tool{nth % names}") for nth in range(40_000))]


def millis(binary: Path, command: str, captures: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        for nth, text in enumerate(captures):
            Path(scratch, f"{nth}.jsonl").write_text(text)
        start = time.perf_counter()
        done = subprocess.run([binary, *command.split(), scratch], capture_output=True, check=False)
        assert done.returncode in (0, 3), done.stderr
        return (time.perf_counter() - start) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    binary = parser.parse_args().binary.resolve()

    def claude(nth: int) -> str:
        return reply("s", nth)

    works: list[tuple[str, int, Callable[[int], float]]] = [
        ("An update of N Claude Code turns", 2000, lambda n: update_millis(binary, claude, n, 0)),
        ("An update of N Gemini CLI turns", 2000, lambda n: update_millis(binary, chat, n, 0)),
        (
            "An update of a Codex fork of N requests",
            2000,
            lambda n: update_millis(binary, forked_rollout, n, 1),
        ),
        (
            "An update with `--by session`, beside N sessions",
            2000,
            lambda n: update_millis(binary, claude, 1, n, "--by", "session"),
        ),
        (
            "`sum` of a fork of N requests, with compactions",
            10_000,
            lambda n: millis(binary, "sum", compacted_fork(n)),
        ),
        ("`sum` of N forks of N requests", 1600, lambda n: millis(binary, "sum", many_forks(n))),
        ("`why` of 40,000 calls to N tools", 500, lambda n: millis(binary, "why", many_tools(n))),
        ("The page of the same", 500, lambda n: millis(binary, "report --html -", many_tools(n))),
    ]
    print("| Work | N | At N | At 10 N |\n|---|--:|--:|--:|")
    for name, size, work in works:
        print(f"| {name} | {size:,} | {work(size):.2f} ms | {work(10 * size):.2f} ms |", flush=True)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measure `truetally follow`: latency, idle cost, and the cost of an update against the history.

Linux only. `tail -f` on the same appends is the floor for latency.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TOKENS = 1000


def line(kind: str, **payload: object) -> str:
    event = {"timestamp": "2026-01-02T03:04:05.000Z", "type": kind, "payload": payload}
    return json.dumps(event, separators=(",", ":")) + "\n"


def request(thread: str, number: int) -> str:
    usage = {"input_tokens": TOKENS - 1, "output_tokens": 1, "total_tokens": TOKENS}
    return line(
        "token_usage_record", thread_id=thread, response_id=f"{thread}-{number}", usage=usage
    )


def rollout(folder: Path, thread: str, requests: int) -> Path:
    """Write a thread that is in the middle of a turn."""
    folder.mkdir(parents=True, exist_ok=True)
    head = line("session_meta", id=thread, cli_version="0.177.3")
    head += line("event_msg", type="task_started", turn_id=f"{thread}-turn")
    path = folder / f"rollout-{thread}.jsonl"
    path.write_text(head + "".join(request(thread, number) for number in range(requests)))
    return path


@contextmanager
def started(*command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command`, from its first line of output on."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout and process.stdout.readline(), f"{command[0]} printed nothing"
            yield process
        finally:
            process.kill()


def cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def updates(process: subprocess.Popen[bytes], path: Path, numbers: range) -> tuple[str, bytes]:
    """Append one request at a time. Return the figures, and the last line of output."""
    assert process.stdout
    waits, cpu, output = [], cpu_seconds(process.pid), b""
    with path.open("ab", buffering=0) as file:
        for number in numbers:
            text = request("live", number).encode()
            start = time.perf_counter()
            file.write(text)
            output = process.stdout.readline()
            waits.append((time.perf_counter() - start) * 1000)
            time.sleep(0.002)
    cpu = (cpu_seconds(process.pid) - cpu) * 1000 / len(numbers)
    p99 = statistics.quantiles(waits, n=100, method="inclusive")[98]
    return f"p50 {statistics.median(waits):.2f} ms, p99 {p99:.2f} ms, CPU {cpu:.3f} ms", output


def measure(binary: Path, files: int, earlier: int, appends: int, idle: float) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "sessions"
        for number in range(files):
            rollout(folder / f"day-{number // 50}", f"old-{number}", 10)
        path = rollout(folder / "today", "live", earlier)
        with started(binary, "follow", "--json", folder) as follow:
            figures, last = updates(follow, path, range(earlier, earlier + appends))
            total = (files * 10 + earlier + appends) * TOKENS
            assert json.loads(last)["usage"]["totalTokens"] == total, last
            print(f"{files:>6} other files, {earlier:>5} earlier requests in the thread: {figures}")
            if idle:
                cpu = cpu_seconds(follow.pid)
                time.sleep(idle)
                share = (cpu_seconds(follow.pid) - cpu) / idle
                descriptors = len(os.listdir(f"/proc/{follow.pid}/fd"))
                print(f"{files:>6} files, idle: {share:.3%} of a core, {descriptors} descriptors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--appends", type=int, default=1000)
    parser.add_argument("--idle", type=float, default=10, metavar="SECONDS")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = rollout(Path(scratch), "live", 0)
        with started("tail", "-n", "1", "-f", path) as tail:
            print(f"tail -f: {updates(tail, path, range(args.appends))[0]}")
    binary = args.binary.resolve()
    measure(binary, 0, 0, args.appends, 0)
    measure(binary, args.files, 0, args.appends, args.idle)
    measure(binary, 0, args.files, args.appends, 0)


if __name__ == "__main__":
    main()

"""Inputs for the benchmarks. Each is made once, and keeps its true total in truth.json."""

import json
import random
import re
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def cached(folder: Path, make: Callable[[], int | None]) -> Path:
    """`make` fills the folder, and returns its total unless it writes truth.json itself."""
    if not (folder / "truth.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        print(f"making {folder}", file=sys.stderr)
        if (total := make()) is not None:
            (folder / "truth.json").write_text(json.dumps({"totalTokens": total}))
    return folder


def truth(folder: Path) -> int:
    return int(json.loads((folder / "truth.json").read_text())["totalTokens"])


def captures(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.jsonl"))


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in captures(folder))


def recorded(pattern: str) -> list[Path]:
    return sorted(ROOT.glob(f"corpus/{pattern}"))


def generated(work: Path, kind: str, megabytes: int, seed: int = 1) -> Path:
    folder = work / f"{kind}-{megabytes}-seed-{seed}"

    def make() -> None:
        script = ROOT / "benches/make_archive.py"
        options = ["--format", kind, "--megabytes", str(megabytes), "--seed", str(seed)]
        subprocess.run([sys.executable, script, folder, *options], check=True)

    return cached(folder, make)


def joined(rollouts: Path) -> Path:
    """The same rollouts as one file."""
    folder = rollouts.with_name(f"{rollouts.name}-joined")

    def make() -> int:
        folder.mkdir()
        with (folder / "all.jsonl").open("wb") as out:
            out.writelines(path.read_bytes() for path in captures(rollouts))
        return truth(rollouts)

    return cached(folder, make)


def tenfold(rollouts: Path) -> Path:
    """Ten copies under other thread and response ids, which is far quicker than generating them."""
    folder = rollouts.with_name(f"{rollouts.name}-tenfold")

    def make() -> int:
        for path in captures(rollouts):
            text, thread = path.read_bytes(), path.stem[-36:]
            for copy in range(10):
                target = folder / str(copy) / path.relative_to(rollouts)
                target.parent.mkdir(parents=True, exist_ok=True)
                renamed = text.replace(thread.encode(), f"{thread[:-1]}{copy}".encode())
                target.write_bytes(renamed.replace(b'"resp_', b'"res%d_' % copy))
        return 10 * truth(rollouts)

    return cached(folder, make)


def small_files(work: Path, count: int) -> Path:
    """Copies of a recorded rollout of four turns, less its long lines, under other ids."""
    folder = work / f"small-{count}"
    scenario = ROOT / "corpus/codex/0.177.3/resume"

    def make() -> int:
        (path,) = captures(scenario / "sessions")
        meta, *rest = path.read_text().splitlines(keepends=True)
        session = json.loads(meta)
        del session["payload"]["base_instructions"]
        wanted = ('"task_started"', '"token_usage_record"', '"token_count"', '"task_complete"')
        kept = [line for line in rest if any(kind in line for kind in wanted)]
        template = json.dumps(session) + "\n" + "".join(kept)
        for nth in range(count):
            target = folder / str(nth // 500) / f"rollout-{nth}.jsonl"
            target.parent.mkdir(parents=True, exist_ok=True)
            text = template.replace(path.stem[-36:], str(uuid.UUID(int=nth)))
            target.write_text(text.replace('"resp_', f'"r{nth:06}_'))
        requests = json.loads((scenario / "truth.json").read_text())["requests"]
        bills = [request["billed"] for request in requests]
        return count * sum(int(bill["input_tokens"] + bill["output_tokens"]) for bill in bills)

    return cached(folder, make)


def transcripts(work: Path, megabytes: int) -> Path:
    """Sessions of Claude Code that repeat a recorded turn under new ids, with longer tool results."""
    folder = work / f"claude-transcript-{megabytes}"
    scenario = ROOT / "corpus/claude/2.1.358/partial_messages"

    def make() -> int:
        (path,) = captures(scenario / "projects")
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        lines = [line for line in lines if line["type"] != "cost-state"]
        replies = [line["message"] for line in lines if line["type"] == "assistant"]
        final = {reply["id"]: reply["usage"] for reply in replies}.values()
        spent = sum(n for usage in final for key, n in usage.items() if key.endswith("_tokens"))
        for line in lines:
            if "toolUseResult" in line:
                line["message"]["content"][0]["content"] = line["toolUseResult"]["stdout"] = "@@"
        turn = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
        turn = re.sub(r'"(msg|req)_\w{8}', r'"\1_##', turn)
        turn = re.sub(r'"[0-9a-f]{8}-', '"##-', turn.replace(path.stem, "%%"))
        output = '    let total = \\"tokens\\".len(); // one line of a source file\\n' * 4000
        rng, turns, written = random.Random(1), 0, 0
        while written < megabytes * 10**6:
            session = str(uuid.UUID(int=rng.getrandbits(128)))
            target = folder / f"projects/-home-user-project{turns % 7}/{session}.jsonl"
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("w") as out:
                for _ in range(rng.randrange(5, 80)):
                    turns += 1
                    size = min(int(rng.lognormvariate(3.5, 1.2)), 4000) * (len(output) // 4000)
                    text = turn.replace("%%", session).replace("##", f"{turns:08x}")
                    written += out.write(text.replace("@@", output[:size]))
        return int(turns * spent)

    return cached(folder, make)


def telemetry(work: Path, megabytes: int) -> Path:
    """A Collector's file that repeats a recorded session of each of three agents under new ids."""
    folder = work / f"telemetry-{megabytes}"
    corpus = ROOT / "corpus/telemetry"
    # Each has its bill, which its events equal.
    sessions = {
        "claude-2.1.358/set_model": 47_704,
        "codex-0.177.4/ephemeral": 13_423,
        "gemini-0.72.0/router": 29_096,
    }

    def make() -> int:
        text = "".join((corpus / name / "otlp/logs.jsonl").read_text() for name in sessions)
        text = re.sub(r'"req_\w{8}', '"req_##', re.sub(r'"[0-9a-f]{8}-', '"##-', text))
        copies = megabytes * 10**6 // len(text)
        folder.mkdir()
        with (folder / "logs.jsonl").open("w") as out:
            out.writelines(text.replace("##", f"{nth:08x}") for nth in range(copies))
        return copies * sum(sessions.values())

    return cached(folder, make)


def short_lines(work: Path) -> Path:
    """One turn with 50 MB of the shortest events that are known."""
    folder = work / "short-lines"

    def make() -> int:
        usage = '"usage":{"input_tokens":9,"output_tokens":1}'
        start = '{"type":"thread.started","thread_id":"t"}\n{"type":"turn.started"}\n'
        events = '{"type":"item.updated","n":1}\n' * 1_700_000
        folder.mkdir()
        (folder / "exec.jsonl").write_text(f'{start}{events}{{"type":"turn.completed",{usage}}}\n')
        return 10

    return cached(folder, make)


def envelope(work: Path) -> tuple[Path, int]:
    """A 262,144-byte envelope of distinct steps as OpenCode writes them, and its total."""
    recording = ROOT / "corpus/opencode/1.19.5/attach/run-1.jsonl"
    line = next(line for line in recording.read_text().splitlines() if '"step_finish"' in line)
    count = 262_000 // len(json.dumps(line + "\n"))
    events = "\n".join(line.replace('"prt_', f'"{nth:04}') for nth in range(count))
    path = work / "envelope.json"
    path.write_text(json.dumps({"events_json": events}).ljust(262_144))
    return path, count * json.loads(line)["part"]["tokens"]["total"]

#!/usr/bin/env python3
"""Fail if a workload takes more instructions per byte than benches/budget.json allows.

valgrind counts the same on a busy machine as on an idle one, so this can gate CI. The budget is
for x86-64 with AVX2.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import archives

BUDGET = archives.ROOT / "benches/budget.json"
HEADROOM = 1.15

Workload = tuple[str, list[Path]]


def workloads(work: Path) -> Iterator[Workload]:
    for kind in ("codex-rollout", "codex-exec", "opencode-run"):
        yield kind, archives.captures(archives.generated(work, kind, 10))
    yield "claude-transcript", archives.captures(archives.transcripts(work, 10))


def instructions(binary: Path, files: list[Path]) -> int:
    valgrind = [
        "valgrind",
        "--tool=cachegrind",
        "--cache-sim=no",
        "--cachegrind-out-file=/dev/null",
    ]
    command: list[str | Path] = [
        *valgrind,
        binary,
        "sum",
        "--json",
        "--allow-partial",
        "--jobs",
        "1",
        *files,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    (count,) = re.findall(r"I\s+refs:\s+([\d,]+)", done.stderr)
    return int(count.replace(",", ""))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build")
    parser.add_argument("--update", action="store_true", help="write a new budget, with 15%% room")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        measured = {
            name: instructions(args.binary, files) / sum(f.stat().st_size for f in files)
            for name, files in workloads(Path(work))
        }
    if args.update:
        rounded = {name: round(cost * HEADROOM, 3) for name, cost in measured.items()}
        BUDGET.write_text(json.dumps(rounded, indent=2) + "\n")
    budget = json.loads(BUDGET.read_text())
    for name, cost in measured.items():
        verdict = "ok" if cost <= budget[name] else "OVER BUDGET"
        print(f"{name:<24}{cost:9.3f} instructions per byte, of {budget[name]:8.3f}  {verdict}")
    return int(any(cost > budget[name] for name, cost in measured.items()))


if __name__ == "__main__":
    sys.exit(main())

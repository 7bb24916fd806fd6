#!/usr/bin/env python3
"""Time `sum` of a generated archive through each binding, against the command.

Run `.ci/bindings build release` first. The three take turns, each in a new process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STAGE = ROOT / "target/bindings"
# Each prints the summary, and then how many seconds the call took.
PYTHON = """import sys, time, truetally
start = time.perf_counter()
print(truetally.sum(sys.argv[1]).json, time.perf_counter() - start, sep="\\n")"""
NODE = """const truetally = require("truetally"), start = performance.now();
truetally.sum(process.argv[1])
  .then((it) => console.log(`${JSON.stringify(it)}\\n${(performance.now() - start) / 1000}`))"""


def measure(command: list[str], archive: Path) -> tuple[float, float]:
    """The seconds of the call alone, and of the whole process."""
    start = time.perf_counter()
    done = subprocess.run(
        [*command, archive / "sessions"],
        env=os.environ | {"PYTHONPATH": str(STAGE)},
        cwd=STAGE,
        stdout=subprocess.PIPE,
        check=True,
    )
    whole = time.perf_counter() - start
    summary, *call = map(json.loads, done.stdout.splitlines())
    truth = json.loads((archive / "truth.json").read_text())
    if summary["usage"]["totalTokens"] != truth["totalTokens"]:
        sys.exit(f"{command[0]} has a wrong total")
    return call[0] if call else whole, whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    (binary,) = STAGE.glob("node_modules/truetally-*/truetally")
    commands = {
        "The command": [str(binary), "sum", "--json"],
        "Python": [sys.executable, "-c", PYTHON],
        "Node": ["node", "--eval", NODE],
    }
    with tempfile.TemporaryDirectory() as scratch:
        archive, generator = Path(scratch, "archive"), ROOT / "benches/make_archive.py"
        size = f"--megabytes={args.megabytes}"
        subprocess.run([sys.executable, generator, archive, size], check=True)
        os.sync()
        # The first round warms the caches.
        _, *rounds = (
            [measure(command, archive) for command in commands.values()]
            for _ in range(args.rounds + 1)
        )
    print("| Through | The call | With the interpreter's start |\n|---|---|---|")
    for index, name in enumerate(commands):
        cells = []
        for part in (0, 1):
            seconds = statistics.median(one[index][part] for one in rounds)
            ratios = [one[index][part] / one[0][part] for one in rounds]
            low, middle, high = statistics.quantiles(ratios)
            cells.append(f"{seconds:.3f} s, {middle:.2f}× ({low:.2f} to {high:.2f})")
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures how far runs that share a budget overshoot it. Each agent is this script, as a mock."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REQUEST_TOKENS = 1000


def agent(name: str, bill: Path, seconds: float) -> None:
    """Makes one request after another. Each is billed when it ends, and then printed."""
    pace = random.Random(name)
    for nth in range(10_000):
        time.sleep(seconds * pace.uniform(0.5, 1.5))
        with bill.open("a") as file:
            file.write(f"{name}\n")
        tokens = {"total": REQUEST_TOKENS, "input": REQUEST_TOKENS - 1, "output": 1}
        ids = {"id": f"{name}-{nth}", "sessionID": name, "messageID": f"m-{name}-{nth}"}
        part = {**ids, "reason": "tool-calls", "tokens": tokens}
        print(json.dumps({"type": "step_finish", "sessionID": name, "part": part}), flush=True)


def overshoot(binary: Path, nth: int, runs: int, budget: int, seconds: float) -> int:
    with tempfile.TemporaryDirectory() as home:
        bill = Path(home, "bill")
        run = [str(binary), "run", "--ledger", f"{home}/l.db", "--budget", f"all={budget}", "--"]
        mock = [sys.executable, __file__, str(bill), "--seconds", str(seconds), "--agent"]
        started = [
            subprocess.Popen(
                [*run, *mock, f"{nth}-{number}"],
                env={"HOME": home, "PATH": os.defpath},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for number in range(runs)
        ]
        statuses = [process.wait() for process in started]
        if statuses != [124] * runs:
            sys.exit(f"not every run was stopped: {statuses}")
        return len(bill.read_text().splitlines()) * REQUEST_TOKENS - budget


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--budget", type=int, default=60_000)
    parser.add_argument("--seconds", type=float, default=0.3, help="the mean time of a request")
    parser.add_argument("--agent", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.agent:
        return agent(args.agent, args.binary, args.seconds)
    over = [
        overshoot(args.binary.resolve(), nth, args.runs, args.budget, args.seconds)
        for nth in range(args.rounds)
    ]
    print(f"overshoot in tokens: {over}")
    print(f"median {statistics.median(over):,.0f}, most {max(over):,}")
    print(f"in flight: {args.runs * REQUEST_TOKENS:,}")


if __name__ == "__main__":
    main()

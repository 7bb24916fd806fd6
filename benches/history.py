#!/usr/bin/env python3
"""Measures answers about a whole home beside ccusage, and prints the table of docs/performance.md.

Needs Linux, npm, GNU time and 3 GB of disk. Commands take turns, and every total is checked.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import archives
from cache import Prepared, growing, total
from peers import Command, install_ccusage, mebibytes, medians

MONTHS = ["sum", "--local", "--by", "month", "--cost", "--json"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--work", type=Path, default=archives.ROOT / "target/peers")
    parser.add_argument("--home", type=Path, help="a home from make_home.py [default: a new one]")
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    work = args.work.resolve()
    home = (args.home or work / "home").resolve()
    if not args.home:
        # The home must end now, or the last week would be empty.
        shutil.rmtree(home, ignore_errors=True)
        size = ["--sessions-per-day", "45", "--padding", "4"]
        generator = Path(__file__).with_name("make_home.py")
        subprocess.run([sys.executable, generator, home, *size], check=True)
    truth = json.loads((home / "truth.json").read_text())["totalTokens"]
    for name in ("first", "warm"):
        shutil.rmtree(work / name, ignore_errors=True)

    def isolated(name: str, *words: str | Path) -> list[str | Path]:
        """The command, with the generated home and with its cache and history under `name`."""
        folders = [f"XDG_{kind}_HOME={work / name}" for kind in ("CACHE", "DATA")]
        return ["env", "-i", f"HOME={home}", "TZ=UTC", *folders, *words]

    binary = args.binary.resolve()
    ccusage = Command(
        isolated("peer", install_ccusage(work), "monthly", "--offline", "--json"),
        truth,
        lambda text: json.loads(text)["totals"]["totalTokens"],
    )
    latest = max(home.glob(".codex/sessions/**/*.jsonl"), key=lambda path: path.name)
    with growing(latest):
        commands = {
            "`ccusage monthly --offline --json`": ccusage,
            "`sum --local --by month --cost`, with no cache and no history": Command(
                isolated("none", binary, *MONTHS, "--no-cache", "--no-history"), truth, total
            ),
            "The same on a first run, filling both": Prepared(
                isolated("first", binary, *MONTHS), truth, total, empties=work / "first"
            ),
            "The same again, after an append": Prepared(
                isolated("warm", binary, *MONTHS), truth, total, grows=latest
            ),
            "Bare `truetally`, after an append": Prepared(isolated("warm", binary), grows=latest),
            "`statusline`, after an append": Prepared(
                isolated("warm", binary, "statusline"), grows=latest
            ),
            "`why`, after an append": Prepared(isolated("warm", binary, "why"), grows=latest),
        }
        times = medians(args.runs, *commands.values())
        print("| Work | Time | Speed against ccusage | Memory |\n|---|--:|--:|--:|")
        for (name, command), seconds in zip(commands.items(), times, strict=True):
            memory = mebibytes(command)
            print(f"| {name} | {seconds:.3f} s | {times[0] / seconds:.1f}× | {memory:.0f} MiB |")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Time `sum --since` on a large home whose files are nearly all older than the window.

The home is the archive from make_archive.py, linked many times over, beside a recent part. Two
peers run in turn with it: `sum` over the recent part alone, and `sum` over the whole archive.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any


def timed_sum(binary: Path, *words: str | Path) -> tuple[float, Any]:
    start = time.perf_counter()
    done = subprocess.run([binary, "sum", "--json", *words], check=True, capture_output=True)
    return time.perf_counter() - start, json.loads(done.stdout)["usage"]


def build_home(
    home: Path, files: list[Path], recent_share: float, copies: int
) -> tuple[datetime, int, int]:
    """Returns the start of the window, and the bytes of the recent part and of the whole home."""
    recent_count = max(1, round(len(files) * recent_share))
    folders = [home / "recent", *(home / f"old-{copy}" for copy in range(copies))]
    for folder in folders:
        folder.mkdir()
    for file in files[:-recent_count]:
        first = shutil.copyfile(file, folders[1] / file.name)
        for folder in folders[2:]:
            os.link(first, folder / file.name)
    # A modification time that was set is not believed, so the old files must really be older.
    time.sleep(3)
    since = datetime.now(UTC)
    for file in files[-recent_count:]:
        centuries_later = file.read_bytes().replace(b'"timestamp":"20', b'"timestamp":"22')
        (folders[0] / file.name).write_bytes(centuries_later)
    sizes = [sum(file.stat().st_size for file in folder.iterdir()) for folder in folders]
    return since, sizes[0], sum(sizes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("archive", type=Path, help="a folder that make_archive.py wrote")
    parser.add_argument("--recent-share", type=float, default=0.25)
    parser.add_argument("--copies", type=int, default=60, help="hard links to each old file")
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    binary, sessions = args.binary.resolve(), args.archive / "sessions"
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        files = sorted(sessions.rglob("*.jsonl"))
        since, recent_bytes, home_bytes = build_home(home, files, args.recent_share, args.copies)
        commands: dict[str, list[str | Path]] = {
            "--since, whole home": ["--since", since.isoformat(), home],
            "recent part alone": [home / "recent"],
            "archive, once": [sessions],
        }
        rounds = [
            [timed_sum(binary, *words) for words in commands.values()] for _ in range(args.runs)
        ]
        file_count = sum(1 for _ in home.rglob("*.jsonl"))
    if any(windowed[1] != recent[1] for windowed, recent, _ in rounds):
        raise SystemExit("--since did not give the usage of the recent part")
    print(
        f"home: {home_bytes / 1e9:.2f} GB in {file_count} files, {recent_bytes / 1e9:.3f} GB recent"
    )
    medians = [statistics.median(run[0] for run in runs) for runs in zip(*rounds, strict=True)]
    for name, seconds in zip(commands, medians, strict=True):
        print(f"{name:<20} {seconds:7.3f} s  {seconds / medians[1]:5.2f}x the recent part")


if __name__ == "__main__":
    main()

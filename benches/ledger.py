#!/usr/bin/env python3
"""Time `ledger import` of an archive against `sum` and hashing, and against importing it again.

Every figure is the median of several rounds on a warm page cache. Hashing is SHA-256 on all
cores, as the import does it. The run fails if the ledger's result is not that of `sum`.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def run(*command: str | Path) -> Any:
    done = subprocess.run([*command, "--json"], stdout=subprocess.PIPE, check=False)
    if done.returncode not in (0, 3):
        sys.exit(f"{command} ended with status {done.returncode}")
    return json.loads(done.stdout)


def sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def hash_all(files: list[Path]) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(sha256, files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("archive", type=Path, help="a folder from make_archive.py")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    binary, files = args.binary.resolve(), sorted(args.archive.rglob("*.jsonl"))
    expected = run(binary, "sum", args.archive)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ledger.db")
        ledger = (binary, "ledger", "--ledger", path)
        steps: dict[str, Callable[[], Any]] = {
            "sum": lambda: run(binary, "sum", args.archive),
            "hashing": lambda: hash_all(files),
            "first import": lambda: run(*ledger, "import", args.archive),
            "re-import": lambda: run(*ledger, "import", args.archive),
            "show": lambda: run(*ledger, "show"),
            "verify": lambda: run(*ledger, "verify"),
        }
        times: dict[str, list[float]] = {name: [] for name in steps}
        for _ in range(args.rounds):
            path.unlink(missing_ok=True)
            results = {}
            for name, step in steps.items():
                started = time.perf_counter()
                results[name] = step()
                times[name].append(time.perf_counter() - started)
            if any(results["show"][key] != expected[key] for key in ("usage", "turns", "digest")):
                sys.exit("the ledger disagrees with sum")
            if not results["first import"]["added"] == results["re-import"]["unchanged"] > 0:
                sys.exit("the re-import did not find every capture unchanged")
        ledger_bytes = path.stat().st_size

    median = {name: statistics.median(seconds) for name, seconds in times.items()}
    archive_bytes = sum(file.stat().st_size for file in files)
    print(f"{len(files)} files, {archive_bytes / 1e6:.0f} MB; ledger {ledger_bytes / 1e6:.1f} MB")
    for name, seconds in median.items():
        print(f"{name:<13}{seconds:8.3f} s")
    first = median["first import"] / (median["sum"] + median["hashing"])
    again = median["first import"] / median["re-import"]
    print(f"first import / (sum + hashing): {first:.2f}")
    print(f"first import / re-import: {again:.1f}")


if __name__ == "__main__":
    main()

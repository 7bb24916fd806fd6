#!/usr/bin/env python3
"""Measures the cache beside ccusage, and prints the table of docs/cache.md."""

import argparse
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import archives
from peers import Command, install_ccusage, medians, row

# A line that Codex writes, with no usage, of about 1 KB.
MESSAGE = {"type": "agent_message", "message": "x" * 920}
LINE = json.dumps({"timestamp": "2026-09-01T00:00:00Z", "type": "event_msg", "payload": MESSAGE})


def append(path: Path) -> None:
    with path.open("a") as file:
        print(LINE, file=file)


@contextmanager
def growing(path: Path) -> Iterator[Path]:
    """Takes back what is appended, since other benchmarks read the same file."""
    size = path.stat().st_size
    try:
        yield path
    finally:
        os.truncate(path, size)


@dataclass(kw_only=True)
class Prepared(Command):
    """A command before each run of which a file grows, or a cache is deleted."""

    grows: Path | None = None
    empties: Path | None = None

    def run(self, *wrapper: str) -> tuple[float, str]:
        if self.grows:
            append(self.grows)
        if self.empties:
            shutil.rmtree(self.empties, ignore_errors=True)
        return super().run(*wrapper)


def total(text: str) -> int:
    return int(json.loads(text)["usage"]["totalTokens"])


def archive(binary: Path, work: Path, runs: int) -> None:
    folder = archives.generated(work, "codex-rollout", 1000)
    truth, warm, cold = archives.truth(folder), work / "cache", work / "new-cache"
    ccusage = Command(
        [install_ccusage(work), "codex", "daily", "--json", "--offline"],
        truth,
        lambda text: json.loads(text)["totals"]["totalTokens"],
        env={"CODEX_HOME": str(folder), "HOME": str(work)},
    )
    words: list[str | Path] = [binary, "sum", "--json", "--by", "day,model", folder]
    shutil.rmtree(warm, ignore_errors=True)
    with growing(archives.captures(folder)[-1]) as last:
        peer, plain, first, again = medians(
            runs,
            ccusage,
            Command(words, truth, total),
            Prepared([*words, "--cache", cold], truth, total, empties=cold),
            Prepared([*words, "--cache", warm], truth, total, grows=last),
        )
    size = sum(path.stat().st_size for path in warm.iterdir())
    row("1 GB of rollouts by day and model: ccusage", f"{peer:.3f} s")
    row("The same: `sum`, no cache", f"{plain:.3f} s")
    measured = f"{first:.3f} s, {first / plain - 1:+.0%}, writes {size / 1e6:.1f} MB"
    row("The same, filling the cache", measured)
    measured = f"{again:.3f} s, {peer / again:.1f}× ccusage"
    row("The same, cached, after an append", measured)


def one_file(binary: Path, work: Path, runs: int) -> None:
    folder = archives.joined(archives.generated(work, "codex-rollout", 1000))
    cache, truth = work / "cache", archives.truth(folder)
    with growing(archives.captures(folder)[0]) as path:
        add: list[str | Path] = [binary, "ledger", "import", "--json", "--ledger", cache / "l.db"]
        shutil.rmtree(cache, ignore_errors=True)
        subprocess.run([*add, path], check=True, capture_output=True)
        commands = {
            "cached `sum`": Prepared(
                [binary, "sum", "--json", "--cache", cache, path], truth, total, grows=path
            ),
            "`ledger import`": Prepared(
                [*add, path], 1, lambda text: json.loads(text)["updated"], grows=path
            ),
        }
        for name, command in commands.items():
            (seconds,) = medians(runs, command)
            row(f"1 KB appended to a 1 GB rollout: {name}", f"{seconds:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--work", type=Path, default=archives.ROOT / "target/peers")
    parser.add_argument("--runs", type=int, default=11)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    print("| Work | Measured |\n|---|---|")
    for measure in (archive, one_file):
        measure(args.binary.resolve(), args.work.resolve(), args.runs)


if __name__ == "__main__":
    main()

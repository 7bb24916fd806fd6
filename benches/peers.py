#!/usr/bin/env python3
"""Time truetally beside its peers and print the table of docs/performance.md.

Needs Linux, npm, jq, GNU time and 15 GB of disk. It installs ccusage and DuckDB under --work.
Commands take turns, so that they meet the same machine, and every total is checked.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import archives

CCUSAGE = "@ccusage/ccusage-linux-x64@20.0.24"
DUCKDB = "duckdb==2.0.1"

DUCKDB_QUERY = """
import duckdb, json, sys, time
database = duckdb.connect()
start = time.perf_counter()
(total,) = database.execute('''
    SELECT sum(total) FROM (
        SELECT DISTINCT part.id, part.tokens.total AS total
        FROM read_json(?, format = 'newline_delimited', columns = {
            type: 'VARCHAR', part: 'STRUCT(id VARCHAR, tokens STRUCT(total BIGINT))'})
        WHERE type = 'step_finish')''', [sys.argv[1] + '/**/*.jsonl']).fetchone()
print(json.dumps({'total': total, 'seconds': time.perf_counter() - start}))
"""
JQ_FILTER = """
reduce (inputs | select(.type == "step_finish") | .part) as $p ({}; .[$p.id] = $p.tokens.total)
| add
"""


@dataclass
class Command:
    words: list[str | Path]
    expected: int | None = None
    total: Callable[[str], int] = int
    env: dict[str, str] = field(default_factory=dict)
    stdin: Path = Path(os.devnull)
    times_itself: bool = False
    output: str = ""

    def run(self, *wrapper: str) -> tuple[float, str]:
        with self.stdin.open("rb") as stdin:
            start = time.perf_counter()
            words, env = [*wrapper, *self.words], os.environ | self.env
            done = subprocess.run(words, stdin=stdin, env=env, capture_output=True, check=True)
            seconds = time.perf_counter() - start
        self.output = done.stdout.decode()
        if self.expected is not None and self.total(self.output) != self.expected:
            sys.exit(f"{self.words[0]} gave {self.total(self.output)}, not {self.expected}")
        own = json.loads(self.output)["seconds"] if self.times_itself else seconds
        return own, done.stderr.decode()

    def peak_bytes(self) -> int:
        return int(self.run("time", "-f", "%M")[1].split()[-1]) * 1024

    def requests(self) -> int:
        return int(json.loads(self.output)["requests"])


def medians(runs: int, *commands: Command) -> list[float]:
    """The first round only warms the page cache."""
    rounds = [[command.run()[0] for command in commands] for _ in range(runs + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def row(work: str, measured: str) -> None:
    print(f"| {work} | {measured} |", flush=True)


def mebibytes(command: Command) -> float:
    return command.peak_bytes() / 2**20


def install_ccusage(work: Path) -> Path:
    program = work / "node_modules" / CCUSAGE.rpartition("@")[0] / "bin/ccusage"
    if not program.exists():
        subprocess.run(["npm", "install", "-s", "--prefix", work, CCUSAGE], check=True)
        program.chmod(0o755)
    return program


@dataclass
class Bench:
    binary: Path
    work: Path
    runs: int

    def sum(self, folder: Path, *flags: str) -> Command:
        words: list[str | Path] = [self.binary, "sum", "--json", *flags, folder]
        total = archives.truth(folder)
        return Command(words, total, lambda text: json.loads(text)["usage"]["totalTokens"])

    def archive(self) -> Path:
        return archives.generated(self.work, "codex-rollout", 1000)

    def rollouts(self) -> None:
        folder = self.archive()
        ccusage = Command(
            [install_ccusage(self.work), "codex", "daily", "--json", "--offline"],
            archives.truth(folder),
            lambda text: json.loads(text)["totals"]["totalTokens"],
            env={"CODEX_HOME": str(folder), "HOME": str(self.work)},
        )
        count = 'find "$0" -name "*.jsonl" -print0 | xargs -0 -P "$(nproc)" -n 250 wc -l'
        floor = Command(["sh", "-c", count, folder])
        ours, skim = self.sum(folder), self.sum(folder, "--skim")
        peer, full, skimmed, lines = medians(self.runs, ccusage, ours, skim, floor)
        row("1 GB of rollouts: ccusage", f"{peer:.3f} s, {mebibytes(ccusage):.0f} MiB")
        row("The same: `wc -l`", f"{lines:.3f} s, {peer / lines:.2f}× ccusage")
        peak = mebibytes(ours)
        measured = f"{full:.3f} s, {peer / full:.2f}× ccusage, {peak:.0f} MiB"
        row("The same: `sum`", measured)
        measured = f"{skimmed:.3f} s, {peer / skimmed:.2f}× ccusage"
        row("The same: `sum --skim`", measured)

    def transcripts(self) -> None:
        folder = archives.transcripts(self.work, 1000)
        ccusage = Command(
            [install_ccusage(self.work), "claude", "daily", "--json", "--offline"],
            archives.truth(folder),
            lambda text: json.loads(text)["totals"]["totalTokens"],
            env={"CLAUDE_CONFIG_DIR": str(folder), "HOME": str(self.work)},
        )
        ours = self.sum(folder)
        peer, full = medians(self.runs, ccusage, ours)
        row("1 GB of transcripts: ccusage", f"{peer:.3f} s, {mebibytes(ccusage):.0f} MiB")
        peak = mebibytes(ours)
        measured = f"{full:.3f} s, {peer / full:.2f}× ccusage, {peak:.0f} MiB"
        row("The same: `sum`", measured)

    def opencode(self) -> None:
        folder, venv = archives.generated(self.work, "opencode-run", 200), self.work / "venv"
        if not venv.exists():
            subprocess.run([sys.executable, "-m", "venv", venv], check=True)
            subprocess.run([venv / "bin/pip", "install", "-q", DUCKDB], check=True)
        total = archives.truth(folder)
        query: list[str | Path] = [venv / "bin/python", "-c", DUCKDB_QUERY, folder]
        duckdb = Command(query, total, lambda text: json.loads(text)["total"], times_itself=True)
        peer, ours = medians(self.runs, duckdb, self.sum(folder))
        (jq,) = medians(3, Command(["jq", "-n", JQ_FILTER, *archives.captures(folder)], total))
        row("200 MB of `opencode-run`: DuckDB, without start-up", f"{peer:.3f} s")
        row("The same: jq", f"{jq:.2f} s")
        measured = f"{ours:.3f} s, {peer / ours:.2f}× DuckDB, {jq / ours:.0f}× jq"
        row("The same: `sum`", measured)

    def one_file(self) -> None:
        folder = archives.joined(self.archive())
        single, double = self.sum(folder, "--jobs", "1"), self.sum(folder, "--jobs", "2")
        one, two = medians(self.runs, single, double)
        measured = f"{two:.3f} s against {one:.3f} s, {one / two:.2f}×"
        if single.output != double.output:
            sys.exit("the summary depends on --jobs")
        row("One 1 GB file: `--jobs 2` against 1", measured)

    def short_lines(self) -> None:
        folder = archives.short_lines(self.work)
        one, two = medians(self.runs, *(self.sum(folder, "--jobs", jobs) for jobs in "12"))
        measured = f"{two:.3f} s against {one:.3f} s, {one / two:.2f}×"
        row("50 MB of 30-byte lines: `--jobs 2` against 1", measured)

    def scale(self) -> None:
        few, many = (archives.small_files(self.work, count) for count in (10_000, 100_000))
        for name, unit, folders in (
            ("10 GB against 1 GB", "byte", (self.archive(), archives.tenfold(self.archive()))),
            ("100,000 small files against 10,000", "file", (few, many)),
        ):
            small, large = map(self.sum, folders)
            short, long = medians(min(self.runs, 5), small, large)
            change = long / short / 10 - 1
            measured = f"{long:.2f} s against {short:.2f} s, {change:+.0%} per {unit}"
            row(name, measured)
            growth = large.peak_bytes() - small.peak_bytes()
            each = growth / (large.requests() - small.requests())
            per_file = large.requests() / len(archives.captures(folders[1]))
            measured = f"{each:.0f} bytes per request, at {per_file:.0f} requests per file"
            row("The same: added memory", measured)

    def telemetry(self) -> None:
        small, large = (self.sum(archives.telemetry(self.work, size)) for size in (100, 1000))
        short, long = medians(min(self.runs, 5), small, large)
        measured = f"{long:.2f} s against {short:.2f} s, {mebibytes(large):.0f} MiB"
        row("1 GB of telemetry against 100 MB", measured)

    def steps(self) -> None:
        path, total = archives.envelope(self.work)
        words: list[str | Path] = [self.binary, "steps"]
        steps = Command(words, total, lambda text: json.loads(text)["tokens"], stdin=path)
        node, ours = medians(self.runs * 10, Command(["node", "-e", "0"]), steps)
        measured = f"{ours * 1000:.1f} ms, {ours / node:.3f} of `node -e 0` ({node * 1000:.0f} ms)"
        row("`steps` on a full envelope", measured)

    def endless_line(self) -> None:
        line = 'head -c 1000000000 /dev/zero | tr "\\0" A | "$0" sum --json --allow-partial'
        peak = mebibytes(Command(["sh", "-c", line, self.binary]))
        row("One 1 GB line with no newline", f"{peak:.0f} MiB")


def main() -> None:
    parts = [
        "rollouts",
        "transcripts",
        "opencode",
        "one_file",
        "short_lines",
        "scale",
        "telemetry",
        "steps",
        "endless_line",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="default: a release build of this tree")
    parser.add_argument("--work", type=Path, default=archives.ROOT / "target/peers")
    parser.add_argument("--runs", type=int, default=11)
    parser.add_argument("--only", choices=parts, action="append")
    args = parser.parse_args()
    if not args.binary:
        subprocess.run(["cargo", "build", "--release"], cwd=archives.ROOT, check=True)
    args.work.mkdir(parents=True, exist_ok=True)
    binary = args.binary or archives.ROOT / "target/release/truetally"
    bench = Bench(binary.resolve(), args.work.resolve(), args.runs)
    print("| Work | Measured |\n|---|---|", flush=True)
    for part in args.only or parts:
        getattr(bench, part)()


if __name__ == "__main__":
    main()

"""Add up captures in shared storage on Spark, as `truetally sum --json --files-from LIST` would.

    spark-submit examples/spark_sum.py LIST [FLAGS OF SCAN]

LIST names one file or folder per line, by a path that every executor can open. `truetally` must
be on the PATH of the driver and the executors. The exit status is that of `sum`.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from pyspark import SparkContext


def truetally(args: Sequence[str], stdin: bytes) -> bytes:
    """A failure raises, so Spark drops whatever was written and runs the task again."""
    command = ["truetally", *args]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def scan(paths: Iterable[str], flags: Sequence[str]) -> list[tuple[str, bytes]]:
    """The lines of the captures' state, each under its key. The end line stays behind."""
    names = "".join(f"{path}\0" for path in paths).encode()
    state = truetally(["scan", "--jobs=1", "--files-from=-", *flags], names)
    return [(json.loads(line)["key"], line) for line in state.splitlines(keepends=True)[:-1]]


def merge(pairs: Iterable[tuple[str, bytes]]) -> list[bytes]:
    """One state for the threads that the shuffle brought here, with their repeats joined."""
    lines = b"".join(line for _, line in pairs)
    end = {"stateVersion": 3, "end": {"sha256": hashlib.sha256(lines).hexdigest()}}
    return [truetally(["merge", "--state"], lines + json.dumps(end).encode())]


def summarize(
    spark: SparkContext, paths: Sequence[str], flags: Sequence[str] = ()
) -> subprocess.CompletedProcess[bytes]:
    """Scans and merges on the executors. Only the last merge, which links threads, runs here."""
    partitions = 4 * spark.defaultParallelism
    lines = spark.parallelize(paths, partitions).mapPartitions(lambda part: scan(part, flags))
    states = lines.partitionBy(partitions).mapPartitions(merge)
    with tempfile.TemporaryDirectory() as folder:
        # Files and not a pipe: if the job fails halfway, nothing may add up the half that came.
        for number, state in enumerate(states.toLocalIterator(prefetchPartitions=True)):
            Path(folder, f"{number}.state").write_bytes(state)
        command = ["truetally", "merge", "--json", folder]
        return subprocess.run(command, stdout=subprocess.PIPE, check=False)


def main() -> int:
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    paths = [path for path in Path(sys.argv[1]).read_text("utf-8-sig").splitlines() if path]
    with SparkContext(appName="truetally") as spark:
        merged = summarize(spark, paths, sys.argv[2:])
    sys.stdout.buffer.write(merged.stdout)
    return merged.returncode


if __name__ == "__main__":
    sys.exit(main())

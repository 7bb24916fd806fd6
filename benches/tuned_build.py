#!/usr/bin/env python3
"""Build the command for this processor, guided by a profile of its own work.

It compiles twice: once to count what runs on generated and recorded captures, and once with those
counts. The result may not start on another kind of processor.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import archives

# Not the benchmarks' seed, so that the rollouts and OpenCode runs that they time are new to the
# build. Its transcripts and small files are the first of theirs, so timing those would flatter it.
SEED = 2


def output(*words: str | Path) -> str:
    done = subprocess.run(words, cwd=archives.ROOT, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


def llvm_release(*words: str | Path) -> str:
    return "".join(re.findall(r"LLVM version:? (\d+)", output(*words)))


def find_merger() -> str:
    """An llvm-profdata of another release than rustc's may not read the counts."""
    wanted = llvm_release("rustc", "-vV")
    tools = Path(output("rustc", "--print", "target-libdir").strip()).with_name("bin")
    merger = shutil.which("llvm-profdata", path=f"{tools}{os.pathsep}{os.environ['PATH']}")
    if not merger or llvm_release(merger, "merge", "--version") != wanted:
        sys.exit(f"This needs llvm-profdata of LLVM {wanted}: rustup component add llvm-tools")
    return merger


def build(folder: Path, flag: str) -> Path:
    # Naming the target keeps the flags from the build scripts, whose counts would join ours.
    host = output("rustc", "--print", "host-tuple").strip()
    cargo = [
        "cargo",
        "build",
        "--locked",
        "--release",
        f"--target={host}",
        f"--target-dir={folder}",
    ]
    env = os.environ | {"CARGO_ENCODED_RUSTFLAGS": f"-Ctarget-cpu=native\x1f{flag}"}
    subprocess.run(cargo, cwd=archives.ROOT, env=env, check=True)
    return folder / host / "release/truetally"


def inputs(work: Path) -> Iterator[Path]:
    for kind, megabytes in (("codex-rollout", 60), ("codex-exec", 10), ("opencode-run", 20)):
        yield archives.generated(work, kind, megabytes, SEED)
    yield archives.transcripts(work, 20)
    yield archives.small_files(work, 1000)
    for kind, pattern in archives.STREAMS.items():
        yield archives.long_stream(work, kind, archives.recorded(pattern), 5)
    yield from archives.recorded("*/*/*/")


def summaries(binary: Path, path: Path) -> list[str]:
    """The first cached run fills the cache, and the second reads from it."""
    with tempfile.TemporaryDirectory() as cache:
        cached = ["--by", "day,model", "--cache", cache]
        ways: list[list[str]] = [[], ["--skim"], cached, cached]
        return [output(binary, "sum", "--json", "--allow-partial", *way, path) for way in ways]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the file or folder to copy the command to")
    out = parser.parse_args().out
    if not os.access(out if out.is_dir() else out.parent, os.W_OK):
        sys.exit(f"Cannot write {out}: its folder is missing or read-only.")
    merger = find_merger()
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        counts, profile = work / "counts", work / "merged.profdata"
        counting = build(work / "counting", f"-Cprofile-generate={counts}")
        expected = {path: summaries(counting, path) for path in inputs(work)}
        output(merger, "merge", "--output", profile, counts)
        tuned = build(work / "tuned", f"-Cprofile-use={profile}")
        for path, before in expected.items():
            if summaries(tuned, path) != before:
                sys.exit(f"The two builds give different summaries of {path}.")
        print(f"Wrote {shutil.copy(tuned, out)}")


if __name__ == "__main__":
    main()

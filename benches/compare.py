#!/usr/bin/env python3
"""Compare the working tree with a revision on the criterion workloads, and fail on a slowdown.

The two builds take turns, and each is judged by its best round, since noise only ever adds time.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from archives import ROOT

WORK = ROOT / "target/compare"


def build(tree: Path, name: str) -> Path:
    """Both builds share the compiled dependencies, so each keeps a copy of its executable."""
    # Cargo takes the two trees for one package, and would reuse the first build for the second.
    clean = ["cargo", "clean", "--release", "--package", "truetally", "--target-dir", str(WORK)]
    subprocess.run(clean, cwd=tree, check=True)
    command = ["cargo", "bench", "--no-default-features", "--bench", "throughput", "--no-run"]
    command += ["--target-dir", str(WORK), "--message-format", "json-render-diagnostics"]
    done = subprocess.run(command, cwd=tree, stdout=subprocess.PIPE, check=True)
    messages = map(json.loads, done.stdout.splitlines())
    (executable,) = (message["executable"] for message in messages if message.get("executable"))
    return Path(shutil.copy(executable, WORK / name))


def measure(executable: Path, pattern: str) -> dict[str, float]:
    """The median nanoseconds of each workload."""
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"CRITERION_HOME": home}
        subprocess.run([executable, "--bench", pattern], env=env, capture_output=True, check=True)
        return {
            str(path.parent.parent.relative_to(home)): json.loads(path.read_text())["median"][
                "point_estimate"
            ]
            for path in sorted(Path(home).glob("**/new/estimates.json"))
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("--threshold", type=float, default=10, help="percent (default: 10)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="a regular expression for the workloads")
    args = parser.parse_args()

    tree = WORK / "tree"
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", args.revision], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    before = build(tree, "before")
    after = build(ROOT, "after")

    rounds = [(measure(before, args.only), measure(after, args.only)) for _ in range(args.rounds)]
    names = [name for name in rounds[0][0] if name in rounds[0][1]]
    if not names:
        sys.exit("the two builds have no workload in common")
    slower = 0
    for name in names:
        old, new = (min(pair[side][name] for pair in rounds) for side in (0, 1))
        change = (new / old - 1) * 100
        slower += change > args.threshold
        print(f"{name:<36}{change:+7.1f}%{'  SLOWER' if change > args.threshold else ''}")
    return int(slower > 0)


if __name__ == "__main__":
    sys.exit(main())

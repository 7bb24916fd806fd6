#!/usr/bin/env python3
"""Score truetally and ccusage against the bills of recorded runs, for docs/formats.md.

ccusage reads only an agent's own logs, so it is scored on the cases that give just those.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from archives import ROOT
from peers import install_ccusage

# For each agent, by the word that makes ccusage read it: its folder in a home, and its logs there.
HOMES = {
    "codex": (".codex", ("sessions", "archived_sessions")),
    "opencode": (".local/share/opencode", ("opencode.db", "storage")),
    "claude": (".claude", ("projects",)),
    "gemini": (".gemini", ("tmp",)),
    "copilot": (".copilot", ("session-state",)),
    "pi": (".pi/agent", ("sessions",)),
    "qwen": (".qwen", ("projects",)),
    "kilo": (".local/share/kilo", ("kilo.db",)),
}


def our_verdict(binary: Path, words: list[str | Path], billed: int) -> str:
    done = subprocess.run([binary, "sum", "--json", *words], capture_output=True, check=False)
    usage = json.loads(done.stdout)["usage"]
    if (usage["totalTokens"] or 0) == billed:
        return "exact"
    return "flagged" if usage["coverage"] == "partial" else "silent"


def peer_total(ccusage: Path, runtime: str, inputs: list[Path]) -> int:
    with tempfile.TemporaryDirectory() as home:
        for path in inputs:
            target = Path(home, HOMES[runtime][0], path.name)
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, target, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(path, target)
        words: list[str | Path] = [ccusage, runtime, "daily", "--json", "--offline"]
        env = {"HOME": home, "PATH": os.environ["PATH"]}
        done = subprocess.run(words, env=env, capture_output=True, check=True)
    return int((json.loads(done.stdout).get("totals") or {}).get("totalTokens", 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("cases", type=Path, nargs="*", default=[ROOT / "corpus/cases.json"])
    args = parser.parse_args()
    ccusage = install_ccusage(ROOT / "target/peers")
    scores: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for path in args.cases:
        for case in (case for case in json.loads(path.read_text()) if "billed" in case):
            score, billed = scores[case["name"].partition("/")[0]], case["billed"]
            inputs = [path.parent / name for name in case["inputs"]]
            verdict = our_verdict(args.binary, [*case.get("args", []), *inputs], billed)
            score[verdict] += 1
            # ccusage does not unpack what the recordings keep packed.
            is_packed = any(any(one.rglob("*.zst")) for one in inputs)
            runtime = case["name"].partition("-")[0]
            are_logs = all(one.name in HOMES[runtime][1] for one in inputs)
            if are_logs and not is_packed and "args" not in case:
                score["shared"] += 1
                score["ours"] += verdict == "exact"
                score["peer"] += peer_total(ccusage, runtime, inputs) == billed
    print("| Source | Exact | Flagged | Off with no gap | Exact where ccusage can read them |")
    print("|---|--:|--:|--:|---|")
    for source, score in sorted(scores.items()):
        peer = "{ours} of {shared}; ccusage {peer}".format_map(score) if score["shared"] else ""
        print(
            f"| `{source}` | {score['exact']} | {score['flagged']} | {score['silent']} | {peer} |"
        )


if __name__ == "__main__":
    main()

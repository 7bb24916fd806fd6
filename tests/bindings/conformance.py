"""Runs the conformance cases through a binding: conformance.py SHARED WORKER...

The judge is the one that the command gets. Its calls go to one process, as a line of JSON each
way, so the binding also shows that it outlives every bad input.
"""

import argparse
import importlib
import json
import subprocess
import sys
from pathlib import Path

shared = Path(sys.argv[1])
sys.path.insert(0, str(shared / "tools"))
conform = importlib.import_module("conform")
worker = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

flags = argparse.ArgumentParser(argument_default=argparse.SUPPRESS)
flags.add_argument("paths", nargs="*")
flags.add_argument("--strict", action="store_true")
for flag in ("--format", "--pointer", "--basis", "--on-reset", "--runtime-version"):
    flags.add_argument(flag)


def run(_binary, command, *words, stdin=b""):
    if command == "steps":
        call = {"envelope": stdin.decode()}
    else:
        options = vars(flags.parse_args([str(word) for word in words if word != "--json"]))
        call = {"paths": options.pop("paths"), "options": options}
    print(json.dumps(call), file=worker.stdin, flush=True)
    answer = json.loads(worker.stdout.readline())
    if "code" in answer:
        assert answer["message"].startswith(answer["code"])
        status = 1 if command == "steps" else 2
        return subprocess.CompletedProcess((), status, b"", f"{answer['message']}\n".encode())
    printed = json.dumps(answer, separators=(",", ":")) + "\n"
    return subprocess.CompletedProcess(
        (), 0 if answer.get("ok", True) else 3, printed.encode(), b""
    )


sets = sorted([*shared.glob("cases/*.json"), *shared.glob("captures/*cases.json")])
conform.run = run
sys.argv[1:] = ["binding", *(f"--cases={path}" for path in sets)]
with worker:
    status = conform.main()
sys.exit(status or worker.returncode)

"""The examples of the bindings, with real agents."""

import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

from rig import BUDGET, TIMEOUT_S, Rig
from test_codex import CodexRig, shell
from test_opencode import OpenCodeRig, bash
from wires import Json

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
BINDINGS = Path(os.environ["BINDINGS"])


def finish(rig: Rig, *command: str) -> tuple[int, Json]:
    process = rig.start(*command)
    printed, _ = process.communicate(timeout=TIMEOUT_S)
    return process.returncode, json.loads(printed)


def assert_billed(rig: Rig, summary: Json, *markers: str) -> None:
    billed = sum(rig.provider.bills(*markers), Counter[str]())
    rig.assertTrue(billed, "nothing was billed")
    rig.assertEqual({name: summary["usage"][name] for name in billed}, dict(billed))


class Supervisor(OpenCodeRig):
    def supervise(self, budget: int, prompt: str) -> tuple[int, Json]:
        self.environment["PYTHONPATH"] = str(BINDINGS)
        agent = ("opencode", "run", "--format", "json", prompt)
        return finish(self, sys.executable, str(EXAMPLES / "supervise.py"), str(budget), *agent)

    def test_an_agent_within_its_budget_runs_to_its_end(self) -> None:
        status, summary = self.supervise(100 * BUDGET, self.provider.script("short", bash("true")))
        self.assertEqual((status, summary["ok"]), (0, True))
        assert_billed(self, summary, "short")

    def test_an_agent_is_stopped_at_its_budget(self) -> None:
        steps = [bash(f"sleep 1; echo {nth}") for nth in range(10)]
        status, summary = self.supervise(BUDGET, self.provider.script("long", *steps))
        self.assertEqual((status, summary["ok"]), (124, False))
        self.assertLess(len(self.provider.bills("long")), len(steps))
        self.assertGreater(summary["usage"]["totalTokens"], BUDGET)


class CodexSdk(CodexRig):
    def test_the_turns_of_one_thread_count_once(self) -> None:
        modules = self.project / "node_modules"
        modules.mkdir()
        (modules / "truetally").symlink_to(BINDINGS / "node_modules/truetally")
        (modules / "@openai").symlink_to(Path(os.environ["CODEX_SDK"], "node_modules/@openai"))
        markers = ("first", "second", "third")
        prompts = [self.provider.script(marker, shell("true")) for marker in markers]
        program = shutil.copy(EXAMPLES / "codex_sdk.mjs", self.project)
        status, summary = finish(self, "node", program, *prompts)
        self.assertEqual((status, summary["ok"], summary["turns"]["completed"]), (0, True, 3))
        assert_billed(self, summary, *markers)

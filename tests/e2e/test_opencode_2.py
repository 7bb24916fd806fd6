"""Real OpenCode 2, whose own totals include the request for a title."""

import json
import os

from provider import TITLE
from rig import BUDGET, Run
from test_opencode import OpenCodeRig
from wires import Step


def shell(command: str) -> Step:
    return Step(lambda _: ("shell", {"command": command, "description": "Run a command"}))


class OpenCode2(OpenCodeRig):
    def setUp(self) -> None:
        super().setUp()
        self.environment["PATH"] = f"{os.environ['OPENCODE_2']}:{self.environment['PATH']}"

    def prompt(self, marker: str, *steps: Step, words=(), options=()) -> Run:
        prompt = self.provider.script(marker, *steps)
        command = ["opencode", "run", prompt, "--format", "json", "--standalone", *words]
        return self.tally(*command, options=options)

    def test_a_sub_agent_a_title_and_a_resume_are_charged_once(self) -> None:
        prompt = self.provider.script("child", shell("echo child"))
        task = {"description": "Look around", "prompt": prompt, "agent": "general"}
        first = self.prompt("loop", shell("echo one"), Step(lambda _: ("subagent", task)))
        self.assert_exact(first, "loop", "child", TITLE)
        resume = ("--session", first.events[0]["sessionID"])
        self.assert_exact(self.prompt("resume", shell("echo one"), words=resume), "resume")
        self.assert_exact(self.sum_local(), "loop", "child", TITLE, "resume")

    def test_each_provider_api_gives_the_bill(self) -> None:
        config = json.loads(self.environment["OPENCODE_CONFIG_CONTENT"])
        for api in ("openai", "anthropic", "google"):
            with self.subTest(api):
                self.provider.ledger.clear()
                config["provider"]["mock"]["npm"] = f"@ai-sdk/{api}"
                self.environment["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
                run = self.prompt(api, shell("echo one"))
                billed = sum(bill["totalTokens"] for bill in self.provider.bills(api, TITLE))
                self.assertEqual((run.status, run.summary["usage"]["totalTokens"]), (0, billed))

    def test_a_budget_keeps_its_work_out_of_the_daemon(self) -> None:
        steps = [shell(f"sleep 1; echo {nth}") for nth in range(10)]
        command = ["opencode", "run", self.provider.script("long", *steps), "--format", "json"]
        run = self.tally(*command, options=("--max-tokens", str(BUDGET)))
        self.assert_stopped_in_mid_turn(run, "long", len(steps))

    def test_a_budget_stops_it_when_it_prints_text(self) -> None:
        self.prints_text = True
        steps = [shell(f"sleep 1; echo {nth}") for nth in range(10)]
        run = self.prompt("long", *steps, options=("--max-tokens", str(BUDGET)))
        self.assert_stopped_in_mid_turn(run, "long", len(steps))

    def test_a_budget_stops_it_in_mid_turn(self) -> None:
        steps = [shell(f"sleep 1; echo {nth}") for nth in range(10)]
        run = self.prompt("long", *steps, options=("--max-tokens", str(BUDGET)))
        self.assert_stopped_in_mid_turn(run, "long", len(steps))

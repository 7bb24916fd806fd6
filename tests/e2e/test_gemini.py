"""Real Gemini CLI under `truetally run`, and its chats under `truetally sum --local`."""

import json

from rig import BUDGET, Rig, Run
from wires import Step

MODEL = ("--model", "gemini-2.5-pro")


def shell(command: str) -> Step:
    return Step(lambda _: ("run_shell_command", {"command": command}))


class Gemini(Rig):
    def setUp(self) -> None:
        super().setUp()
        settings = {
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "tools": {"useRipgrep": False},
        }
        (self.home / ".gemini").mkdir()
        (self.home / ".gemini/settings.json").write_text(json.dumps(settings))
        self.environment |= {
            "TMPDIR": str(self.home),
            "GEMINI_API_KEY": "unused",
            "GOOGLE_GEMINI_BASE_URL": self.provider.origin,
            "GEMINI_CLI_SYSTEM_SETTINGS_PATH": str(self.home / "system.json"),
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def prompt(self, marker: str, *steps: Step, words=MODEL, options=()) -> Run:
        prompt = self.provider.script(marker, *steps)
        command = ["gemini", "--yolo", "--output-format", "stream-json", *words]
        return self.tally(*command, "--prompt", prompt, options=options)

    def test_a_tool_loop_and_a_resume_are_charged_only_their_own(self) -> None:
        first = self.prompt("loop", shell("echo one"))
        self.assert_exact(first, "loop")
        resume = (*MODEL, "--resume", first.events[0]["session_id"])
        self.assert_exact(self.prompt("resume", words=resume), "resume")
        self.assert_exact(self.sum_local(), "loop", "resume")

    def test_the_routing_request_is_counted_from_the_result(self) -> None:
        run = self.prompt("routed", words=())
        self.assertEqual(len(self.provider.bills("routed")), 2)
        billed = sum(bill["totalTokens"] for bill in self.provider.bills("routed"))
        self.assertEqual((run.status, run.summary["usage"]["totalTokens"]), (0, billed))

    def test_telemetry_has_the_routing_request(self) -> None:
        run = self.prompt("routed", words=(), options=("--telemetry",))
        self.assert_has_telemetry_and_the_whole_bill(run)
        self.assertEqual(run.summary["requests"], 2)

    def test_a_budget_stops_it_when_it_prints_text(self) -> None:
        self.prints_text = True
        steps = [shell(f"sleep 1; echo {nth}") for nth in range(10)]
        run = self.prompt("long", *steps, options=("--max-tokens", str(BUDGET)))
        self.assert_stopped_in_mid_turn(run, "long", len(steps))

    def test_a_budget_stops_it_in_mid_turn(self) -> None:
        steps = [shell(f"sleep 1; echo {nth}") for nth in range(10)]
        run = self.prompt("long", *steps, options=("--max-tokens", str(BUDGET)))
        self.assert_stopped_in_mid_turn(run, "long", len(steps))

"""Real Codex under `truetally run`."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from rig import Rig, Run
from wires import Json, Step

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
CONFIG = """
model = "gpt-5.5"
model_provider = "mock"
model_context_window = 200000
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
features.shell_snapshot = false
[model_providers.mock]
name = "mock"
wire_api = "responses"
"""


def shell(command: str) -> Step:
    return Step(lambda _: ("exec_command", {"cmd": command, "login": False}))


def wait_for_child(request: Json) -> tuple[str, Json]:
    outputs = [item for item in request["input"] if item.get("type") == "function_call_output"]
    child = UUID.findall(json.dumps(outputs[-1]["output"]))[-1]
    return "multi_agent_v1.wait_agent", {"targets": [child], "timeout_ms": 120_000}


class CodexRig(Rig):
    def setUp(self) -> None:
        super().setUp()
        (self.home / ".codex").mkdir()
        config = f'{CONFIG}base_url = "{self.provider.url}"\n'
        (self.home / ".codex/config.toml").write_text(config)


class Codex(CodexRig):
    def exec(self, *words: str, options: tuple[str, ...] = ()) -> Run:
        command = ["codex", "exec", "--json", "--skip-git-repo-check"]
        return self.tally(*command, *words, options=options)

    def test_a_tool_loop_is_counted_request_by_request(self) -> None:
        run = self.exec(self.provider.script("loop", shell("echo one"), shell("exit 3")))
        self.assert_exact(run, "loop")
        self.assertEqual(run.summary["requests"], 3)

    def test_telemetry_has_the_requests_of_a_thread_with_no_rollout(self) -> None:
        prompt = self.provider.script("loop", shell("echo one"))
        for words in ((), ("--ephemeral",)):
            self.provider.ledger.clear()
            run = self.exec(*words, prompt, options=("--telemetry",))
            self.assert_has_telemetry_and_the_whole_bill(run)

    def test_a_resume_and_a_fork_are_charged_only_their_own(self) -> None:
        thread = self.exec(self.provider.script("first")).events[0]["thread_id"]
        for verb in ("resume", "fork"):
            with self.subTest(verb):
                run = self.exec(verb, thread, self.provider.script(verb, shell("echo one")))
                self.assert_exact(run, verb)
                self.assertEqual(run.summary["turns"]["completed"], 1)

    def test_a_sub_agent_is_included(self) -> None:
        task = {"message": self.provider.script("child", shell("echo child"))}
        spawn = Step(lambda _: ("multi_agent_v1.spawn_agent", task))
        run = self.exec(self.provider.script("parent", spawn, Step(wait_for_child)))
        self.assert_exact(run, "parent", "child")

    def test_runs_that_overlap_do_not_count_each_other(self) -> None:
        def meet(own: str, other: str) -> Run:
            wait = shell(f"touch {own}; until [ -e {other} ]; do sleep 0.1; done")
            return self.exec(self.provider.script(own, wait))

        self.exec(self.provider.script("sets_up_the_home"))
        with ThreadPoolExecutor() as pool:
            left, right = pool.map(meet, ("left", "right"), ("right", "left"))
        self.assert_exact(left, "left")
        self.assert_exact(right, "right")

    def test_a_budget_stops_a_turn_midway(self) -> None:
        # Any one request is within the budget, and any three are past it.
        prompt = self.provider.script("long", *[shell("sleep 3")] * 20)
        run = self.exec(prompt, options=("--max-tokens", "25000"))
        self.assertEqual((run.status, run.summary["run"]["stoppedBy"]), (124, "max-tokens"))
        self.assertNotIn("turn.completed", [event["type"] for event in run.events])
        bills = self.provider.bills("long")
        self.assert_usage(run, bills)
        self.assertLessEqual(sum(bill["totalTokens"] for bill in bills[:-1]), 25_000)
        self.assertGreater(run.summary["usage"]["totalTokens"], 25_000)
        self.assertFalse(run.summary["ok"])

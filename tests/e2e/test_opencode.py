"""Real OpenCode under `truetally run`, and beside `truetally follow`."""

import json
import os
import signal

from rig import TIMEOUT_S, Rig, Run
from wires import Step

SWITCHED_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")


def bash(command: str) -> Step:
    return Step(lambda _: ("bash", {"command": command, "description": "Run a command"}))


class OpenCodeRig(Rig):
    def setUp(self) -> None:
        super().setUp()
        mock = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": self.provider.url, "apiKey": "unused"},
            "models": {"demo": {"limit": {"context": 100_000, "output": 8_000}}},
        }
        config = {
            "model": "mock/demo",
            "enabled_providers": ["mock"],
            "provider": {"mock": mock},
            "permission": {"bash": "allow", "webfetch": "deny"},
        }
        self.environment |= {f"OPENCODE_DISABLE_{name}": "true" for name in SWITCHED_OFF} | {
            "SHELL": "/bin/bash",
            "TMPDIR": str(self.home),
            "OPENCODE_CONFIG_CONTENT": json.dumps(config),
            # The mock refuses package installs, so they fail at once.
            "npm_config_registry": self.provider.url,
            "npm_config_fetch_retries": "0",
        }


class OpenCode(OpenCodeRig):
    def prompt(self, marker: str, *steps: Step, words: tuple[str, ...] = ()) -> Run:
        prompt = self.provider.script(marker, *steps)
        return self.tally("opencode", "run", prompt, "--format", "json", *words)

    def delegate(self, marker: str) -> Step:
        prompt = self.provider.script(marker, bash("echo child"))
        task = {"description": "Look around", "prompt": prompt, "subagent_type": "general"}
        return Step(lambda _: ("task", task))

    def test_a_tool_loop_a_resume_and_a_fork_are_charged_only_their_own(self) -> None:
        first = self.prompt("loop", bash("echo one"), bash("echo two"))
        self.assert_exact(first, "loop")
        resume = ("--session", first.events[0]["sessionID"])
        for marker, words in (("resume", resume), ("fork", (*resume, "--fork"))):
            with self.subTest(marker):
                self.assert_exact(self.prompt(marker, bash("echo one"), words=words), marker)

    def test_a_sub_agent_is_included_by_run_and_by_follow(self) -> None:
        follow = self.start(os.environ["TRUETALLY"], "follow", "--json")
        assert follow.stdout
        follow.stdout.readline()
        run = self.prompt("parent", self.delegate("child"))
        self.assert_exact(run, "parent", "child")
        follow.send_signal(signal.SIGINT)
        *changes, last = map(json.loads, follow.communicate(timeout=TIMEOUT_S)[0].splitlines())
        self.assertGreater(len(changes), 1)
        self.assert_exact(Run(follow.returncode, [], last), "parent", "child")
        self.assertEqual(last["turns"], run.summary["turns"])

    def test_attach_is_exact_where_its_stream_is_not(self) -> None:
        address = "http://127.0.0.1:18081"
        server = self.start("opencode", "serve", "--hostname", "127.0.0.1", "--port", "18081")
        self.assertTrue(any("listening" in line for line in server.stdout or ()))
        cases = {
            "busy": ((bash("echo one"), self.delegate("child")), ("child",)),
            "quick": ((), ()),
            "slow": ((Step(seconds=1),), ()),
        }
        for marker, (steps, children) in cases.items():
            with self.subTest(marker):
                run = self.prompt(marker, *steps, words=("--attach", address))
                self.assert_exact(run, marker, *children)

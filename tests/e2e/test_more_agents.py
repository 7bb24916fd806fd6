"""Real Copilot CLI, pi, Qwen Code and Kilo CLI under `truetally run`, and their own logs."""

import json
import os

from rig import BUDGET, Rig, Run
from wires import Step


class Agent:
    """The tests that every one of these agents must pass. A subclass says how to start it."""

    runtime: str
    tool = "bash"

    def shell(self, command: str) -> Step:
        return Step(lambda _: (self.tool, {"command": command, "description": "Run a command"}))

    def prompt(self, marker: str, *steps: Step, options=()) -> Run:
        return self.tally(*self.command(self.provider.script(marker, *steps)), options=options)

    def test_a_tool_loop_equals_the_bill_live_and_from_its_logs(self) -> None:
        run = self.prompt("loop", self.shell("echo one"))
        billed = sum(bill["totalTokens"] for _, bill in self.provider.ledger)
        self.assertGreaterEqual(len(self.provider.bills("loop")), 2)
        for counted in (run, self.sum_local()):
            summary = counted.summary
            self.assertEqual((counted.status, summary["issues"]), (0, []))
            self.assertEqual(summary["usage"]["totalTokens"], billed)
            formats = [source["format"] or "" for source in summary["sources"]]
            self.assertIn(self.runtime, [name.partition("-")[0] for name in formats])

    def test_a_budget_stops_it_when_it_prints_text(self) -> None:
        self.prints_text = True
        steps = [self.shell(f"sleep 1; echo {nth}") for nth in range(10)]
        run = self.prompt("long", *steps, options=("--max-tokens", str(BUDGET)))
        self.assert_stopped_in_mid_turn(run, "long", len(steps))

    def test_a_budget_stops_it_in_mid_turn(self) -> None:
        steps = [self.shell(f"sleep 1; echo {nth}") for nth in range(10)]
        run = self.prompt("long", *steps, options=("--max-tokens", str(BUDGET)))
        self.assert_stopped_in_mid_turn(run, "long", len(steps))

    def write_settings(self, path: str, settings) -> None:
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(json.dumps(settings))


class Copilot(Agent, Rig):
    runtime = "copilot"

    def command(self, prompt: str) -> list[str]:
        self.write_settings(".copilot/config.json", {"trustedFolders": [str(self.project)]})
        self.environment |= {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_ALLOW_ALL": "true",
            "COPILOT_PROVIDER_BASE_URL": self.provider.url,
            "COPILOT_PROVIDER_API_KEY": "unused",
        }
        return ["copilot", "--model", "demo", "--output-format", "json", "--prompt", prompt]


class Pi(Agent, Rig):
    runtime = "pi"

    def command(self, prompt: str) -> list[str]:
        mock = {"baseUrl": self.provider.url, "api": "openai-completions", "apiKey": "unused"}
        providers = {"mock": mock | {"models": [{"id": "demo"}]}}
        self.write_settings(".pi/agent/models.json", {"providers": providers})
        self.environment["PI_OFFLINE"] = "1"
        self.environment["PATH"] = f"{os.environ['NODE_22']}:{os.environ['PATH']}"
        return ["pi", "--model", "mock/demo", "--mode", "json", prompt]


class Qwen(Agent, Rig):
    runtime = "qwen"
    tool = "run_shell_command"

    def command(self, prompt: str) -> list[str]:
        quiet = {"general": {"enableAutoUpdate": False}}
        self.write_settings(
            ".qwen/settings.json", quiet | {"privacy": {"usageStatisticsEnabled": False}}
        )
        self.environment |= {
            "QWEN_CODE_SYSTEM_SETTINGS_PATH": str(self.home / "system.json"),
            "QWEN_CODE_NO_RELAUNCH": "true",
            "OPENAI_API_KEY": "unused",
            "OPENAI_BASE_URL": self.provider.url,
        }
        model = ["--auth-type", "openai", "--model", "demo"]
        return ["qwen", "--yolo", *model, "--output-format", "stream-json", "--prompt", prompt]


class Kilo(Agent, Rig):
    runtime = "kilo"

    def command(self, prompt: str) -> list[str]:
        mock = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": self.provider.url, "apiKey": "unused"},
            "models": {"demo": {"limit": {"context": 100_000, "output": 8_000}}},
        }
        config = {"model": "mock/demo", "enabled_providers": ["mock"], "provider": {"mock": mock}}
        unwanted = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
        self.environment |= {f"KILO_DISABLE_{name}": "true" for name in unwanted} | {
            "KILO_CONFIG_CONTENT": json.dumps(config | {"permission": {"bash": "allow"}}),
            "KILO_TELEMETRY_LEVEL": "off",
            "TMPDIR": str(self.home),
            # The mock refuses package installs, so they fail at once.
            "npm_config_registry": self.provider.url,
            "npm_config_fetch_retries": "0",
        }
        return ["kilo", "run", "--format", "json", prompt]

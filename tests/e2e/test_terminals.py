"""The real terminal UIs of Claude Code and Codex under `truetally run`, in tmux."""

import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable

import test_claude
import test_codex
from rig import BUDGET, Rig, Run

WAIT_S = 60


class Terminal:
    """A shell in a tmux server of its own, at 80 by 24."""

    def __init__(self, rig: Rig, name: str) -> None:
        if not shutil.which("tmux"):
            rig.skipTest("tmux is not installed")
        self.rig, self.name = rig, name
        self.tmux("new-session", "-d", "-x80", "-y24", "env PS1='ready$ ' bash --norc")
        rig.addCleanup(self.tmux, "kill-server")
        self.wait_for("ready$")

    def tmux(self, *words: str) -> str:
        command = ["tmux", "-u", "-S", str(self.rig.home / f"{self.name}.tmux"), *words]
        environment = self.rig.environment | {"LANG": "C.UTF-8", "SHELL": "/bin/bash"}
        return subprocess.check_output(command, cwd=self.rig.project, env=environment, text=True)

    def screen(self) -> str:
        return self.tmux("capture-pane", "-p")

    def wait(self, is_so: Callable[[], object]) -> None:
        deadline = time.monotonic() + WAIT_S
        while not is_so():
            self.rig.assertLess(time.monotonic(), deadline, self.screen())
            time.sleep(0.1)

    def wait_for(self, *texts: str) -> None:
        self.wait(lambda: any(text in self.screen() for text in texts))

    def type(self, text: str) -> None:
        self.tmux("send-keys", "-l", text)
        # An Enter that comes with the text is taken for part of a paste.
        time.sleep(0.5)
        self.tmux("send-keys", "Enter")

    def run(self, *words: str) -> None:
        command = [os.environ["TRUETALLY"], "run", "--summary", f"../{self.name}.json", *words]
        self.type(shlex.join(command))

    def outcome(self) -> Run:
        """Wait for the run's end, and check that the shell has its terminal back in good order."""
        summary = self.rig.home / f"{self.name}.json"
        self.wait(summary.exists)
        self.wait(lambda: self.screen().rstrip().endswith("ready$"))
        self.type("echo status=$? $(stty -a | grep -o -w -e '-*icanon' -e '-*echo') end")
        self.wait_for(" icanon echo end")
        modes = self.tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{mouse_any_flag}")
        self.rig.assertEqual(modes.strip(), "0 1 0")
        status = self.screen().rpartition("status=")[2].split()[0]
        return Run(int(status), [], json.loads(summary.read_text()))


class TerminalUi:
    """The tests of every agent. `new_session` is its command for that."""

    def test_a_budget_stops_it_within_the_requests_in_flight(self) -> None:
        terminal = self.open("one", "--max-tokens", str(BUDGET))
        steps = [self.shell(f"sleep 1; echo {nth}") for nth in range(10)]
        terminal.type(self.provider.script("long", *steps))
        self.assert_stopped_in_mid_turn(terminal.outcome(), "long", len(steps))
        time.sleep(2)
        bills = [bill["totalTokens"] for bill in self.provider.bills("long")]
        self.assertLessEqual(sum(bills[:-2]), BUDGET)

    def test_two_in_one_folder_are_told_apart_across_a_suspend_and_a_new_session(self) -> None:
        one, two = self.open("one"), self.open("two")
        self.ask(one, "first")
        self.ask(two, "other")
        one.tmux("send-keys", "C-z")
        one.wait_for("Stopped")
        one.type("fg")
        one.tmux("resize-window", "-x100", "-y30")
        time.sleep(1)
        one.type(self.new_session)
        time.sleep(2)
        self.ask(one, "second")
        for terminal, markers in ((one, ("first", "second")), (two, ("other",))):
            terminal.type("/exit")
            run, bills = terminal.outcome(), self.provider.bills(*markers)
            self.assertEqual((run.status, run.summary["requests"]), (0, len(bills)))
            billed = sum(bill["totalTokens"] for bill in bills)
            self.assertGreaterEqual(run.summary["usage"]["totalTokens"], billed)
            self.assertNotIn("doubtfulThreads", run.summary["run"])

    def test_telemetry_adds_the_title(self) -> None:
        terminal = self.open("one", "--telemetry")
        self.ask(terminal, "first")
        terminal.type("/exit")
        self.assert_has_telemetry_and_the_whole_bill(terminal.outcome())

    def ask(self, terminal: Terminal, marker: str) -> None:
        terminal.type(self.provider.script(marker))
        terminal.wait(lambda: self.provider.bills(marker))
        time.sleep(1.5)


class ClaudeUi(TerminalUi, test_claude.ClaudeRig):
    new_session = "/clear"
    shell = staticmethod(test_claude.bash)

    def setUp(self) -> None:
        super().setUp()
        settings = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": ["unused"], "rejected": []},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        (self.home / ".claude.json").write_text(json.dumps(settings))
        self.environment["CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION"] = "false"

    def open(self, name: str, *options: str) -> Terminal:
        terminal = Terminal(self, name)
        terminal.run(*options, "--", "claude", "--permission-mode=default", "--allowedTools=Bash")
        terminal.wait_for("shortcuts", "manual", "decline")
        time.sleep(1.5)
        if "decline" in terminal.screen():
            terminal.tmux("send-keys", "Escape")
            time.sleep(1)
        return terminal


class CodexUi(TerminalUi, test_codex.CodexRig):
    new_session = "/new"
    shell = staticmethod(test_codex.shell)

    def setUp(self) -> None:
        super().setUp()
        with (self.home / ".codex/config.toml").open("a") as config:
            config.write(f'[projects."{self.project}"]\ntrust_level = "trusted"\n')

    def open(self, name: str, *options: str) -> Terminal:
        terminal = Terminal(self, name)
        terminal.run(*options, "--", "codex")
        terminal.wait_for("Use existing model", "default ·")
        time.sleep(1)
        if "Use existing model" in terminal.screen():
            terminal.tmux("send-keys", "Down", "Enter")
        terminal.wait_for("default ·")
        time.sleep(1)
        return terminal


class Messages(Rig):
    def test_a_message_on_stderr_wraps_at_words(self) -> None:
        terminal = Terminal(self, "one")
        terminal.type(shlex.join([os.environ["TRUETALLY"], "daily"]))
        terminal.wait_for("sum --local --by day\n--cost\n")

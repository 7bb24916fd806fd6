"""The Windows binary under Wine: `run`, `follow` and each runtime's folders. See .ci/platforms."""

import json
import os
import pty
import shutil
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

CORPUS = Path(__file__).resolve().parents[2] / "corpus"
BUILT = Path(os.environ["BUILT"])
STREAM = CORPUS / "opencode/1.2.27/stderr_noise/run-1.jsonl"
# Less than the stand-in sleeps.
TIMEOUT_S = 40


def windows(path):
    return "Z:" + str(path).replace("/", "\\")


def until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


class Windows(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.summary, self.beats = self.folder / "summary.json", self.folder / "beats"
        # Wine sets USERPROFILE itself, to a folder in the scratch prefix.
        (self.home,) = Path(os.environ["WINEPREFIX"]).glob("drive_c/users/[!P]*")
        names = ("PATH", "WINEPREFIX", "WINEDEBUG", "WINEDLLOVERRIDES")
        self.env = {name: os.environ[name] for name in names} | {"WINEPATH": windows(BUILT)}
        self.total = self.sum(windows(STREAM))["usage"]["totalTokens"]

    def start(self, *words, **streams):
        command = ["wine", BUILT / "truetally.exe", *words]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE} | streams
        if os.isatty(streams["stdin"]):
            command = ["setsid", "--ctty", *command]
        process = subprocess.Popen(command, cwd=self.folder, env=self.env, **streams)
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def sum(self, *words):
        return json.loads(self.start("sum", "--json", *words).communicate(timeout=TIMEOUT_S)[0])

    def start_run(self, *agent, flags=(), **streams):
        return self.start("run", "--summary", "summary.json", *flags, "--", *agent, **streams)

    def console(self):
        """The keyboard of a new console, and the stdin that is attached to it."""
        keyboard, stdin = pty.openpty()
        self.addCleanup(os.close, keyboard)
        self.addCleanup(os.close, stdin)
        return keyboard, stdin

    def ending(self, process):
        process.communicate(timeout=TIMEOUT_S)
        summary = json.loads(self.summary.read_text())
        self.assertEqual(summary["usage"]["totalTokens"], self.total)
        return process.returncode, summary["run"]

    def assert_child_is_gone(self):
        time.sleep(1)
        before = self.beats.stat().st_size
        time.sleep(1)
        self.assertEqual(self.beats.stat().st_size, before)

    def test_output_and_exit_code_pass_through(self):
        for code, status in ((0, 0), (7, 7), (256, 255)):
            agent = ("agent", "print", windows(STREAM), "exit", str(code))
            process = self.start_run(*agent, flags=("--capture", "copy", "--ledger", "ledger.db"))
            self.assertEqual(process.stdout.read(), STREAM.read_bytes())
            ended, run = self.ending(process)
            self.assertEqual((ended, run["exitCode"]), (status, code))
            self.assertEqual((self.folder / "copy").read_bytes(), STREAM.read_bytes())

    def test_a_missing_program_is_127(self):
        self.assertEqual(self.start_run("no-such-agent").wait(TIMEOUT_S), 127)

    def test_a_budget_ends_the_whole_tree_behind_a_cmd_file(self):
        (self.folder / "shim.cmd").write_bytes(b"@agent %*\r\n")
        self.env["WINEPATH"] += ";" + windows(self.folder)
        agent = ("shim", "child", "beats", "print", windows(STREAM), "sleep")
        status, run = self.ending(
            self.start_run(*agent, flags=("--max-tokens", str(self.total - 1)))
        )
        self.assertEqual((status, run["stoppedBy"]), (124, "max-tokens"))
        self.assert_child_is_gone()

    def test_the_tree_ends_if_run_is_killed(self):
        process = self.start_run("agent", "child", "beats", "sleep")
        until(lambda: self.beats.exists() and self.beats.stat().st_size > 3)
        process.kill()
        self.assert_child_is_gone()

    def test_ctrl_c_gives_a_summary_even_if_the_agent_ignores_it(self):
        for manner in ((), ("deaf",)):
            with self.subTest(manner):
                keyboard, stdin = self.console()
                agent = ("agent", *manner, "child", "beats", "print", windows(STREAM), "sleep")
                process = self.start_run(*agent, stdin=stdin)
                process.stdout.read(STREAM.stat().st_size)
                os.write(keyboard, b"\x03")
                # 1 is the code of a job that was ended.
                self.assertEqual(self.ending(process)[1]["exitCode"] == 1, bool(manner))
                self.assert_child_is_gone()

    def test_follow_sees_a_file_grow_and_ends_on_ctrl_c_with_a_summary(self):
        (self.folder / "runs").mkdir()
        keyboard, stdin = self.console()
        process = self.start("follow", "--json", "runs", stdin=stdin)
        process.stdout.readline()
        shutil.copy(STREAM, self.folder / "runs")
        while json.loads(process.stdout.readline())["usage"]["totalTokens"] != self.total:
            pass
        os.write(keyboard, b"\x03")
        summary = json.loads(process.communicate(timeout=TIMEOUT_S)[0].splitlines()[-1])
        self.assertEqual((summary["ok"], summary["usage"]["totalTokens"]), (True, self.total))

    def test_each_runtime_is_found_in_the_user_profile_and_kept_in_the_history(self):
        places = {
            ".codex/sessions": "codex/0.177.3/resume/sessions",
            ".claude/projects": "claude/2.0.77/fork/projects",
            ".gemini/tmp": "gemini/0.72.0/resume/tmp",
            ".local/share/opencode/storage": "opencode-more/1.1.56/fork/storage",
            ".local/share/opencode/opencode.db": next(CORPUS.glob("opencode/**/opencode.db")),
        }
        for place, recorded in places.items():
            with self.subTest(place):
                shutil.rmtree(self.home / "AppData/Local/truetally", ignore_errors=True)
                copy = shutil.copy if place.endswith(".db") else shutil.copytree
                (self.home / place).parent.mkdir(parents=True, exist_ok=True)
                copy(CORPUS / recorded, self.home / place)
                found = self.sum("--local")
                shutil.rmtree(self.home / place.split("/")[0])
                self.assertGreater(found["usage"]["totalTokens"], 0)
                self.assertEqual(found["digest"], self.sum(windows(CORPUS / recorded))["digest"])
                self.assertEqual(self.sum("--local")["digest"], found["digest"])

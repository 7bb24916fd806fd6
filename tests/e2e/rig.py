"""A scratch home with a provider, in which agents run under `truetally run`."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
import unittest
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from provider import TITLE, Provider
from wires import Json

TIMEOUT_S = 180
# Two or three requests pass it.
BUDGET = 25_000
FORMAT_FLAGS = ("--format", "--mode", "--output-format")


@dataclass(frozen=True)
class Run:
    status: int
    events: list[Json]
    summary: Json


class Rig(unittest.TestCase):
    # The agent is started without the flag that makes it print JSON.
    prints_text = False

    def setUp(self) -> None:
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            self.fail("refusing to run with a network: start this through .ci/e2e")
        # A background job ignores SIGINT, and the agents would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.home = Path(self.enterContext(scratch))
        self.project = self.home / "project"
        self.project.mkdir()
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        self.provider = self.enterContext(Provider())
        threading.Thread(target=self.provider.serve_forever, daemon=True).start()
        self.addCleanup(self.provider.shutdown)

    def start(self, *command: str) -> subprocess.Popen[str]:
        """Start a process that is ended with the test."""
        process = subprocess.Popen(
            command,
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

        def end() -> None:
            for how in (signal.SIGTERM, signal.SIGKILL):
                if process.poll() is None:
                    os.killpg(process.pid, how)
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=5)
                    return

        self.addCleanup(end)
        return process

    def tally(self, *agent: str, options: tuple[str, ...] = ()) -> Run:
        summary = Path(tempfile.mkdtemp(dir=self.home)) / "summary.json"
        command = [os.environ["TRUETALLY"], "run", "--summary", str(summary), *options, "--"]
        if self.prints_text:
            at = next(nth for nth, word in enumerate(agent) if word in FORMAT_FLAGS)
            agent = agent[:at] + agent[at + 2 :]
        process = self.start(*command, *agent)
        stdout, _ = process.communicate(timeout=TIMEOUT_S)
        events = [] if self.prints_text else [json.loads(line) for line in stdout.splitlines()]
        return Run(process.returncode, events, json.loads(summary.read_text()))

    def assert_usage(self, run: Run, bills: list[Counter[str]]) -> None:
        billed = sum(bills, Counter[str]())
        self.assertTrue(billed, "nothing was billed")
        self.assertEqual({name: run.summary["usage"][name] for name in billed}, dict(billed))
        # A title is only in a session's total, so it adds tokens and no request.
        titles = sum(bill in bills for bill in self.provider.bills(TITLE))
        self.assertEqual(run.summary["requests"], len(bills) - titles)

    def assert_exact(self, run: Run, *markers: str) -> None:
        """The run succeeded, and its summary is the whole bill for `markers`."""
        for marker in markers:
            self.assertTrue(self.provider.bills(marker), f"{marker} was never requested")
        self.assert_usage(run, self.provider.bills(*markers))
        self.assertEqual((run.status, run.summary["issues"], run.summary["ok"]), (0, [], True))
        self.assertFalse(run.summary["mayIncludeEarlierUsage"])

    def assert_has_telemetry_and_the_whole_bill(self, run: Run) -> None:
        billed = sum(bill["totalTokens"] for _, bill in self.provider.ledger)
        self.assertIn("otlp", [source["format"] for source in run.summary["sources"]])
        self.assertEqual((run.status, run.summary["issues"]), (0, []))
        self.assertEqual(run.summary["usage"]["totalTokens"], billed)

    def assert_stopped_in_mid_turn(self, run: Run, marker: str, scripted: int) -> None:
        """A budget ended the run with some of its `scripted` steps still to come."""
        self.assertEqual((run.status, run.summary["run"]["stoppedBy"]), (124, "max-tokens"))
        self.assertLess(len(self.provider.bills(marker)), scripted)
        self.assertGreater(run.summary["usage"]["totalTokens"], BUDGET)
        billed = sum(bill["totalTokens"] for _, bill in self.provider.ledger)
        self.assertLessEqual(run.summary["usage"]["totalTokens"], billed)

    def sum_local(self) -> Run:
        process = self.start(os.environ["TRUETALLY"], "sum", "--local", "--json")
        summary = json.loads(process.communicate(timeout=TIMEOUT_S)[0])
        return Run(process.returncode, [], summary)

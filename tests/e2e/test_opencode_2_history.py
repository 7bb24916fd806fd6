"""What real OpenCode 2 does to history: a compaction, a revert, a kill and a migration."""

import base64
import json
import os
import shutil
import signal
import threading
import time
from pathlib import Path
from urllib.request import Request, urlopen

from provider import TITLE
from rig import TIMEOUT_S, Run
from test_opencode import OpenCodeRig
from test_opencode_2 import shell
from wires import Step

CORPUS = Path(__file__).resolve().parents[2] / "corpus"
PASSWORD = "unused"


class History(OpenCodeRig):
    def setUp(self) -> None:
        super().setUp()
        self.environment["PATH"] = f"{os.environ['OPENCODE_2']}:{self.environment['PATH']}"
        self.environment["OPENCODE_SERVER_PASSWORD"] = PASSWORD
        self.events = self.home / "events.sse"

    def serve(self) -> None:
        """Start a server, and save its event stream."""
        server = self.start("opencode", "serve", "--hostname", "127.0.0.1", "--port", "18082")
        self.address = server.stdout.readline().split()[-1]
        stream = self.call("event")

        def save() -> None:
            with stream, self.events.open("wb", buffering=0) as file:
                while line := next_line():
                    file.write(line)

        def next_line() -> bytes:
            try:
                return stream.readline()
            except OSError:
                return b""

        threading.Thread(target=save, daemon=True).start()

    def call(self, path: str, body=None):
        login = base64.b64encode(f"opencode:{PASSWORD}".encode()).decode()
        headers = {"authorization": f"Basic {login}", "content-type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        return urlopen(Request(f"{self.address}/api/{path}", data, headers), timeout=TIMEOUT_S)

    def prompt(self, marker: str, *words: str) -> str:
        """Return the id of the session."""
        prompt = self.provider.script(marker, shell("echo one"))
        command = ["opencode", "run", prompt, "--format", "json", "--server", self.address]
        lines = self.start(*command, *words).communicate(timeout=TIMEOUT_S)[0].splitlines()
        return json.loads(lines[0])["sessionID"]

    def sum(self, *paths: str) -> Run:
        process = self.start(os.environ["TRUETALLY"], "sum", "--json", *paths)
        summary = json.loads(process.communicate(timeout=TIMEOUT_S)[0])
        return Run(process.returncode, [], summary)

    def assert_every_source_has_the_bill(self) -> None:
        # The last events are still on their way to the file.
        time.sleep(1)
        billed = sum(bill["totalTokens"] for _, bill in self.provider.ledger)
        for paths in (["--local"], [str(self.events)], ["--local", str(self.events)]):
            with self.subTest(paths):
                summary = self.sum(*paths).summary
                self.assertEqual((summary["usage"]["totalTokens"], summary["issues"]), (billed, []))

    def test_a_compaction_counts_on_the_server_stream_and_in_the_store(self) -> None:
        self.serve()
        session = self.prompt("first")
        requests = len(self.provider.ledger)
        self.call(f"session/{session}/compact", {}).close()
        self.call(f"experimental/session/{session}/wait", {}).close()
        self.assertGreater(len(self.provider.ledger), requests)
        self.prompt("second", "--session", session)
        self.assert_every_source_has_the_bill()

    def test_what_a_revert_deletes_still_counts(self) -> None:
        self.serve()
        session = self.prompt("first")
        self.prompt("second", "--session", session)
        with self.call(f"session/{session}/message") as reply:
            prompts = [row for row in json.load(reply)["data"] if row["type"] == "user"]
        undone = max(prompts, key=lambda row: row["time"]["created"])["id"]
        self.call(f"session/{session}/revert/stage", {"messageID": undone}).close()
        self.call(f"session/{session}/revert/commit", {}).close()
        self.prompt("third", "--session", session)
        self.assert_every_source_has_the_bill()

    def assert_kill_is_a_gap(self, *answered: Step) -> None:
        prompt = self.provider.script("killed", *answered, Step(seconds=60))
        agent = self.start("opencode", "run", prompt, "--format", "json", "--standalone")
        while self.provider.steps_left("killed") or not self.provider.bills(TITLE):
            self.assertIsNone(agent.poll())
            time.sleep(0.1)
        time.sleep(1)
        os.killpg(agent.pid, signal.SIGKILL)
        summary = self.sum("--local").summary
        billed = sum(bill["totalTokens"] for bill in self.provider.bills("killed", TITLE))
        self.assertEqual(summary["usage"]["totalTokens"], billed)
        self.assertEqual([issue["code"] for issue in summary["issues"]], ["unfinished-turn"])

    def test_a_kill_while_it_waits_for_the_first_response_is_a_gap(self) -> None:
        self.assert_kill_is_a_gap()

    def test_a_kill_while_it_waits_for_a_later_response_is_a_gap(self) -> None:
        self.assert_kill_is_a_gap(shell("echo one"))

    def test_migrating_steps_whose_output_includes_reasoning_changes_no_total(self) -> None:
        store = self.home / ".local/share/opencode/opencode.db"
        store.parent.mkdir(parents=True)
        shutil.copyfile(CORPUS / "opencode/1.2.27/attach_concurrent/opencode.db", store)
        before = self.sum("--local").summary["usage"]
        self.assertGreater(before["reasoningOutputTokens"], 0)
        self.serve()
        self.prompt("later")
        time.sleep(1)
        billed = sum(bill["totalTokens"] for _, bill in self.provider.ledger)
        after = self.sum("--local").summary
        expected = (before["totalTokens"] + billed, [])
        self.assertEqual((after["usage"]["totalTokens"], after["issues"]), expected)

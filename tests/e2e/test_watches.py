"""`follow` on a system that has no inotify watches or instances left."""

import json
import os
import shutil
import signal
from pathlib import Path

from rig import TIMEOUT_S, Rig

RUN = Path(__file__).resolve().parents[2] / "corpus/codex/0.177.3/resume"


class NoWatches(Rig):
    def test_it_starts_and_sees_new_files(self) -> None:
        billed = json.loads((RUN / "truth.json").read_text())["billed"]["total_tokens"]
        for limit in ("watches", "instances"):
            with self.subTest(limit):
                folder = self.home / limit
                folder.mkdir()
                # The limit is that of a user namespace of the test's own.
                script = f'echo 0 > /proc/sys/user/max_inotify_{limit} && exec "$@"'
                follow = [
                    os.environ["TRUETALLY"],
                    "follow",
                    "--json",
                    "--idle-exit=30",
                    str(folder),
                ]
                process = self.start("unshare", "-Ur", "sh", "-c", script, "sh", *follow)
                process.stdout.readline()
                shutil.copytree(RUN / "sessions", folder / "sessions")
                totals = (json.loads(line)["usage"]["totalTokens"] for line in process.stdout)
                self.assertIn(billed, totals)
                process.send_signal(signal.SIGINT)
                self.assertEqual(process.wait(TIMEOUT_S), 0)

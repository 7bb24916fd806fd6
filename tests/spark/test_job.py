"""The example job, submitted to a cluster of two executors on loopback. `.ci/spark` runs this."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

import psutil  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parents[2]
LOOPBACK = "127.0.0.1"
SETTINGS = {
    "spark.driver.host": LOOPBACK,
    "spark.driver.bindAddress": LOOPBACK,
    "spark.ui.enabled": "false",
    "spark.master.rest.enabled": "false",
    # Start no task until both executors are there.
    "spark.scheduler.minRegisteredResourcesRatio": "1",
    "spark.scheduler.maxRegisteredResourcesWaitingTime": "600s",
    "spark.cores.max": "2",
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.rolling.enabled": "false",
}


def listening(process: psutil.Process) -> set[str]:
    """The addresses on which `process` and its descendants accept connections."""
    addresses: set[str] = set()
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            sockets = member.net_connections("tcp")
            addresses |= {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
    return {address.removeprefix("::ffff:") for address in addresses}


class JobTest(unittest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in ("bin", "events", "faults"):
            (self.scratch / name).mkdir()
        (self.scratch / "bin/truetally").symlink_to(ROOT / "tests/spark/flaky-truetally")

    def submit(self, listing: Path) -> tuple[int, Any]:
        settings = SETTINGS | {"spark.eventLog.dir": str(self.scratch / "events")}
        command = ["spark-submit", "--master", "local-cluster[2,1,1024]"]
        for key, value in settings.items():
            command += ["--conf", f"{key}={value}"]
        command += [str(ROOT / "examples/spark_sum.py"), str(listing)]
        env = os.environ | {
            "PATH": f"{self.scratch / 'bin'}:{os.environ['PATH']}",
            "FAULTS": str(self.scratch / "faults"),
            "SPARK_LOCAL_IP": LOOPBACK,
            "SPARK_LOCAL_HOSTNAME": LOOPBACK,
        }
        out, log = self.scratch / "out", self.scratch / "log"
        addresses: set[str] = set()
        with out.open("wb") as stdout, log.open("wb") as stderr:
            job = psutil.Popen(command, env=env, cwd=self.scratch, stdout=stdout, stderr=stderr)
            while job.poll() is None:
                addresses |= listening(job)
                time.sleep(0.5)
        self.assertIn(job.returncode, (0, 3), (out.read_text() + log.read_text())[-8000:])
        self.assertEqual(addresses - {"::1"}, {LOOPBACK})
        return job.returncode, json.loads(out.read_text())

    def check(self, paths: list[Path]) -> Any:
        """Runs the job with every third path listed twice, and with two tasks that must retry."""
        listing = self.scratch / "list"
        listing.write_text("".join(f"{path}\n" for path in paths + paths[::3]))
        status, summary = self.submit(listing)

        command = [os.environ["TRUETALLY"], "sum", "--json", *map(str, paths)]
        alone = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        expected = json.loads(alone.stdout)
        self.assertEqual(status, alone.returncode)
        for key in ("usage", "turns", "issues", "digest", "sources", "moreSources"):
            self.assertEqual(summary[key], expected[key], key)

        (log,) = (self.scratch / "events").glob("app-*")
        events = map(json.loads, log.read_text().splitlines())
        tasks = [event for event in events if event["Event"] == "SparkListenerTaskEnd"]
        self.assertEqual({task["Task Info"]["Executor ID"] for task in tasks}, {"0", "1"})
        failed = {task["Task Type"] for task in tasks if task["Task Info"]["Failed"]}
        self.assertEqual(failed, {"ShuffleMapTask", "ResultTask"})
        return summary

    def test_the_corpus_adds_up_as_on_one_machine(self) -> None:
        # In order of size, so that the captures of one run land in different tasks.
        names = ("*.jsonl", "*.zst", "*.sse", "opencode.db")
        paths = [path for name in names for path in (ROOT / "corpus").rglob(name)]
        summary = self.check(sorted(paths, key=lambda path: path.stat().st_size))
        self.assertTrue(summary["issues"])

    def test_a_generated_archive_adds_up_to_its_true_total(self) -> None:
        archive = self.scratch / "archive"
        generator = ROOT / "benches/make_archive.py"
        subprocess.run([sys.executable, generator, archive, "--megabytes=20"], check=True)
        summary = self.check(sorted(archive.rglob("*.jsonl")))
        truth = json.loads((archive / "truth.json").read_text())
        self.assertEqual(summary["usage"]["totalTokens"], truth["totalTokens"])

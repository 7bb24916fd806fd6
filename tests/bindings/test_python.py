"""What is Python's own in its binding. tests/commands/embed.rs tests the counting behind it."""

import doctest
import json
import multiprocessing
import os
import pickle
import random
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from pathlib import Path

import truetally
from worker import as_json

ROOT = Path(__file__).resolve().parents[2]
RUN = ROOT / "corpus/codex/0.177.3/resume"
STREAM = ROOT / "corpus/opencode/1.0.185/multi_step/run-1.jsonl"
TOTAL = json.loads((RUN / "truth.json").read_text())["billed"]["total_tokens"]


def total_of(paths):
    return truetally.sum(paths).usage.total_tokens


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.pool = self.enterContext(ThreadPoolExecutor())

    def fifo(self):
        os.mkfifo(self.folder / "fifo")
        return self.folder / "fifo"

    def assert_interrupted(self, work):
        self.addCleanup(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        self.assertRaises(KeyboardInterrupt, work)


class Sum(Case):
    def test_every_field_of_the_command_is_an_attribute(self):
        runs = [RUN, ROOT / "corpus/claude", ROOT / "corpus/opencode/1.2.27"]
        flags = "--json --by=session --top=5 --cost --since=2020-01-01 --label=cost_centre=a_b"
        command = [os.environ["TRUETALLY"], "sum", *flags.split(), *runs]
        printed = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
        summary = truetally.sum(
            runs,
            by=["session"],
            top=5,
            cost=True,
            since="2020-01-01",
            labels={"cost_centre": "a_b"},
        )
        self.assertLessEqual({"otherGroups", "recordedCost", "window"}, printed.keys())
        self.assertEqual(as_json(summary), printed)
        self.assertEqual(json.loads(summary.json), printed)
        self.assertEqual(pickle.loads(pickle.dumps(summary)), summary)

    def test_paths_come_in_any_usual_form(self):
        odd = shutil.copytree(RUN, self.folder / os.fsdecode(b"caf\xe9"))
        for paths in (RUN, str(RUN), [RUN], RUN.rglob("*.jsonl"), odd):
            self.assertEqual(total_of(paths), TOTAL)
        self.assertEqual(truetally.sum([]).issues[0].code, "empty-capture")

    def test_an_error_carries_its_code_and_place_even_through_pickle(self):
        torn = self.folder / "torn.jsonl"
        torn.write_text('{"type":"thread.started","thread_id":"t"}\n{"type":"secret\n')
        with self.assertRaises(truetally.Error) as raised:
            truetally.sum(torn, strict=True)
        error = pickle.loads(pickle.dumps(raised.exception))
        self.assertEqual((error.code, error.path, error.line), ("malformed-line", str(torn), 2))
        self.assertTrue(str(error).startswith(f"malformed-line: {torn}:2: "))

    def test_a_bad_option_is_named_as_python_spells_it(self):
        self.assertRaisesRegex(TypeError, "'keepGoing'", truetally.sum, RUN, keepGoing=True)
        for name, value in (("max_event_bytes", 1), ("on_reset", "no"), ("by", "model")):
            with self.assertRaisesRegex(truetally.Error, f"^invalid-option: {name}: "):
                truetally.sum(RUN, **{name: value})

    def test_other_threads_run_meanwhile(self):
        fifo = self.fifo()
        self.pool.submit(lambda: (time.sleep(0.2), fifo.write_bytes(STREAM.read_bytes())))
        self.assertEqual(total_of(fifo), total_of(STREAM))

    def test_ctrl_c_stops_a_read_with_no_end_and_closes_it(self):
        fifo = self.fifo()

        def write_until_closed():
            with suppress(BrokenPipeError), fifo.open("wb", buffering=0) as pipe:
                for _ in range(3000):
                    pipe.write(STREAM.read_bytes())
                    time.sleep(0.01)
                return False
            return True

        was_closed = self.pool.submit(write_until_closed)
        self.assert_interrupted(lambda: truetally.sum(fifo))
        self.assertTrue(was_closed.result())
        self.assertEqual(total_of(RUN), TOTAL)

    def test_it_works_in_a_fork_of_a_process_that_has_used_it(self):
        total_of(RUN)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            self.assertEqual(pool.apply_async(total_of, (RUN,)).get(60), TOTAL)


class Reconciler(Case):
    def test_bytes_text_and_parsed_events_count_alike(self):
        feeders = [
            lambda it, line: it.feed(line),
            lambda it, line: it.feed(line.decode()),
            lambda it, line: [
                it.feed(memoryview(line)[at : at + 7]) for at in range(0, len(line), 7)
            ],
            lambda it, line: it.feed_event(json.loads(line)),
        ]
        for feed in feeders:
            reconciler = truetally.Reconciler()
            for line in STREAM.read_bytes().splitlines(keepends=True):
                feed(reconciler, line)
            self.assertEqual(reconciler.totals().usage.total_tokens, total_of(STREAM))
            self.assertEqual(reconciler.summary().digest, truetally.sum(STREAM).digest)

    def test_threads_share_one_and_states_merge(self):
        streams, logs = truetally.Reconciler(), truetally.Reconciler()

        def feed(path):
            streams.feed(path.read_bytes(), path.name)
            streams.end(path.name)

        list(self.pool.map(feed, RUN.glob("exec-*")))
        logs.read(RUN / "sessions")
        restored = truetally.Reconciler.restore(streams.save(), by=["model"])
        for other in (logs, logs.save(), restored):
            restored.merge(other)
        self.assertEqual(restored.summary().digest, truetally.sum(RUN).digest)
        self.assertEqual([group.usage.total_tokens for group in restored.summary().groups], [TOTAL])

    def test_bad_input_only_raises(self):
        circular = {}
        circular["self"] = circular
        reconciler = truetally.Reconciler()
        for work, kind in (
            (lambda: reconciler.feed(7), TypeError),
            (lambda: reconciler.feed(b"x", None), TypeError),
            (lambda: reconciler.feed_event(b"{}"), TypeError),
            (lambda: reconciler.feed_event(circular), ValueError),
            (lambda: reconciler.merge(b"\xff"), truetally.Error),
            (lambda: reconciler.read("nul\0byte"), truetally.Error),
            (lambda: truetally.sum(RUN, jobs=-1), truetally.Error),
            (lambda: truetally.follow(RUN, idle_exit=float("nan")), truetally.Error),
        ):
            self.assertRaises(kind, work)

        draw, whole = random.Random(1), STREAM.read_bytes()
        for _ in range(200):
            damaged = bytearray(whole)
            for at in draw.sample(range(len(whole)), 5):
                damaged[at : at + 1] = draw.choice(
                    [b"", b"\xff", b"\n", b'"', b"[" * 5000, b"9" * 30]
                )
            reconciler = truetally.Reconciler()
            try:
                reconciler.feed(damaged)
                truetally.Reconciler.restore(reconciler.save()).summary()
            except truetally.Error as error:
                self.assertNotEqual(error.code, "internal-error")


class Follow(Case):
    def test_it_gives_each_change_and_then_the_summary(self):
        following = truetally.follow(self.folder, by=["runtime"])
        self.assertIsNone(next(following).usage.total_tokens)
        self.pool.submit(shutil.copy, STREAM, self.folder)
        for totals in following:
            if totals.turns.completed:
                break
        self.assertEqual(totals.groups[0].key, {"runtime": "opencode"})
        self.assertEqual(following.finish().digest, truetally.sum(STREAM).digest)
        self.assertEqual(list(following), [])

    def test_quiet_or_another_thread_ends_it(self):
        self.assertEqual(
            [it.usage.total_tokens for it in truetally.follow(RUN, idle_exit=0.1)], [TOTAL]
        )
        following = truetally.follow(RUN)
        threading.Timer(0.3, following.stop).start()
        self.assertEqual(len(list(following)), 1)

    def test_ctrl_c_leaves_the_summary_to_be_had(self):
        following = truetally.follow(RUN)
        self.assert_interrupted(lambda: list(following))
        self.assertEqual(following.finish().usage.total_tokens, TOTAL)


class Manual(unittest.TestCase):
    def test_its_examples_run(self):
        options = {"module_relative": False, "optionflags": doctest.ELLIPSIS}
        with chdir(ROOT):
            results = [doctest.testmod(truetally), doctest.testfile("docs/bindings.md", **options)]
        for failed, attempted in results:
            self.assertEqual((failed, attempted > 0), (0, True))

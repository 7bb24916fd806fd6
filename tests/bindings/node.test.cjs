// What is Node's own in its binding. tests/commands/embed.rs tests the counting behind it.

const assert = require("node:assert/strict");
const { execFileSync, spawn, spawnSync } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const test = require("node:test");
const { setTimeout: sleep } = require("node:timers/promises");
const { pathToFileURL } = require("node:url");
const { Worker } = require("node:worker_threads");
const { follow, Reconciler, steps, sum, TruetallyError } = require("truetally");

const ROOT = path.join(__dirname, "../..");
const RUN = path.join(ROOT, "corpus/codex/0.177.3/resume");
const STREAM = path.join(ROOT, "corpus/opencode/1.0.185/multi_step/run-1.jsonl");
const TOTAL = require(path.join(RUN, "truth.json")).billed.total_tokens;

function scratch(context) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "truetally-"));
  context.after(() => fs.rmSync(folder, { recursive: true }));
  return folder;
}

function fifo(context) {
  const file = path.join(scratch(context), "fifo");
  execFileSync("mkfifo", [file]);
  return file;
}

test("sum gives what the command prints", async () => {
  const printed = spawnSync(process.env.TRUETALLY, ["sum", "--json", "--by=model", "--cost", RUN]);
  for (const paths of [RUN, [RUN], new Set([pathToFileURL(RUN)])]) {
    assert.deepEqual(await sum(paths, { by: ["model"], cost: true }), JSON.parse(printed.stdout));
  }
});

test("an error carries its code and place", async (context) => {
  const torn = path.join(scratch(context), "torn.jsonl");
  fs.writeFileSync(torn, '{"type":"thread.started","thread_id":"t"}\n{"type":"secret\n');
  await assert.rejects(sum(torn, { strict: true }), TruetallyError);
  await assert.rejects(sum(torn, { strict: true }), { code: "malformed-line", path: torn, line: 2 });
  await assert.rejects(sum(RUN, { keep_going: true }), { code: "invalid-option" });
  assert.throws(() => steps("{}"), { code: "USAGE_INPUT" });
});

test("the event loop runs meanwhile", async (context) => {
  const pipe = fifo(context);
  const summary = sum(pipe);
  await sleep(100);
  await fs.promises.writeFile(pipe, fs.readFileSync(STREAM));
  assert.equal((await summary).digest, (await sum(STREAM)).digest);
});

test("a signal stops work that is stuck, and the process can end", (context) => {
  const script = `require("truetally")
    .sum(process.argv[1], { signal: AbortSignal.timeout(100) })
    .catch((error) => console.log(error.name))`;
  const printed = execFileSync("node", ["-e", script, fifo(context)], { timeout: 60_000 });
  assert.equal(String(printed), "TimeoutError\n");
});

test("Ctrl-C ends a process that is reading", async (context) => {
  const script = `require("truetally").sum(process.argv[1]); console.log("started")`;
  const child = spawn("node", ["-e", script, fifo(context)]);
  await once(child.stdout, "data");
  child.kill("SIGINT");
  assert.deepEqual(await once(child, "exit"), [null, "SIGINT"]);
});

test("work that outlives its worker thread harms nothing", async (context) => {
  const pipe = fifo(context);
  const script = `const threads = require("node:worker_threads");
    require("truetally").sum(threads.workerData); threads.parentPort.postMessage("started")`;
  const worker = new Worker(script, { eval: true, workerData: pipe });
  await once(worker, "message");
  await worker.terminate();
  await fs.promises.writeFile(pipe, fs.readFileSync(STREAM));
  await sleep(300);
  assert.equal((await sum(RUN)).usage.totalTokens, TOTAL);
});

test("bytes, text and parsed events count alike", async () => {
  const expected = await sum(STREAM);
  const feeders = [
    (it, line) => it.feed(line),
    (it, line) => Buffer.from(line).forEach((byte) => it.feed(Uint8Array.of(byte))),
    (it, line) => it.feedEvent(JSON.parse(line)),
  ];
  for (const feed of feeders) {
    const reconciler = new Reconciler();
    for (const line of fs.readFileSync(STREAM, "utf8").split(/(?<=\n)/)) feed(reconciler, line);
    assert.deepEqual(reconciler.totals().usage, expected.usage);
    assert.equal((await reconciler.summary()).digest, expected.digest);
  }
});

test("states are saved, restored and merged", async () => {
  const [streams, logs] = [new Reconciler(), new Reconciler()];
  for (const name of fs.readdirSync(RUN).filter((name) => name.startsWith("exec-"))) {
    streams.feed(fs.readFileSync(path.join(RUN, name)), name);
    streams.end(name);
  }
  await logs.read(path.join(RUN, "sessions"));
  const restored = await Reconciler.restore(await streams.save());
  await Promise.all([logs, await logs.save(), restored].map((other) => restored.merge(other)));
  assert.equal((await restored.summary()).digest, (await sum(RUN)).digest);
});

test("bad input only throws", async () => {
  const reconciler = new Reconciler();
  const circular = {};
  circular.self = circular;
  for (const bad of [7, null, undefined, [], new Uint16Array(3), Symbol()]) {
    assert.throws(() => reconciler.feed(bad), TypeError);
  }
  for (const bad of ["{}", null, circular, { count: 1n }, Buffer.from("{}")]) {
    assert.throws(() => reconciler.feedEvent(bad), TypeError);
  }
  assert.throws(() => reconciler.feed("x", 7), TypeError);
  await assert.rejects(sum([7]), TypeError);
  await assert.rejects(sum("nul\0byte"), { code: "unreadable-input" });
  await assert.rejects(sum(RUN, { jobs: 1.5 }), { code: "invalid-option" });
  await assert.rejects(reconciler.merge(Uint8Array.of(255)), { code: "unreadable-input" });
  await assert.rejects(follow("nowhere").finish(), { code: "unreadable-input" });

  const detached = new Uint8Array(8);
  structuredClone(detached, { transfer: [detached.buffer] });
  for (const odd of [detached, new Uint8Array(new SharedArrayBuffer(8)), "\ud800", ""]) {
    reconciler.feed(odd);
  }
  assert.equal((await reconciler.summary()).ok, false);
});

test("follow gives each change and then the summary", async (context) => {
  const folder = scratch(context);
  // These would take all of libuv's threads, and the copy below would never start.
  const others = Array.from({ length: 5 }, () => follow(folder));
  const waits = others.map(async (other) => {
    for await (const _ of other);
  });
  const following = follow(folder);
  for await (const { usage, turns } of following) {
    if (turns.completed) break;
    if (usage.totalTokens === null) await fs.promises.copyFile(STREAM, path.join(folder, "run.jsonl"));
  }
  const summaries = await Promise.all([following, ...others].map((one) => one.finish()));
  await Promise.all(waits);
  for (const { digest } of summaries) assert.equal(digest, (await sum(STREAM)).digest);
});

test("a signal ends the iteration, and leaves the summary to be had", async () => {
  const controller = new AbortController();
  const following = follow(RUN, { signal: controller.signal });
  const iterate = async () => {
    for await (const _ of following) setTimeout(() => controller.abort(), 50);
  };
  await assert.rejects(iterate, { name: "AbortError" });
  assert.equal((await following.finish()).usage.totalTokens, TOTAL);
});

test("the command passes on signals and its exit status", async () => {
  assert.equal(spawnSync(process.env.TRUETALLY, ["sum", "nowhere"]).status, 2);
  const child = spawn(process.env.TRUETALLY, ["follow", "--json", RUN]);
  let printed = "";
  child.stdout.on("data", (chunk) => (printed += chunk)).once("data", () => child.kill("SIGTERM"));
  assert.deepEqual(await once(child, "close"), [0, null]);
  assert.equal(JSON.parse(printed.trim().split("\n").at(-1)).ok, true);
});

test("the manual's examples run as a module", () => {
  const page = fs.readFileSync(path.join(ROOT, "docs/bindings.md"), "utf8");
  const script = [...page.matchAll(/```js\n(.*?)```/gs)].map(([, code]) => code).join("\n");
  const shown = [...script.matchAll(/console\.log\(.*\/\/ (.*)/g)].map(([, line]) => `${line}\n`);
  const file = path.join(process.env.NODE_PATH, "../manual.mjs");
  fs.writeFileSync(file, script);
  assert.ok(shown.length > 2);
  assert.equal(String(execFileSync("node", [file], { cwd: ROOT })), shown.join(""));
});

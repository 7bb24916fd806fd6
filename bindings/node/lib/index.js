// The Node interface over the addon. index.d.ts documents it.

"use strict";

const { fileURLToPath } = require("node:url");
const { locate } = require("./platform.js");

const native = require(locate("truetally.node"));

class TruetallyError extends Error {
  name = "TruetallyError";

  constructor({ message, code, path, line }) {
    super(message);
    Object.assign(this, { code, path, line });
  }
}

/** The addon throws our errors as JSON. Any other is its refusal of an argument. */
function translate(error) {
  const isOurs = error.message.startsWith("{");
  return isOurs ? new TruetallyError(JSON.parse(error.message)) : new TypeError(error.message);
}

function call(work) {
  try {
    return work();
  } catch (error) {
    throw translate(error);
  }
}

/** Waits for work on another thread, which `signal` cancels. */
async function wait(start, signal) {
  signal?.throwIfAborted();
  const { promise, job } = call(start);
  const cancel = () => job.cancel();
  signal?.addEventListener("abort", cancel);
  try {
    return await promise;
  } catch (error) {
    signal?.throwIfAborted();
    throw translate(error);
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}

function toPaths(paths) {
  const all = typeof paths === "string" || paths instanceof URL ? [paths] : [...paths];
  return all.map((path) => (path instanceof URL ? fileURLToPath(path) : path));
}

function toBytes(data) {
  if (typeof data === "string") return Buffer.from(data);
  if (!(data instanceof Uint8Array)) throw new TypeError("expected a string or a Uint8Array");
  // Another thread could change shared bytes while the addon reads them.
  return data.buffer instanceof ArrayBuffer ? data : new Uint8Array(data);
}

async function sum(paths = [], { signal, ...options } = {}) {
  const request = [toPaths(paths), JSON.stringify(options)];
  return JSON.parse(await wait(() => native.sum(...request), signal));
}

function steps(envelope) {
  const bytes = toBytes(envelope);
  return JSON.parse(call(() => native.steps(bytes)));
}

class Reconciler {
  #native;

  constructor(options = {}) {
    const json = JSON.stringify(options);
    this.#native = call(() => new native.Reconciler(json));
  }

  static async restore(saved, options) {
    const reconciler = new Reconciler(options);
    await reconciler.merge(saved);
    return reconciler;
  }

  feed(data, source = "stream") {
    const bytes = toBytes(data);
    call(() => this.#native.feed(source, bytes));
  }

  feedEvent(event, source) {
    if (typeof event !== "object" || event === null || ArrayBuffer.isView(event)) {
      throw new TypeError("an event is an object");
    }
    this.feed(`${JSON.stringify(event)}\n`, source);
  }

  end(source = "stream") {
    call(() => this.#native.end(source));
  }

  totals() {
    return JSON.parse(call(() => this.#native.totals()));
  }

  async read(paths, { signal } = {}) {
    const all = toPaths(paths);
    await wait(() => this.#native.read(all), signal);
  }

  async merge(other) {
    const saved = other instanceof Reconciler ? await other.save() : toBytes(other);
    await wait(() => this.#native.merge(saved));
  }

  async summary() {
    return JSON.parse(await wait(() => this.#native.summary()));
  }

  async save() {
    return wait(() => this.#native.save());
  }
}

class Following {
  #started;
  #signal;

  constructor(paths = [], { signal, ...options } = {}) {
    const request = [toPaths(paths), JSON.stringify(options)];
    this.#signal = signal;
    this.#started = wait(() => native.follow(...request), signal);
    // The iteration and `finish` report a failure, and either may come later.
    this.#started.catch(() => {});
  }

  async *[Symbol.asyncIterator]() {
    const following = await this.#started;
    for (let totals; (totals = await wait(() => following.next(), this.#signal)); ) {
      yield JSON.parse(totals);
    }
  }

  async finish() {
    const following = await this.#started;
    return JSON.parse(await wait(() => following.finish()));
  }
}

function follow(paths, options) {
  return new Following(paths, options);
}

module.exports = { Reconciler, TruetallyError, follow, steps, sum };

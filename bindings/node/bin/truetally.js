#!/usr/bin/env node
// Starts the native command, and ends as it does.

"use strict";

const { spawn } = require("node:child_process");
const { constants } = require("node:os");
const { locate } = require("../lib/platform.js");

const isWindows = process.platform === "win32";

/** @param {unknown} error */
function fail(error) {
  console.error(`truetally: ${error instanceof Error ? error.message : error}`);
  process.exit(2);
}

try {
  const program = locate(isWindows ? "truetally.exe" : "truetally");
  const child = spawn(program, process.argv.slice(2), { stdio: "inherit" });
  child.on("error", fail);
  child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
  if (isWindows) {
    // The console tells the child itself, and `kill` would end it before its summary.
    process.on("SIGINT", () => {}).on("SIGBREAK", () => {});
  } else {
    for (const signal of /** @type {const} */ (["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"])) {
      process.on(signal, () => child.kill(signal));
    }
  }
} catch (error) {
  fail(error);
}

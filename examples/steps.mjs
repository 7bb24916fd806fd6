// Counts the tokens and steps of an OpenCode run from Node, with `truetally` on PATH.
//
//   node examples/steps.mjs corpus/opencode/1.2.27/stream_reset/run-1.jsonl

import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";

/** Returns `{tokens, steps}`, or throws an error whose message is a `USAGE_` code. */
function countSteps(events) {
  const { status, stdout, stderr, error } = spawnSync("truetally", ["steps"], {
    input: JSON.stringify({ events_json: events }),
    encoding: "utf8",
  });
  if (status === 0) return JSON.parse(stdout);
  // An envelope over the bound is refused before all of it is written, so the code on stderr says
  // more than the broken pipe does.
  throw new Error(stderr?.trim() || error?.message || "USAGE_FAILURE");
}

try {
  const { tokens, steps } = countSteps(readFileSync(process.argv[2] ?? 0, "utf8"));
  console.log(`${tokens} tokens in ${steps} steps`);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}

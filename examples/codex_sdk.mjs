// Gives Codex some prompts in one thread, and says what they used.
//
//   node examples/codex_sdk.mjs 'Find the failing test' 'Fix it'
//
// It needs the packages truetally and @openai/codex-sdk, and prints the summary as JSON.

import { createRequire } from "node:module";
import { Codex } from "@openai/codex-sdk";
import { Reconciler } from "truetally";

// Each `turn.completed` has the total of the whole thread, so adding them up would count the first
// turn again and again. Early releases gave each turn's own, and the version tells which it is.
const { version } = createRequire(import.meta.url)("@openai/codex/package.json");
const reconciler = new Reconciler({ runtimeVersion: `codex=${version}` });
const thread = new Codex().startThread({ skipGitRepoCheck: true });

try {
  for (const [index, prompt] of process.argv.slice(2).entries()) {
    const source = `prompt ${index + 1}`;
    const { events } = await thread.runStreamed(prompt);
    for await (const event of events) reconciler.feedEvent(event, source);
    reconciler.end(source);
    console.error(`After ${source}: ${reconciler.totals().usage.totalTokens} tokens`);
  }
} finally {
  // If a turn failed, the summary says what is missing.
  console.log(JSON.stringify(await reconciler.summary()));
}

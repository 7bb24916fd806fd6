// What a TypeScript program may write, and what it may not. It is compiled and never run.

import { follow, Reconciler, steps, sum, type Summary, TruetallyError } from "truetally";

const summary: Summary = await sum(["runs", new URL("file:///runs")], { by: ["day"], cost: true });
const usd: number | null | undefined = summary.groups?.[0].listPriceEstimate?.usd;
// @ts-expect-error A total may be unknown.
const total: number = summary.usage.totalTokens;
// @ts-expect-error Only a follower ends when it is idle.
await sum("runs", { idleExit: 1 });

const reconciler = await Reconciler.restore(await new Reconciler({ task: "a" }).save());
reconciler.feed(Buffer.from("{}"), "stdout");
reconciler.feedEvent({ type: "turn.started" });

const following = follow("runs", { signal: AbortSignal.timeout(1000) });
for await (const totals of following) {
  // @ts-expect-error Only a summary has issues.
  totals.issues;
}
const isWhole: boolean = (await following.finish()).ok;

try {
  steps("{}").tokens.toFixed();
} catch (error) {
  if (error instanceof TruetallyError) error.code.toUpperCase();
}

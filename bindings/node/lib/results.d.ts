// The fields of `--json`. docs/summary.md describes each.
// A count that was not measured is `null`, never 0.

export interface Usage {
  coverage: "reported" | "partial";
  totalTokens: number | null;
  inputTokens: number | null;
  outputTokens: number | null;
  cachedInputTokens: number | null;
  cacheWriteInputTokens: number | null;
  cacheWrite5mInputTokens?: number | null;
  cacheWrite1hInputTokens?: number | null;
  reasoningOutputTokens: number | null;
}

export interface Turns {
  completed: number;
  failed: number;
  interrupted: number;
  unfinished: number;
}

export interface Binding {
  taskId: string | null;
  attemptId: string | null;
  revision: string | null;
  runtimeVersion: string | null;
  labels?: Record<string, string>;
}

export interface Issue {
  code: string;
  count: number;
  source: string;
  line: number | null;
  next: string;
}

export interface Source {
  path: string;
  format: string | null;
  runtimeVersion: string | null;
  events: number;
  noise: number;
  oversized: number;
}

export interface Estimate {
  usd: number | null;
  unpricedTokens: number;
  unpricedModels: string[];
  fromRecorded?: RecordedCost;
  recordedModels?: string[];
  assumptions?: string[];
}

export interface RecordedCost {
  usd: number;
  tokens: number;
}

export interface Session {
  started: string | null;
  ended: string | null;
  project: string | null;
  model: string | null;
}

export interface Group {
  key: Record<string, string | null>;
  usage: Usage;
  requests: number | null;
  turns: Turns;
  session?: Session;
  listPriceEstimate?: Estimate;
  recordedCost?: RecordedCost;
}

/** What has been spent so far. A turn that is running is no gap. */
export interface Totals {
  schemaVersion: 1;
  usage: Usage;
  requests: number | null;
  turns: Turns;
  mayIncludeEarlierUsage: boolean;
  groups?: Group[];
}

/** The total, and what is missing from it. */
export interface Summary extends Totals {
  ok: boolean;
  acceptance: "not-evaluated";
  binding: Binding;
  duplicates: number;
  issues: Issue[];
  missing: { likelyTokens: number; unsizedGaps: number };
  /** `requests` is null where the captures show only that some may have been sent. */
  goneTokens?: number;
  blindSpots: { kind: string; requests: number | null }[];
  sources: Source[];
  moreSources: number;
  skipped: string[];
  moreSkipped: number;
  unknownEvents: { count: number; names: Record<string, number> };
  skimmed: boolean;
  limits: string[];
  digest: string;
  window?: { since: string | null; until: string | null };
  listPriceEstimate?: Estimate;
  recordedCost?: RecordedCost;
  otherGroups?: { count: number; usage: Usage; listPriceEstimate?: Estimate };
}

export interface Steps {
  tokens: number;
  steps: number;
}

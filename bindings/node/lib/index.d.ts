// Exact token totals from the streams and logs of coding agents, with what is missing.
// docs/bindings.md is the manual.

import type { Steps, Summary, Totals } from "./results.js";

export type * from "./results.js";

export type Paths = string | URL | Iterable<string | URL>;

/** What every call takes: the flags of the command, in camel case. */
export interface ReadOptions {
  format?: string;
  pointer?: string;
  maxEventBytes?: number;
  basis?: "delta" | "cumulative";
  onReset?: "gap" | "new-epoch";
  strict?: boolean;
  keepGoing?: boolean;
  skim?: boolean;
  resourceLabels?: readonly string[];
  jobs?: number;
  cache?: string;
  noCache?: boolean;
  /** With `local`, keep and count the history even where `CI` is set. */
  history?: boolean;
  /** With `local`, read only the logs, and keep no history. */
  noHistory?: boolean;

  task?: string;
  attempt?: string;
  revision?: string;
  runtimeVersion?: string;
  labels?: Readonly<Record<string, string>>;

  by?: readonly string[];
  cost?: boolean;
  prices?: string;
  model?: string;
  timezone?: string;
  aliases?: readonly string[];
}

export interface ReportOptions extends ReadOptions {
  since?: string;
  until?: string;
  only?: readonly string[];
  /** Conditions as in `only`, whose usage is left out. */
  except?: readonly string[];
  sort?: "key" | "tokens" | "cost" | "requests" | "recent";
  top?: number;
}

export interface Abortable {
  /** Stops the work, which then rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface SumOptions extends ReportOptions, Abortable {
  local?: boolean;
  after?: readonly string[];
}

export interface FollowOptions extends ReadOptions, Abortable {
  local?: boolean;
  poll?: boolean;
  /** End once nothing has been written for this many seconds. */
  idleExit?: number;
}

/** There is no result. */
export class TruetallyError extends Error {
  /** Why, as in `unreadable-input` or `invalid-option`. */
  readonly code: string;
  readonly path: string | null;
  readonly line: number | null;
}

/**
 * Adds up files and folders, as `truetally sum --json` does.
 * Usage that is missing throws nothing: look at `ok` and `issues`.
 */
export function sum(paths?: Paths, options?: SumOptions): Promise<Summary>;

/** Counts the OpenCode steps in an envelope, as `truetally steps` does. */
export function steps(envelope: Uint8Array | string): Steps;

/**
 * Counts captures as they arrive.
 * Each stream needs a `source` name of its own, which the summary cites. The default is `stream`.
 */
export class Reconciler {
  constructor(options?: ReportOptions);
  /** A reconciler that knows what the one that was saved knew. */
  static restore(saved: Uint8Array, options?: ReportOptions): Promise<Reconciler>;
  /** Takes in the next chunk of a stream. It may end anywhere. */
  feed(data: Uint8Array | string, source?: string): void;
  /** Takes in one event that was parsed already, with the keys that the agent printed. */
  feedEvent(event: object, source?: string): void;
  /** Says that a stream is over, so that a last line with no newline counts too. */
  end(source?: string): void;
  /** What has been spent so far. It is cheap enough to ask after every event. */
  totals(): Totals;
  /** Adds files and folders, such as the agent's own logs. What was fed counts once. */
  read(paths: Paths, options?: Abortable): Promise<void>;
  /** Adds another reconciler, or a state from `save` or `truetally scan`. */
  merge(other: Reconciler | Uint8Array): Promise<void>;
  /** The summary, as if every stream ended here. */
  summary(): Promise<Summary>;
  /** The state, as if every stream ended here. It holds no prompt, command or error text. */
  save(): Promise<Uint8Array>;
}

/** The totals of growing files, each time that they change. */
export interface Following extends AsyncIterable<Totals> {
  /** Ends the iteration, reads what is left, and gives the summary. */
  finish(): Promise<Summary>;
}

/** Follows files and folders from their start, or with `local` the user's agents from now on. */
export function follow(paths?: Paths, options?: FollowOptions): Following;

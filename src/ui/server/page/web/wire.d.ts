// What the server sends besides events, as far as the page reads it.
// See docs/reference/protocol.md.

import type { BranchList, Event, ExecutionView, Tokens } from "./events.js";

export type Message = Event | { type: "handshake.response"; data: { totalEvents: number } };

/** The answer to `GET /page/NAME`, by name. */
export interface Answers {
  overview: Overview;
  executions: ExecutionView[];
  view: ExecutionView;
  branches: BranchList;
  /** Positions are bytes of the journal. `from` is 0 if the one asked for no longer begins an event. */
  events: { from: number; next: number; length: number; events: Event[] };
  diff: Diff;
  audit: Audit;
  /** By the id of the tool call. */
  results: Record<string, string | undefined>;
  printed: string;
}

export interface Overview {
  /** What the server was started on: its own run, an execution's directory, or the managed ones. */
  shows: "run" | "execution" | "list";
  /** The directory of a run or an execution. */
  execution?: string;
  /** Of a run: the command that shows it once it has ended. */
  viewCommand?: string;
  /** Of a list. */
  folder?: string;
}

export interface FileDiff {
  path: string;
  change: "added" | "modified" | "deleted";
  added: number;
  removed: number;
  patch: string | null;
}

export interface Diff {
  files: FileDiff[];
  unlisted: number;
}

export interface SpendRow {
  name: string;
  cost: number;
  tokens: Tokens;
  cacheHitRate: number | null;
}

export interface Audit {
  counted: { total: SpendRow; byCodon: SpendRow[]; besideCodons: SpendRow[]; byModel: SpendRow[] };
  estimated: {
    byTool: { name: string; calls: number; tokens: number; tokensSent: number }[];
    largestOutputs: { codon: string; tool: string; subject: string; tokens: number }[];
    repeatedReads: { codon: string; path: string; reads: number; tokens: number }[];
    economy: { shortenedResults: number; tokensSaved: number; tokensNotSent: number };
  };
}

// What the server sends besides events, as far as the page reads it.
// See docs/reference/protocol.md.

import type { BudgetLimits, Event, LoopContext, Tokens } from "./events.js";

export type Message = Event | { type: "handshake.response"; data: { totalEvents: number } };

export interface Outcome {
  state: string;
  reason?: string | null;
  command?: string | null;
  advice?: string | null;
}

export interface Checkpoint {
  type: string;
  sha: string;
  from: string | null;
}

export interface Lineage {
  runId: string;
  index: number;
  name: string;
  rolledBack: boolean;
  /** A codon's state, as in docs/guides/inspection.md. */
  state: string;
  checkpoints: Checkpoint[];
}

export interface Planned {
  codonId: string;
  codon: { name: string };
  loopContext: LoopContext | null;
}

/** `GET /page/overview` */
/** Its outcome is that of `--status`. */
export interface Overview extends Outcome {
  title: string;
  now: string;
  readOnly: boolean;
  budget: BudgetLimits | null;
  viewCommand: string;
  plan: Planned[];
  attempts: Lineage[];
}

export interface FileDiff {
  path: string;
  change: "added" | "modified" | "deleted";
  added: number;
  removed: number;
  patch: string | null;
}

/** `GET /page/diff` */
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

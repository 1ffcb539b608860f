// What the server sends, as far as the page reads it. See docs/protocol.md.

export interface Tokens {
  inputTokens: number;
  outputTokens: number;
  cacheCreationTokens: number;
  cacheReadTokens: number;
}

export interface Budget {
  maxDollars?: number;
  maxTimeSeconds?: number;
}

export interface Loop {
  loopId: string;
  iteration: number;
}

interface Failure {
  message?: string;
}

interface Exceeded {
  currency: string;
}

export interface Outcome {
  state: string;
  reason?: string | null;
  command?: string | null;
  advice?: string | null;
}

export type Transition =
  | { type: "RunStarted"; data: { runId: string } }
  | { type: "RunCompleted" | "RunFailed"; data: { outcome?: Outcome } }
  | { type: "RunCrashed"; data: {} }
  | { type: "CodonStarted"; data: { runId: string; codonId: string; loopContext?: Loop } }
  | {
      type: "CodonTransitioned";
      data: { to: string; metadata?: { failureReason?: Failure; budgetExceeded?: Exceeded } };
    }
  | { type: "CostsIncremented"; data: { costDelta: number; tokensDelta: Tokens } }
  | { type: "CodonFinalCostSet"; data: { finalCost: number; finalTokens: Tokens } }
  | { type: "SentinelStatesUpdated"; data: { totalCost: number } }
  | { type: "CheckpointCreated"; data: { checkpointType: string; sha: string } };

/** The `data` of each type of event. */
export interface Payloads {
  "server.idle": { message: string };
  "state.transition": { transition: Transition };
  "budget.summary": { ceiling: Budget };
  info: { message: string };
  error: { message: string; severity?: string; commandId?: string };
  "codon.started": { codonName: string; codonDescription?: string };
  "codon.completed": { codonId: string; success: boolean; cost: number; duration: number; failureReason?: Failure };
  "codon.extended": { extensionNumber: number; exhaustWithPrompt: string };
  "codon.verified": { passed: boolean; failures: string[]; repairs: number };
  "codon.waiting": { until: string; reason: string };
  "model.switched": { from: string; to: string; reason: string; conversationKept: boolean };
  "assistant.action": { action: string; content: string; toolName?: string; toolInput?: Record<string, unknown> };
  "tool.result": { result: string; isError: boolean; truncated: boolean; originalLength: number };
  "file.updated": { path: string; action: string; source?: { kind: string } };
  "loop.iteration.completed": { loopId: string; iteration: number; durationMs: number; costUsd: number };
  "archive.completed": { archivedPaths: string[] };
  "archive.partial": { failedPaths: { path: string; error: string }[] };
  "permission.requested": {
    requestId: string;
    codonId: string;
    toolName?: string;
    toolInput?: Record<string, unknown>;
    reason: string;
  };
  "permission.resolved": { requestId: string; outcome: string };
  "permission.denied": { toolName: string; reason: string };
  "rig.output": { line: string };
  "rollback.started": { toCodon: string };
  "rollback.completed": { codonId: string; checkpointType: string; checkpoint: string };
  "sentinel.output": { sentinelId: string; content: unknown; cost: number };
  "sentinel.error": { sentinelId: string; message: string };
}

/** Other types arrive too, and are passed over. */
export type RunEvent = {
  [Type in keyof Payloads]: { type: Type; timestamp: string; data: Payloads[Type] };
}[keyof Payloads];

export type Phase = "working" | "idle" | "awaiting-approval" | "retry-wait" | "rolling-back" | "stopping" | "finished";

export type Message =
  | RunEvent
  | { type: "handshake.response"; data: { totalEvents: number } }
  | { type: "plan.status"; data: { phase: Phase } }
  | { type: "history.batch"; data: { events: RunEvent[]; hasMore: boolean } };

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
  /** A codon's state, as in docs/inspection.md. */
  state: string;
  checkpoints: Checkpoint[];
}

export interface Planned {
  codonId: string;
  codon: { name: string };
  loopContext: Loop | null;
}

/** `GET /page/overview` */
/** Its outcome is that of `--status`. */
export interface Overview extends Outcome {
  title: string;
  now: string;
  readOnly: boolean;
  budget: Budget | null;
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

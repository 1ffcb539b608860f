// Generated from protocol::EventBody by `UPDATE_SCHEMAS=1 cargo test --lib schema`.

export type Event = {
  [Type in keyof Payloads]: { id: EventId; timestamp: Time; type: Type; data: Payloads[Type] };
}[keyof Payloads];

/** The `data` of each type of event. */
export interface Payloads {
  "server.ready": {
    serverVersion: string;
    executionPath: string;
    agentRootPath: string;
    dataPath: string;
    port: number;
    proxyPort?: number;
    outputDirectory?: string;
  };
  "pong": {
    message: string;
    timestamp: Time;
    clientId?: string;
    commandId?: string;
  };
  "server.idle": {
    reason: IdleReason;
    message: string;
  };
  "info": {
    message: string;
    details?: Array<Renamed>;
  };
  "error": ErrorData;
  "state.transition": StateTransition;
  "state.snapshot": Snapshot;
  "checkpoint.list": {
    runId: string;
    currentBranch: string;
    checkpoints: Array<ListedCheckpoint>;
    commandId: string;
  };
  "history.batch": {
    events: Array<Event>;
    hasMore: boolean;
    commandId: string;
  };
  "plan.status": PlanStatus;
  "budget.summary": {
    ceiling: BudgetLimits;
    allocation: Allocation;
    rows: Array<BudgetRow>;
    totals: BudgetTotals;
  };
  "codon.started": {
    codonId: CodonId;
    codonName: string;
    codonDescription?: string;
    sessionId: string;
    previousSessionId?: string;
    startTime: Time;
    promptMetadata?: PromptMetadata;
  };
  "codon.completed": {
    codonId: CodonId;
    success: boolean;
    cost: number;
    duration: number;
    exitStatus: ExitStatus;
    failureReason?: Failure;
    failureIgnored?: boolean;
    budgetExceeded?: Exceeded;
  };
  "codon.extended": {
    codonId: CodonId;
    codonName: string;
    extensionNumber: number;
    exhaustWithPrompt: string;
    cumulativeTokens: Tokens;
    cumulativeCost: number;
  };
  "codon.verified": {
    codonId: CodonId;
    passed: boolean;
    /** What each failed check found. */
    failures: Array<string>;
    /** How many repairs came before this round of checks. */
    repairs: number;
  };
  "codon.waiting": {
    codonId: CodonId;
    until: Time;
    reason: string;
  };
  "model.switched": {
    codonId: CodonId;
    from: string;
    to: string;
    reason: string;
    /** False when the conversation could not move to the other harness, and starts anew. */
    conversationKept: boolean;
  };
  "assistant.action": {
    codonId: CodonId;
    action: AssistantAction;
    content: string;
    toolName?: string;
    toolInput?: unknown;
    toolUseId?: string;
  };
  "tool.result": {
    codonId: CodonId;
    toolUseId: string;
    toolName: string;
    result: string;
    truncated: boolean;
    originalLength: number;
    executionTimeMs: number;
    isError: boolean;
  };
  "token.usage": {
    codonId: CodonId;
    inputTokens: number;
    outputTokens: number;
    cacheCreationTokens: number;
    cacheReadTokens: number;
    totalCost: number;
    modelId?: string;
    modelUsage?: Record<string, ModelUsage>;
    /** True for the closing totals, false for an increment. */
    isTotal: boolean;
  };
  "file.updated": {
    path: string;
    filename: string;
    action: FileAction;
    sha256: string;
    bytes: number;
    source: FileSource;
  };
  "filetree.updated": {
    tree: Array<FileNode>;
  };
  "loop.iteration.completed": {
    loopId: ItemId;
    iteration: number;
    durationMs: number;
    costUsd: number;
    tokensUsed: number;
    isFinal: boolean;
    terminationReason?: TerminationReason;
  };
  "archive.completed": {
    codonId: CodonId;
    archivedPaths: Array<string>;
  };
  "archive.partial": {
    codonId: CodonId;
    archivedPaths: Array<string>;
    failedPaths: Array<PathError>;
  };
  "rig.output": {
    codonId: CodonId;
    stream: OutputStream;
    line: string;
    commandIndex: number;
  };
  "rig.setup.failed": {
    codonId: CodonId;
    failureType: RigFailureType;
    exitCode?: number;
    commandIndex?: number;
    ignored: boolean;
  };
  "rig.setup.completed": {
    codonId: CodonId;
    rigType: RigType;
    commandCount: number;
    durationMs: number;
    createdCheckpoint: boolean;
  };
  "rollback.started": {
    fromRun: string;
    fromCodon: CodonId;
    toCodon: CodonId;
    toCheckpoint: Sha;
    checkpointType: string;
    codonsToProcess: Array<CodonId>;
  };
  "rollback.progress": {
    currentStep: number;
    totalSteps: number;
    message: string;
  };
  "rollback.codonCheckpoint": {
    codonId: CodonId;
    codonName: string;
    checkpoint: Sha;
    checkpointType: string;
    message: string;
  };
  "rollback.rigCleanup": {
    codonId: CodonId;
    codonName: string;
    directories: Array<string>;
    status: Progress;
    successfulCleanups?: Array<string>;
    failedCleanups?: Array<FailedCleanup>;
  };
  "rollback.archiveRestore": {
    /** The target's commit id, despite the name. */
    codonId: Sha;
    restoredPaths: Array<string>;
    failedPaths?: Array<PathError>;
    status: Progress;
  };
  "rollback.completed": {
    fromRun: string;
    toRun: string;
    checkpoint: Sha;
    codonId: CodonId;
    codonName: string;
    checkpointType: string;
    autoRestart: boolean;
  };
  "permission.requested": Question;
  "permission.resolved": {
    requestId: string;
    codonId: CodonId;
    outcome: Resolution;
  };
  "permission.denied": Denial;
  "message.saved": {
    messageId: string;
    codonId: CodonId;
    text: string;
    commandId: string;
  };
  "message.delivered": {
    messageId: string;
    codonId: CodonId;
  };
  "message.undelivered": {
    messageId: string;
    codonId: CodonId;
  };
  "sentinel.loaded": {
    sentinelId: string;
    codonId: CodonId;
    model: string;
    triggerType: TriggerType;
    executionStrategy: StrategyName;
    conversational: boolean;
    source: SentinelSource;
    sourcePath?: string;
  };
  "sentinel.triggered": {
    sentinelId: string;
    codonId: CodonId;
    triggerNumber: number;
    strategy: StrategyName;
    eventCount: number;
    /** The calls still waiting behind this one. */
    queueSize: number;
  };
  "sentinel.output": {
    sentinelId: string;
    codonId: CodonId;
    triggerNumber: number;
    cost: number;
    tokens: SentinelTokens;
    eventCount: number;
  } & ({
    outputType: "text";
    content: string;
  } | {
    outputType: "structured";
    content: unknown;
  });
  "sentinel.error": {
    sentinelId: string;
    codonId: CodonId;
    errorType: SentinelErrorType;
    message: string;
    retriable: boolean;
    consecutiveFailureCount: number;
  };
  "sentinel.unloaded": {
    sentinelId: string;
    codonId: CodonId;
    reason: UnloadReason;
    errorType?: FatalErrorType;
    finalCost: number;
    llmCallCount: number;
  };
}

/** RFC 3339, in UTC and with milliseconds. */
export type Time = string;

export type IdleReason = "startup" | "codon-completed" | "rollback-completed";

/** An output file that was given another name because its own was taken. */
export type Renamed = {
  original: string;
  resolved: string;
};

export type ErrorData = {
  message: string;
  fatal: boolean;
  severity?: Severity;
  codon?: CodonId;
  context?: string;
  code?: ErrorCode;
  commandId?: string;
};

export type Severity = "fatal" | "codon" | "operation" | "warning";

/** A codon as it runs: its id, followed by `#<iteration>` for each loop around it. */
export type CodonId = string;

export type ErrorCode = "INVALID_JSON" | "INVALID_HANDSHAKE" | "HANDSHAKE_REQUIRED" | "INVALID_COMMAND" | "INSUFFICIENT_PERMISSIONS" | "ROLLBACK_IN_PROGRESS" | "SHUTTING_DOWN" | "UNKNOWN_CODON" | "CODON_RUNNING" | "NO_CODON_RUNNING" | "NO_MORE_CODONS" | "NOTHING_TO_REDO" | "REQUEST_NOT_FOUND" | "MESSAGE_REFUSED" | "RUN_NOT_FOUND" | "CHECKPOINT_NOT_FOUND" | "AMBIGUOUS_CHECKPOINT" | "ROLLBACK_FAILED" | "SENTINEL_LOAD_FAILURE";

export type StateTransition = {
  transitionType: string;
  runId: string;
  codonId?: CodonId;
  transition: Transition;
  resultingState: ResultingState;
};

export type Transition = {
  type: "RunStarted";
  data: TransitionData & {
    runFolder: string;
    gitBranch: string;
    startingConditions: StartingConditions;
    serverPid: number;
  };
} | {
  type: "RunCompleted";
  data: TransitionData & {
    outcome?: RunOutcome;
  };
} | {
  type: "RunFailed";
  data: TransitionData & {
    outcome?: RunOutcome;
  };
} | {
  type: "RunCrashed";
  data: TransitionData & {
    detectedAt: Time;
    lastCodonStatus: LastStatus;
  };
} | {
  type: "CodonStarted";
  data: TransitionData & {
    loopContext?: LoopContext;
  };
} | {
  type: "CodonTransitioned";
  data: TransitionData & {
    from: CodonStatus;
    to: CodonStatus;
    metadata: MoveMetadata;
  };
} | {
  type: "CostsIncremented";
  data: TransitionData & {
    costDelta: number;
    tokensDelta: Tokens;
  };
} | {
  type: "CodonFinalCostSet";
  data: TransitionData & {
    finalCost: number;
    finalTokens: Tokens;
  };
} | {
  type: "AssistantMessageCountUpdated";
  data: TransitionData & {
    newCount: number;
  };
} | {
  type: "ExtensionCountUpdated";
  data: TransitionData & {
    extensionCount: number;
  };
} | {
  type: "SentinelStatesUpdated";
  data: TransitionData & {
    sentinelStates: Array<SentinelState>;
    totalCost: number;
  };
} | {
  type: "CheckpointCreated";
  data: TransitionData & {
    checkpointType: CheckpointType;
    sha: Sha;
    branch: string;
  };
};

export type TransitionData = {
  runId: string;
  codonId?: CodonId;
};

export type StartingConditions = {
  type: "fresh";
} | {
  type: "continuation";
  source: RunSource;
  reason?: ContinuationReason;
};

export type RunSource = {
  runId: string;
  afterCodon: CodonId | null;
  /** Empty for a redo. */
  checkpointSha: Sha;
};

/** A git commit id in hex. */
export type Sha = string;

export type ContinuationReason = "continue" | "rollback" | "retry";

/** The codons that count as done because a person said so. */
export type RunOutcome = {
  state: RunState;
  exitCode: number;
  /** Absent only where every codon simply completed. */
  reason?: string;
  /** By a client. */
  skipped?: Array<CodonId>;
  /** They failed under `onFailure: "ignore"`. */
  ignored?: Array<CodonId>;
  /** Their results are older than an edit, and `--keep-completed` accepted them. */
  kept?: Array<CodonId>;
  /** Absent where nothing is left to do. */
  remedy?: Remedy;
  /** The command that goes on. */
  command?: string;
  /** What must happen besides. */
  advice?: string;
};

export type RunState = "failed" | "completed" | "incomplete" | "paused" | "stopped" | "interrupted";

/** What takes an execution further. */
export type Remedy = {
  type: "resume";
} | {
  type: "resume-or-restart";
} | {
  type: "raise-ceiling";
  of: Currency;
} | {
  type: "raise-limit";
} | {
  type: "approve";
  of: CodonId;
} | {
  type: "run-from";
  of: CodonId;
} | {
  type: "rerun-or-keep";
} | {
  type: "accept-data";
};

export type Currency = "cost" | "duration" | "outputTokens" | "contextTokens";

export type LastStatus = "unknown" | CodonStatus;

export type CodonStatus = "preparing" | "starting" | "initializing" | "running" | "completing-sentinels" | "completed" | "failed" | "skipped";

export type LoopContext = {
  loopId: ItemId;
  iteration: number;
  codonIndexInLoop: number;
};

/** The id of a codon or a loop, as written in the hank. */
export type ItemId = string;

export type MoveMetadata = {
  claudePid?: number;
  claudeLogPath?: string;
  previousSessionId?: string;
  claudeSessionId?: string;
  sentinelCount?: number;
  sentinelIds?: Array<string>;
  exitCode?: number;
  resultMessageReceived?: boolean;
  checkpointSha?: Sha;
  contextExceeded?: boolean;
  extensionCount?: number;
  budgetExceeded?: Exceeded;
  failedDuring?: CodonStatus;
  failureReason?: Failure;
  skippedDuring?: CodonStatus;
};

export type Exceeded = {
  currency: Currency;
  limit: number;
  used: number;
};

export type Failure = {
  type: FailureType;
  retriable: boolean;
  message: string;
  sentinelRefs?: Array<string>;
  retryAfterMs?: number;
};

export type FailureType = "timeout" | "rate-limit" | "api-error" | "sentinel-load-failure" | "unknown";

/** `input_tokens` excludes both kinds of cached tokens. */
export type Tokens = {
  inputTokens: number;
  outputTokens: number;
  cacheCreationTokens: number;
  cacheReadTokens: number;
};

/** One sentinel of one attempt, in `state.json`. */
export type SentinelState = {
  id: string;
  model: string;
  loadedAt: Time;
  unloadedAt?: Time;
  /** Calls that succeeded. */
  llmCallCount: number;
  failedLLMCalls: number;
  lastLlmCallAt?: Time;
  totalTriggers: number;
  totalCost: number;
  status: SentinelStatus;
  /** Never `shutdown`, which readers of `state.json` do not know. */
  unloadReason?: UnloadReason;
};

export type SentinelStatus = "active" | "unloaded";

export type UnloadReason = "codon-complete" | "fatal-error" | "consecutive-failures" | "shutdown";

export type CheckpointType = "rig-setup" | "completed" | "error" | "skipped";

export type ResultingState = {
  currentRunId: string | null;
  runCount: number;
  totalCost: number;
  currentRunCost: number;
};

export type Snapshot = {
  currentCodon?: CodonRecord;
  /** Newest first. */
  completedCodons: Array<CodonRecord>;
  fileTree: Array<FileNode>;
  totalCost: number;
  totalTime: number;
  recentFileAccess?: FileAccess;
  isRollingBack: boolean;
};

/** One attempt. Which of the optional fields are present depends on `status`. */
export type CodonRecord = {
  codonId: CodonId;
  startTime: Time;
  status: CodonStatus;
  loopContext?: LoopContext;
  rigSetupCheckpoint?: Sha;
  sentinels?: SentinelsRecord;
  claudePid?: number;
  claudeLogPath?: string;
  previousSessionId?: string;
  claudeSessionId?: string;
  currentCost?: number;
  currentTokens?: Tokens;
  assistantMessageCount?: number;
  extensionCount?: number;
  endTime?: Time;
  exitCode?: number;
  finalCost?: number;
  finalTokens?: Tokens;
  resultMessageReceived?: boolean;
  completionCheckpoint?: Sha;
  budgetExceeded?: Exceeded;
  failedDuring?: CodonStatus;
  failureReason?: Failure;
  errorCheckpoint?: Sha;
  skippedDuring?: CodonStatus;
  skipCheckpoint?: Sha;
  partialCost?: number;
  partialTokens?: Tokens;
};

/** `loaded` becomes `executed` when the attempt ends. */
export type SentinelsRecord = {
  loaded?: Array<SentinelState>;
  executed?: Array<SentinelState>;
  totalCost: number;
};

export type FileNode = {
  name: string;
  path: string;
  isDirectory: boolean;
  lastModified?: Time;
  children: Array<FileNode>;
};

export type FileAccess = {
  path: string;
  timestamp: Time;
};

export type ListedCheckpoint = {
  codonId: CodonId;
  codonName: string;
  checkpointType: CheckpointType;
  sha: Sha;
  status: CodonStatus;
  timestamp: Time;
};

export type PlanStatus = {
  phase: Phase;
  /** Once the phase is `finished`. */
  outcome?: RunOutcome;
  /** Of every run of the execution, sentinels included. */
  usage: Consumption;
  items: Array<PlanRow>;
  commandId: string;
};

export type Phase = "working" | "awaiting-approval" | "retry-wait" | "rolling-back" | "stopping" | "idle" | "finished";

export type Consumption = {
  dollars: number;
  seconds: number;
  maxDollars?: number;
  maxSeconds?: number;
};

/** A codon or a loop. */
export type PlanRow = {
  id: string;
  name: string;
  state: CodonState;
  usage: Consumption;
  /** Of a loop that has begun, from 0. */
  iteration?: number;
  maxIterations?: number;
  /** Of a loop, in that iteration. */
  codons?: Array<PlanRow>;
};

export type CodonState = "pending" | "running" | "completed" | "stopped-by-budget" | "skipped" | "interrupted" | "failed" | "out-of-date" | "not-run" | "passed-over" | "ignored";

export type BudgetLimits = {
  maxDollars?: number;
  maxTimeSeconds?: number;
  maxOutputTokens?: number;
};

/** How a run or a loop divides its dollars among its children. */
export type Allocation = "shared" | "proportional" | "proportional-strict";

export type BudgetRow = {
  codonId: CodonId;
  loopContext?: LoopContext;
  status: BudgetStatus;
  budget: BudgetLimits;
  actual: BudgetActual;
};

export type BudgetStatus = "completed" | "failed" | "skipped" | "exceeded";

export type BudgetActual = {
  dollars: number;
  timeSeconds: number;
  outputTokens: number;
};

export type BudgetTotals = {
  budgetDollars?: number;
  actualDollars: number;
  actualTimeSeconds: number;
};

/** The front matter of a codon's first prompt file. */
export type PromptMetadata = {
  name?: string;
  description?: string;
  tags?: Array<string>;
  version?: string;
  author?: string;
};

export type ExitStatus = {
  type: "success";
} | {
  type: "error";
  code: number;
};

export type AssistantAction = "thinking" | "message" | "tool_use";

/** One model's part of a harness's closing totals. */
export type ModelUsage = {
  inputTokens: number;
  outputTokens: number;
  cacheReadInputTokens?: number;
  cacheCreationInputTokens?: number;
  costUSD: number;
};

export type FileAction = "created" | "modified" | "deleted";

export type FileSource = {
  kind: "codon-start";
} | {
  kind: "tool_use";
  toolUseId: string;
};

export type TerminationReason = "iteration_limit" | "context_exceeded" | "command_succeeded";

export type PathError = {
  path: string;
  error: string;
};

export type OutputStream = "stdout" | "stderr";

export type RigFailureType = "command_failed" | "timeout" | "other";

export type RigType = "command" | "commands";

export type Progress = "started" | "completed" | "partial" | "failed";

export type FailedCleanup = {
  directory: string;
  error: string;
};

/** With no tool, it asks whether the codon may start. */
export type Question = {
  requestId: string;
  codonId: CodonId;
  toolUseId?: string;
  toolName?: string;
  toolInput?: unknown;
  /** Why it is asked. */
  reason: string;
};

export type Resolution = "allowed" | "refused" | "nobody-there" | "timed-out" | "withdrawn";

export type Denial = {
  codonId: CodonId;
  toolUseId: string;
  toolName: string;
  by: Denier;
  reason: string;
};

export type Denier = "rule" | "person" | "auto-mode" | "nobody";

export type TriggerType = "event" | "sequence";

export type StrategyName = "immediate" | "debounce" | "count" | "timeWindow";

export type SentinelSource = "file" | "inline";

/** `input` includes cached tokens. */
export type SentinelTokens = {
  input: number;
  output: number;
};

export type SentinelErrorType = "llm-call-failed" | "template-render-failed" | "file-write-failed";

export type FatalErrorType = "configuration" | "resource";

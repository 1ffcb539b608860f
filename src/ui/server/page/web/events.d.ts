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
  "branch.events": {
    directory: string;
    events: Array<unknown>;
    commandId: string;
  };
  "branch.list": BranchList;
  "plan.status": PlanStatus;
  "execution.view": ExecutionView;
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
    /** Says more than `success`, which is true of a codon that had no budget to run on. */
    state: CodonState;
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
  "branch.started": {
    codonId: CodonId;
    branch: string;
    /** The branch's own execution directory, from this one. */
    directory: string;
  };
  "branch.ended": {
    codonId: CodonId;
    branch: string;
    state: BranchState;
    cost: number;
    /** An equal branch had succeeded before, so nothing ran. */
    reused: boolean;
    error?: string;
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
    /** If it is truncated, the file with all of it, relative to the execution directory. */
    log?: string;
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
    /** What printed it: `rig`, `command`, `checks` or `outputs`. */
    source: string;
    /** The file with every line, relative to the execution directory. */
    log: string;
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
    /** The directory of the branch whose agent it is for. */
    branch?: string;
    text: string;
    commandId: string;
  };
  "message.delivered": {
    messageId: string;
    codonId: CodonId;
    branch?: string;
  };
  "message.undelivered": {
    messageId: string;
    codonId: CodonId;
    branch?: string;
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

export type ErrorCode = "INVALID_JSON" | "INVALID_HANDSHAKE" | "HANDSHAKE_REQUIRED" | "INVALID_COMMAND" | "INSUFFICIENT_PERMISSIONS" | "ROLLBACK_IN_PROGRESS" | "SHUTTING_DOWN" | "UNKNOWN_CODON" | "CODON_RUNNING" | "NO_CODON_RUNNING" | "NO_MORE_CODONS" | "NOTHING_TO_REDO" | "STALE_COMMAND" | "REQUEST_NOT_FOUND" | "MESSAGE_REFUSED" | "RUN_NOT_FOUND" | "CHECKPOINT_NOT_FOUND" | "AMBIGUOUS_CHECKPOINT" | "ROLLBACK_FAILED" | "SENTINEL_LOAD_FAILURE";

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
  /** Set if the run completed in a clone of the data, and changed it. */
  branch?: Branch;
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

/** A branch in the user's repository that holds a run's work. */
export type Branch = {
  name: string;
  commit: string;
  /** The branch that the run started from. Absent if `HEAD` was detached. */
  base?: string;
};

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
  rolledBack: boolean;
};

/** The answer to a [`BranchQuery`]. */
export type BranchList = {
  codonId: CodonId;
  /** Every step that has branches, oldest first. */
  steps: Array<CodonId>;
  from: number;
  matching: number;
  branches: BranchesView;
  commandId: string;
};

/** How far a step's branches have come. The counts leave out those that resolve conflicts. */
export type BranchesView = {
  count: number;
  completed: number;
  /** Of those that completed. */
  reused: number;
  failed: number;
  running: number;
  /** An estimate from the branches that have ended, while others run. */
  secondsLeft?: number;
  /** Holds each branch's execution under its name. It is relative to this execution's directory. */
  folder: string;
  /** Some of those that have started: first the failed ones, and the completed ones last. */
  listed: Array<BranchView>;
};

export type BranchView = {
  name: string;
  state: BranchState;
  cost: number;
  /** Nothing ran, so it has no execution of its own. */
  reused: boolean;
  error?: string;
};

export type BranchState = "running" | "completed" | "failed" | "interrupted";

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

export type CodonState = "pending" | "running" | "completed" | "stopped-by-budget" | "skipped" | "interrupted" | "failed" | "out-of-date" | "undelivered" | "not-run" | "passed-over" | "ignored";

/** Without `timeline` and `live`, this is the document of `--status --json`. */
export type ExecutionView = {
  execution: string;
  /** The hank's `meta.name`. */
  name?: string;
  state: ExecutionState;
  exitCode?: number;
  reason?: string;
  /** By a client. */
  skipped?: Array<CodonId>;
  /** They failed under `onFailure: "ignore"`. */
  ignored?: Array<CodonId>;
  /** Their results are older than an edit, and `--keep-completed` accepted them. */
  kept?: Array<CodonId>;
  /** Resumes the execution, or watches it while it runs. */
  command?: string;
  /** What the user must do besides running `command`. */
  advice?: string;
  /** What a completed run made in the user's repository. */
  branch?: Branch;
  /** What could not be read. */
  note?: string;
  process?: Process;
  hank?: string;
  data?: string;
  params?: Params;
  lastActive: Time;
  /** The ledger's figure: every run, with what was rolled back. */
  cost: number;
  /** The part of `cost` that sentinels and other side calls spent. */
  sideCost: number;
  tokens: Tokens;
  seconds: number;
  /** The newest run's ceilings. */
  maxDollars?: number;
  maxSeconds?: number;
  outputs?: OutputDirectory;
  /** What an agent said last. */
  lastMessage?: string;
  /** Of a comparison. */
  models?: Array<ModelResult>;
  completedCodons: number;
  /** A loop counts with the iterations that it has reached. */
  knownCodons: number;
  /** Those that have started, in that order, then those to come. Left out of lists. */
  codons?: Array<CodonView>;
  timeline?: Timeline;
  /** Only from the process that runs the execution, and absent from the last view that it sends. */
  live?: Live;
};

export type ExecutionState = "new" | "running" | "unreadable" | "crashed" | RunState;

/** The process that is running an execution. */
export type Process = {
  pid: number;
  port?: number;
  startTime?: Time;
};

export type Params = Record<string, unknown>;

export type OutputDirectory = {
  directory: string;
  count: number;
  /** The first few, as paths in the output directory. */
  names: Array<string>;
};

/** One model's trials, of those that have run to their end. */
export type ModelResult = {
  model: string;
  trials: number;
  /** Those that completed, so that every check held. */
  passed: number;
  /** The 95% Wilson interval of the share that passes. */
  interval: Interval;
  /** These three are sums over the trials. */
  repairs: number;
  cost: number;
  seconds: number;
  costPerPass?: number;
  /** Each trial's directory. */
  executions: Array<string>;
};

export type Interval = {
  low: number;
  high: number;
};

/** A codon as its newest attempt left it. */
export type CodonView = {
  id: CodonId;
  name: string;
  state: CodonState;
  /** Of all its attempts. */
  cost: number;
  seconds: number;
  failure?: string;
  /** Why it did not need to run. */
  passedOver?: string;
  /** The one that replied last. Absent for a step with no agent. */
  model?: string;
  /** True if its agent ran on a login, such as a plan. Its cost is then a list price, and no bill. */
  onLogin?: boolean;
  checks?: CheckResults;
  outputs?: FileList;
  branches?: BranchesView;
  /** Its agent's last message, or the last line that its command printed. */
  lastMessage?: string;
};

/** The last round of a codon's checks. */
export type CheckResults = {
  passed: boolean;
  /** How many repairs came before it. */
  repairs: number;
  failures: Array<string>;
};

export type FileList = {
  count: number;
  /** The first few, as paths in the output directory. */
  names: Array<string>;
};

/** How the execution came to where it stands. */
export type Timeline = {
  /** Oldest first, with those that were rolled back. */
  attempts: Array<AttemptView>;
  /** Running totals, thinned out as the execution grows. */
  spending: Array<SpendPoint>;
};

export type AttemptView = {
  runId: string;
  /** Its place among the attempts of its run, from 0. */
  index: number;
  codonId: CodonId;
  name: string;
  state: CodonState;
  rolledBack: boolean;
  started: Time;
  seconds: number;
  cost: number;
  tokens: number;
  failure?: string;
  /** All that its codon has changed, with its rig and the tries before this one. */
  changes?: Changes;
  /** Oldest first. */
  checkpoints: Array<CheckpointView>;
};

/** The commits between which some work lies. */
export type Changes = {
  /** Absent if nothing was tracked before. */
  from?: Sha;
  to: Sha;
};

/** `to` is the checkpoint itself. */
export type CheckpointView = {
  type: CheckpointType;
  /** Absent if nothing was tracked before. */
  from?: Sha;
  to: Sha;
};

export type SpendPoint = {
  /** By the execution's clock, which stands still between runs. */
  seconds: number;
  cost: number;
  tokens: number;
};

/** What only the running engine knows. */
export type Live = {
  phase: Phase;
  /** What is left of the wait for a retry, or for a provider's limit to reset. */
  waitSeconds?: number;
  targets: Targets;
  /** As in `plan.status`. */
  items: Array<PlanRow>;
};

/** The codon that each command would act on now. Absent where it would be refused. */
export type Targets = {
  next?: CodonId;
  redo?: CodonId;
  skip?: CodonId;
  stop?: CodonId;
  say?: CodonId;
};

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

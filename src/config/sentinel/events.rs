//! The event types that a trigger can name, and the fields that its conditions can test.

/// Each type with the paths of its `data`. Anything may follow a path that ends in `.*`.
const PAYLOADS: &[(&str, &str)] = &[
    ("archive.completed", "codonId archivedPaths.*"),
    ("archive.partial", "codonId archivedPaths.* failedPaths.*"),
    ("assistant.action", "codonId action content toolName toolInput.* toolUseId"),
    (
        "budget.summary",
        "ceiling.maxDollars ceiling.maxTimeSeconds allocation rows.* totals.budgetDollars \
         totals.actualDollars totals.actualTimeSeconds",
    ),
    ("checkpoint.list", "runId currentBranch checkpoints.* commandId"),
    (
        "codon.completed",
        "codonId success cost duration exitStatus.type exitStatus.code exitStatus.signal \
         failureReason.type failureReason.retriable failureReason.message \
         failureReason.sentinelRefs.* failureReason.retryAfterMs failureIgnored \
         budgetExceeded.currency budgetExceeded.limit budgetExceeded.used",
    ),
    (
        "codon.extended",
        "codonId codonName extensionNumber exhaustWithPrompt cumulativeTokens.inputTokens \
         cumulativeTokens.outputTokens cumulativeTokens.cacheCreationTokens \
         cumulativeTokens.cacheReadTokens cumulativeCost",
    ),
    (
        "codon.started",
        "codonId codonName codonDescription sessionId previousSessionId startTime \
         promptMetadata.name promptMetadata.description promptMetadata.tags.* \
         promptMetadata.version promptMetadata.author",
    ),
    ("codon.verified", "codonId passed failures.* repairs"),
    ("codon.waiting", "codonId until reason"),
    ("error", "message fatal severity codon context code commandId"),
    ("file.updated", "path filename action sha256 bytes source.kind source.toolUseId content"),
    ("filetree.updated", "tree.*"),
    ("history.batch", "events.* hasMore"),
    ("incomplete.codon", "codonId codonName message"),
    ("info", "message details.*"),
    (
        "loop.iteration.completed",
        "loopId iteration durationMs costUsd tokensUsed isFinal terminationReason",
    ),
    ("model.switched", "codonId from to reason conversationKept"),
    ("permission.denied", "codonId toolUseId toolName by reason"),
    ("permission.requested", "requestId codonId toolUseId toolName toolInput.* reason"),
    ("permission.resolved", "requestId codonId outcome"),
    ("plan.status", "phase usage.* items.* commandId"),
    ("pong", "message timestamp clientId commandId"),
    ("rig.output", "codonId stream line commandIndex"),
    ("rig.setup.completed", "codonId rigType commandCount durationMs createdCheckpoint"),
    ("rig.setup.failed", "codonId failureType exitCode commandIndex ignored"),
    ("rollback.archiveRestore", "codonId restoredPaths.* failedPaths.* status"),
    ("rollback.codonCheckpoint", "codonId codonName checkpoint checkpointType message"),
    ("rollback.completed", "fromRun toRun checkpoint codonId codonName checkpointType autoRestart"),
    ("rollback.progress", "currentStep totalSteps message"),
    (
        "rollback.rigCleanup",
        "codonId codonName directories.* status successfulCleanups.* failedCleanups.* error",
    ),
    ("rollback.started", "fromRun fromCodon toCodon toCheckpoint checkpointType codonsToProcess.*"),
    ("sentinel.error", "sentinelId codonId errorType message retriable consecutiveFailureCount"),
    (
        "sentinel.loaded",
        "sentinelId codonId model triggerType executionStrategy conversational source sourcePath",
    ),
    (
        "sentinel.output",
        "sentinelId codonId triggerNumber outputType content.* cost tokens.input tokens.output \
         eventCount",
    ),
    ("sentinel.triggered", "sentinelId codonId triggerNumber strategy eventCount queueSize"),
    ("sentinel.unloaded", "sentinelId codonId reason errorType finalCost llmCallCount"),
    ("server.idle", "reason message"),
    (
        "server.ready",
        "serverVersion executionPath agentRootPath dataPath port proxyPort outputDirectory",
    ),
    (
        "state.snapshot",
        "currentCodon.* completedCodons.* fileTree.* totalCost totalTime recentFileAccess.path \
         recentFileAccess.timestamp isRollingBack",
    ),
    (
        "state.transition",
        "transitionType runId codonId transition.type transition.data.* \
         resultingState.currentRunId resultingState.runCount resultingState.totalCost \
         resultingState.currentRunCost",
    ),
    (
        "token.usage",
        "codonId inputTokens outputTokens cacheCreationTokens cacheReadTokens totalCost modelId \
         modelUsage.* isTotal",
    ),
    (
        "tool.result",
        "codonId toolUseId toolName result truncated originalLength executionTimeMs isError",
    ),
];

pub fn is_known(event_type: &str) -> bool {
    event_type == "*" || PAYLOADS.iter().any(|(name, _)| *name == event_type)
}

pub fn nearest(event_type: &str) -> &'static str {
    let names = PAYLOADS.iter().map(|(name, _)| *name);
    names.min_by_key(|name| strsim::levenshtein(name, event_type)).unwrap_or("*")
}

pub fn paths(event_type: &str) -> impl Iterator<Item = &'static str> {
    let payload = PAYLOADS.iter().find(|(name, _)| *name == event_type);
    payload.into_iter().flat_map(|(_, paths)| paths.split(' '))
}

pub fn has_path(event_type: &str, path: &str) -> bool {
    let path = path.strip_suffix(".length").unwrap_or(path);
    event_type == "*"
        || paths(event_type).any(|known| {
            let mut known_keys = known.split('.');
            let mut open = false;
            path.split('.').all(|key| {
                let known_key = known_keys.next();
                open |= known_key == Some("*");
                open || known_key == Some(key)
            })
        })
}

// How each event reads in the feed. An event with no reading here is left out.

import { count, dollars, duration, moment, shortSha } from "./format.js";

/** @import { Event as RunEvent, Payloads } from "./events.js" */

/**
 * @typedef {object} Reading
 * @property {"agent" | "thought" | "tool" | "output" | "step" | "good" | "warn" | "bad" | "quiet" | "sentinel"} tone
 * @property {string} label
 * @property {string} text
 * @property {string} [detail] Shown instead of `text` when the entry is opened.
 * @property {boolean} [fromSentinel]
 */

/** The inputs that best say what a tool call does, best first. */
const TELLING_INPUTS = ["command", "pattern", "file_path", "path", "url", "query", "description"];

/** @param {unknown} value */
const show = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/**
 * @param {Reading["tone"]} tone
 * @param {string} label
 * @param {string} text
 * @returns {Reading}
 */
const line = (tone, label, text) => ({ tone, label, text });

/** @type {{[Type in keyof Payloads]?: (data: Payloads[Type]) => Reading | undefined}} */
const READINGS = {
  "assistant.action": ({ action, content, toolName = "Tool", toolInput: input }) => {
    if (action === "message") return line("agent", "Agent", content);
    if (action === "thinking") return line("thought", "Thinking", content);
    const toolInput = /** @type {Record<string, unknown>} */ (input ?? {});
    const telling = TELLING_INPUTS.map((key) => toolInput[key]).find(Boolean);
    const detail = Object.entries(toolInput).map(([key, value]) => `${key}:\n${show(value)}`);
    return { ...line("tool", toolName, show(telling ?? toolInput)), detail: detail.join("\n\n") };
  },
  "tool.result": ({ result, isError, truncated, originalLength }) => {
    const rest = truncated ? `\n\n(The agent got all ${count(originalLength, "character")}.)` : "";
    return line(isError ? "bad" : "output", isError ? "Failed" : "", (result || "(no output)") + rest);
  },
  "file.updated": ({ path, action, source }) =>
    source?.kind === "codon-start" ? undefined : line("quiet", "File", `${path} ${action}`),
  "permission.resolved": ({ outcome }) => line("quiet", "Question", outcome.replace("-", " ")),
  "permission.denied": ({ toolName, reason }) => line("warn", "Refused", `${toolName}: ${reason}`),
  "rig.output": (data) => line("output", "Rig", data.line),

  "codon.started": ({ codonName, codonDescription }) =>
    line("step", "Started", codonDescription ? `${codonName}: ${codonDescription}` : codonName),
  "codon.completed": ({ codonId, success, cost, duration: taken, failureReason }) => {
    if (success) return line("good", "Completed", `${codonId} in ${duration(taken)}, for ${dollars(cost)}`);
    if (!failureReason) return line("warn", "Skipped", codonId);
    return line("bad", "Failed", `${codonId}: ${failureReason.message ?? "no reason was given"}`);
  },
  "codon.extended": (data) => line("step", `Extension ${data.extensionNumber}`, data.exhaustWithPrompt),
  "codon.verified": ({ passed, failures, repairs }) => {
    const after = repairs > 0 ? ` after ${count(repairs, "repair")}` : "";
    if (passed) return line("good", "Checks", `All passed${after}`);
    return line("bad", "Checks", `${failures.length} failed${after}:\n${failures.join("\n\n")}`);
  },
  "codon.waiting": ({ until, reason }) => line("warn", "Waiting", `Until ${moment(Date.parse(until))}: ${reason}`),
  "model.switched": ({ from, to, reason, conversationKept }) =>
    line("warn", "Model", `${from} → ${to}${conversationKept ? "" : ", in a new conversation"}: ${reason}`),
  "loop.iteration.completed": ({ loopId, iteration, durationMs, costUsd }) =>
    line("step", "Loop", `${loopId} #${iteration} took ${duration(durationMs)} and ${dollars(costUsd)}`),
  "archive.completed": (data) => line("quiet", "Archived", data.archivedPaths.join(", ")),
  "archive.partial": (data) =>
    line("warn", "Not archived", data.failedPaths.map(({ path, error }) => `${path}: ${error}`).join("\n")),
  "rollback.completed": ({ codonId, checkpointType, checkpoint }) =>
    line("warn", "Rolled back", `To ${codonId} (${checkpointType}, ${shortSha(checkpoint)})`),
  "state.transition": ({ transition }) =>
    transition.type === "CheckpointCreated"
      ? line("quiet", "Checkpoint", `${shortSha(transition.data.sha)} (${transition.data.checkpointType})`)
      : undefined,

  "sentinel.output": (data) => ({ ...line("sentinel", data.sentinelId, show(data.content)), fromSentinel: true }),
  "sentinel.error": (data) => ({ ...line("bad", data.sentinelId, data.message), fromSentinel: true }),
  // `codon.started` follows at once, and says it better.
  info: ({ message }) => (message.startsWith("Started codon ") ? undefined : line("quiet", "Info", message)),
  error: ({ message, severity }) =>
    severity === "warning" ? line("warn", "Warning", message) : line("bad", "Error", message),
};

/** @param {RunEvent} event */
export function read({ type, data }) {
  if (!Object.hasOwn(READINGS, type)) return undefined;
  return /** @type {(data: RunEvent["data"]) => Reading | undefined} */ (READINGS[type])(data);
}

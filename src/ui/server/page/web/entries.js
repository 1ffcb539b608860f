// How each event reads in the feed. An event with no reading here is left out.

import { capitalized, count, dollars, duration, lastPart, moment, shortSha } from "./format.js";
import { codonState } from "./states.js";

/** @import { Event as RunEvent, Payloads } from "./events.js" */

/**
 * @typedef {object} Reading
 * @property {"agent" | "thought" | "tool" | "output" | "step" | "good" | "warn" | "bad" | "quiet" | "sentinel"} tone
 * @property {string} label
 * @property {string} text
 * @property {string} [detail] Shown instead of `text` when the entry is opened.
 * @property {Whole} [whole] Where all of it is, if it is a part of an output.
 * @property {boolean} [fromSentinel]
 */

/** @typedef {{log: string, call?: string}} Whole A log, and in an agent's log the tool call. */

/** The inputs that best say what a tool call does, best first. */
const TELLING_INPUTS = ["command", "pattern", "file_path", "path", "url", "query", "description"];

/**
 * Some messages end by telling a program which command to send. A person has buttons instead.
 * @param {string} message
 */
export const forAPerson = (message) => message.replace(/ (Send|Use) '?(server|codon)\.\w+'? [a-z ]+\.$/, "");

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
  "tool.result": ({ result, isError, truncated, originalLength, toolUseId: call, log }) => {
    const rest = truncated ? `\n\n(The agent got all ${count(originalLength, "character")}.)` : "";
    const reading = line(isError ? "bad" : "output", isError ? "Failed" : "", (result || "(no output)") + rest);
    return log ? { ...reading, whole: { log, call } } : reading;
  },
  "file.updated": ({ path, action, source }) =>
    source?.kind === "codon-start" ? undefined : line("quiet", "File", `${path} ${action}`),
  "message.saved": ({ text, branch }) => line("step", "You", branch ? `To ${lastPart(branch)}: ${text}` : text),
  "message.delivered": () => line("good", "Message", "The agent has it."),
  "message.undelivered": ({ codonId, branch }) => line("warn", "Message", `${branch ? lastPart(branch) : codonId} ended without it.`),
  "permission.resolved": ({ outcome }) => line("quiet", "Question", outcome.replace("-", " ")),
  "permission.denied": ({ toolName, reason }) => line("warn", "Refused", `${toolName}: ${reason}`),
  "rig.output": ({ source = "rig", line: text, log }) => ({ ...line("output", capitalized(source), text), ...(log && { whole: { log } }) }),

  "codon.started": ({ codonName, codonDescription }) =>
    line("step", "Started", codonDescription ? `${codonName}: ${codonDescription}` : codonName),
  "codon.completed": ({ codonId, state, cost, duration: taken, failureReason }) => {
    const cause = failureReason ? `: ${failureReason.message}` : "";
    // Older journals have no `state`.
    if (!state) return line("step", "Ended", codonId + cause);
    const { mark, words, hasWorked } = codonState(state);
    const took = hasWorked ? ` after ${duration(taken)}, for ${dollars(cost)}` : "";
    const tone = mark === "completed" ? "good" : mark === "failed" ? "bad" : "warn";
    return line(tone, "Ended", `${codonId} ${words.toLowerCase()}${took}${cause}`);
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
  "branch.ended": ({ branch, state, cost, error }) =>
    line(state === "failed" ? "bad" : "quiet", "Branch", `${branch} ${state}, for ${dollars(cost)}${error ? `: ${error}` : ""}`),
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
  info: ({ message }) => (message.startsWith("Started codon ") ? undefined : line("quiet", "Info", forAPerson(message))),
  error: ({ message, severity }) =>
    severity === "warning" ? line("warn", "Warning", message) : line("bad", "Error", message),
};

/** @param {RunEvent} event */
export function read({ type, data }) {
  if (!Object.hasOwn(READINGS, type)) return undefined;
  return /** @type {(data: RunEvent["data"]) => Reading | undefined} */ (READINGS[type])(data);
}

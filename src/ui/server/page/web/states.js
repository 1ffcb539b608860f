// How states are shown. The words are those of `--status`, which a test in ../tests.rs checks.

import { capitalized } from "./format.js";

/** @import { CodonState, ExecutionState } from "./events.js" */

/** @typedef {"upcoming" | "running" | "completed" | "passed" | "halted" | "failed"} Mark */

/** @type {Record<CodonState, [Mark, words: string]>} */
const CODON_STATES = {
  pending: ["upcoming", "not started"],
  "out-of-date": ["upcoming", "out of date"],
  running: ["running", "running"],
  completed: ["completed", "completed"],
  undelivered: ["failed", "outputs not delivered"],
  "stopped-by-budget": ["halted", "cut short by its budget"],
  "not-run": ["halted", "not run (no budget left)"],
  skipped: ["halted", "skipped"],
  "passed-over": ["passed", "passed over"],
  interrupted: ["halted", "interrupted"],
  failed: ["failed", "failed"],
  ignored: ["halted", "failed (ignored)"],
};

/** @type {Record<ExecutionState, string>} */
const EXECUTION_TONES = {
  new: "quiet",
  running: "active",
  completed: "good",
  incomplete: "warn",
  paused: "warn",
  stopped: "warn",
  interrupted: "warn",
  failed: "bad",
  crashed: "bad",
  unreadable: "bad",
};

/** @param {CodonState} state */
export function codonState(state) {
  const [mark, words] = CODON_STATES[state];
  const hasWorked = mark !== "upcoming" && mark !== "passed" && state !== "not-run";
  return { mark, words: capitalized(words), hasWorked };
}

/**
 * @param {ExecutionState} state
 * @returns {[tone: string, text: string]}
 */
export const executionState = (state) => [EXECUTION_TONES[state], capitalized(state)];

// Steering the run. Whatever loses work asks first.

import { ask, notify } from "./dialog.js";
import { button, html } from "./dom.js";
import { nameOf } from "./execution.js";
import { clock, shortSha } from "./format.js";

/** @import { Attempt } from "./execution.js" */
/** @import { App, Part } from "./main.js" */
/** @import { Session } from "./session.js" */
/** @import { Checkpoint } from "./wire.js" */

/** @type {Record<string, string | undefined>} */
const MOMENTS = { "rig-setup": "after its rig", completed: "completed", error: "failed", skipped: "skipped" };

/**
 * @param {Attempt} attempt
 * @param {Checkpoint} checkpoint
 */
export function checkpointLabel({ codonId, lineage, started, ended }, { type, sha }) {
  const time = clock(type === "rig-setup" ? started : (ended ?? started));
  const undone = lineage?.rolledBack ? " · rolled back" : "";
  return `${codonId} ${MOMENTS[type] ?? type} · ${time} · ${shortSha(sha)}${undone}`;
}

/**
 * Newest first.
 * @param {Attempt[]} attempts
 */
export function checkpointsOf(attempts) {
  const of = (/** @type {Attempt} */ attempt) =>
    (attempt.lineage?.checkpoints ?? []).map((checkpoint) => ({ attempt, checkpoint }));
  return attempts.flatMap(of).reverse();
}

/**
 * @param {Session} session
 * @param {string} [sha] The checkpoint to offer first.
 */
export async function rollBack(session, sha) {
  const options = checkpointsOf(session.execution.attempts).map(({ attempt, checkpoint }) =>
    html("option", { value: checkpoint.sha }, checkpointLabel(attempt, checkpoint)),
  );
  const target = html("select", {}, ...options);
  if (sha) target.value = sha;
  const restart = html("input", { type: "checkbox" });
  const agreed = await ask({
    title: "Roll back?",
    text: "A running codon is stopped, and checkpointed files return to what they were. The workspace is saved to a recovery snapshot first. What was spent stays spent.",
    fields: [html("label", {}, "Checkpoint", target), html("label", { class: "check" }, restart, "Run on from there")],
    confirm: "Roll back",
    danger: true,
  });
  if (!agreed) return;
  // The server holds the rollback until the stopped codon has ended.
  if (session.execution.running) session.send("codon.forceStop", { reason: "rollback" });
  session.send("rollback.toCheckpoint", { checkpointSha: target.value, autoRestart: restart.checked });
}

/**
 * @param {Session} session
 * @param {"Skip" | "Stop"} verb
 * @param {string} text
 * @param {string} command
 */
async function endCodon(session, verb, text, command) {
  const attempt = session.execution.running;
  if (!attempt || !(await ask({ title: `${verb} “${nameOf(attempt)}”?`, text, confirm: verb, danger: true }))) return;
  // The command names no codon, so it would hit whichever runs by now.
  if (session.execution.running?.key === attempt.key) session.send(command);
  else notify(`“${nameOf(attempt)}” ended while you decided, so nothing was sent.`);
}

/** @param {Session} session */
async function runAgain(session) {
  const attempt = session.execution.line.at(-1);
  const text = "It starts anew on the files as it first found them, and is paid for again.";
  if (attempt && (await ask({ title: `Run “${nameOf(attempt)}” again?`, text, confirm: "Run again" }))) session.send("codon.redo");
}

/** @param {Session} session */
async function endRun(session) {
  const text = "The agent is stopped, its spend and files are saved, and Hankweave exits. The same command resumes the run.";
  if (await ask({ title: "End the run?", text, confirm: "End run", danger: true })) session.send("server.shutdown");
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function controls(app) {
  const { session } = app;
  const next = button("Next", () => session.send("codon.next"), "primary");
  const again = button("Again", () => runAgain(session));
  const skip = button("Skip", () =>
    endCodon(session, "Skip", "Its agent is stopped and its files are checkpointed. The run goes on without it.", "codon.skip"),
  );
  const stop = button("Stop", () =>
    endCodon(session, "Stop", "Its agent is stopped and it counts as failed. The run waits for a command.", "codon.forceStop"),
  );
  const back = button("Roll back…", () => rollBack(session, app.selected?.lineage?.checkpoints.at(-1)?.sha));
  const end = button("End run", () => endRun(session));
  const element = html("div", { class: "controls", role: "group", "aria-label": "Steer the run" }, next, again, skip, stop, back, end);

  function render() {
    const { execution } = session;
    const isFree = session.isLive && !execution.isRollingBack;
    element.hidden = Boolean(execution.overview?.readOnly);
    next.disabled = !isFree || Boolean(execution.running) || session.phase !== "idle";
    again.disabled = next.disabled || execution.line.length === 0;
    skip.disabled = stop.disabled = !isFree || !execution.running;
    back.disabled = !isFree || !execution.attempts.some((attempt) => attempt.lineage?.checkpoints.length);
    end.disabled = !session.isLive;
  }
  return { element, render };
}

// Steering the run. Whatever loses work asks first, and each command names the codon that it means.

import { ask } from "./dialog.js";
import { button, html } from "./dom.js";
import { clock, shortSha } from "./format.js";
import { say } from "./saying.js";

/** @import { AttemptView, CheckpointType, Targets } from "./events.js" */
/** @import { App, Part } from "./main.js" */
/** @import { Session } from "./session.js" */

/** @type {Record<CheckpointType, string>} */
const MOMENTS = { "rig-setup": "after its rig", completed: "at its end", error: "as it failed", skipped: "as it was skipped" };

/**
 * @typedef {object} Control
 * @property {string} label
 * @property {keyof Targets} target
 * @property {string} command
 * @property {(name: string) => import("./dialog.js").Question} [question]
 */

/** @type {Control[]} */
const CONTROLS = [
  { label: "Next", target: "next", command: "codon.next" },
  {
    label: "Again",
    target: "redo",
    command: "codon.redo",
    question: (name) => ({
      title: `Run “${name}” again?`,
      text: "It starts anew on the files as it first found them, and is paid for again.",
      confirm: "Run again",
    }),
  },
  {
    label: "Skip",
    target: "skip",
    command: "codon.skip",
    question: (name) => ({
      title: `Skip “${name}”?`,
      text: "Its agent is stopped and its files are checkpointed. The run goes on without it.",
      confirm: "Skip",
      danger: true,
    }),
  },
  {
    label: "Stop",
    target: "stop",
    command: "codon.forceStop",
    question: (name) => ({
      title: `Stop “${name}”?`,
      text: "Its agent is stopped and it counts as failed. The run waits for a command.",
      confirm: "Stop",
      danger: true,
    }),
  },
];

/**
 * Newest first.
 * @param {AttemptView[]} attempts
 */
export function checkpointsOf(attempts) {
  const of = (/** @type {AttemptView} */ { codonId, rolledBack, started, seconds, checkpoints }) =>
    checkpoints.map((checkpoint) => {
      const { type, to } = checkpoint;
      const time = clock(Date.parse(started) + (type === "rig-setup" ? 0 : seconds * 1000));
      const label = `${codonId} ${MOMENTS[type]} · ${time} · ${shortSha(to)}${rolledBack ? " · rolled back" : ""}`;
      return { checkpoint, label, rolledBack };
    });
  return attempts.flatMap(of).reverse();
}

/**
 * The run is idle, or at a codon that can be stopped to make it so.
 * @param {Session} session
 */
export function canRollBack({ live, attempts }) {
  const isStoppable = live?.phase === "idle" || Boolean(live?.targets.skip);
  return isStoppable && attempts.some((attempt) => attempt.checkpoints.length > 0);
}

/**
 * @param {Session} session
 * @param {string} [sha] The checkpoint to offer first, if not the newest that no rollback undid.
 */
export async function rollBack(session, sha) {
  const listed = checkpointsOf(session.attempts);
  const target = html("select", {}, ...listed.map(({ checkpoint, label }) => html("option", { value: checkpoint.to }, label)));
  target.value = sha ?? (listed.find(({ rolledBack }) => !rolledBack) ?? listed[0]).checkpoint.to;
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
  if (session.live?.targets.stop) session.send("codon.forceStop", { reason: "rollback" });
  session.send("rollback.toCheckpoint", { checkpointSha: target.value, autoRestart: restart.checked });
}

/**
 * @param {Session} session
 * @param {Control} control
 */
async function steer(session, { target, command, question }) {
  const ifCodon = session.live?.targets[target];
  if (!ifCodon) return;
  if (!question || (await ask(question(session.codon(ifCodon)?.name ?? ifCodon)))) session.send(command, { ifCodon });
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
  const buttons = CONTROLS.map((control) => button(control.label, () => steer(session, control), control.question ? "" : "primary"));
  const message = button("Message…", () => say(session));
  const back = button("Roll back…", () => rollBack(session, app.selected?.checkpoints.at(-1)?.to));
  const end = button("End run", () => endRun(session));
  const element = html("div", { class: "controls", role: "group", "aria-label": "Steer the run" }, message, ...buttons, back, end);

  function render() {
    const { live, view } = session;
    element.hidden = session.isReadOnly || view?.state !== "running";
    CONTROLS.forEach(({ target }, index) => (buttons[index].disabled = !live?.targets[target]));
    message.disabled = !live?.targets.say;
    back.disabled = !canRollBack(session);
    // While it is stopping, a second request would force the exit.
    end.disabled = !live || live.phase === "stopping";
  }
  element.hidden = true;
  return { element, render };
}

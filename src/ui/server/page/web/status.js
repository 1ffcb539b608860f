// Where the run stands: the pill beside the title, and the banner for a connection that is over.

import { button, html, setText, span } from "./dom.js";
import { nameOf } from "./execution.js";
import { clock } from "./format.js";

/** @import { App, Part } from "./main.js" */
/** @import { Session } from "./session.js" */

/** @type {Record<string, [tone: string, text: string] | undefined>} */
const ENDINGS = {
  completed: ["good", "Completed"],
  incomplete: ["warn", "Incomplete"],
  paused: ["warn", "Paused"],
  stopped: ["warn", "Stopped"],
  interrupted: ["warn", "Interrupted"],
  failed: ["bad", "Failed"],
  crashed: ["bad", "Crashed"],
};

/** @type {Record<Session["phase"], [tone: string, text: string]>} */
const PHASES = {
  working: ["active", "Working"],
  idle: ["quiet", "Idle"],
  "awaiting-approval": ["warn", "Waiting for approval"],
  "retry-wait": ["warn", "Waiting to retry"],
  "rolling-back": ["active", "Rolling back"],
  stopping: ["warn", "Stopping"],
  finished: ["quiet", "Ended"],
};

/**
 * @param {Session} session
 * @returns {[tone: string, text: string]}
 */
function standing(session) {
  const { execution, state, loaded } = session;
  if (state === "locked") return ["warn", "Token needed"];
  if (state === "loading") return ["quiet", `Loading ${Math.floor((100 * loaded.events) / (loaded.of || 1))}%`];
  if (state === "connecting") return ["quiet", "Connecting"];
  if (state === "lost") return ["bad", "Disconnected"];
  const { running, runStatus } = execution;
  const ending = ENDINGS[session.ending?.state ?? ""];
  if (ending) return ending;
  // The server has not given its verdict yet, or left before it could.
  if (runStatus !== "running" && runStatus !== "none") return PHASES.finished;
  if (!session.isLive) return ["warn", "Unfinished"];
  if (!running) return PHASES[session.phase];
  if (session.questions.size > 0) return ["warn", "Waiting for an answer"];
  if (running.waitsUntil && running.waitsUntil > session.now) return ["warn", `Waiting until ${clock(running.waitsUntil)}`];
  return ["active", `Running ${nameOf(running)}`];
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function heading({ session }) {
  const title = html("h1");
  const pill = html("span", { role: "status" });
  const readOnly = span("tag", "Read-only");
  const logo = html("img", { src: "page/icon.svg", alt: "", width: 26, height: 26 });
  function render() {
    const { overview } = session.execution;
    const [tone, text] = standing(session);
    setText(title, overview?.title ?? "Hankweave");
    setText(pill, text);
    pill.className = `pill ${tone}`;
    readOnly.hidden = !overview?.readOnly;
    const tabTitle = `${text} · ${title.textContent}`;
    if (document.title !== tabTitle) document.title = tabTitle;
  }
  return { element: html("div", { class: "heading" }, logo, title, pill, readOnly), render };
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function banner({ session }) {
  const [text, command] = [span(""), html("code")];
  const again = button("Connect", () => session.connect());
  const element = html("div", { class: "banner", role: "status" }, html("p", {}, text, " ", command), again);
  function render() {
    const { state, problem, execution } = session;
    const view = execution.overview?.viewCommand ?? "";
    /** @type {Partial<Record<Session["state"], string>>} */
    const texts = {
      ended: "The run has ended, and the server has closed the connection. To look at it again:",
      lost: problem || `The server does not answer, so this may be out of date.${view && " If it has stopped:"}`,
      locked: "This server shows nothing without its token.",
    };
    // It stays up through each new try, or the page would jump.
    if (state === "connecting") return;
    element.hidden = !texts[state];
    setText(text, texts[state] ?? "");
    setText(command, state === "locked" || problem ? "" : view);
    again.hidden = state === "ended";
  }
  element.hidden = true;
  return { element, render };
}

// Where the run stands: the pill beside the title, and the banner for a connection that is over.

import { button, html, setText, span } from "./dom.js";
import { duration, lastPart, parameters } from "./format.js";
import { linkTo, opened } from "./requests.js";
import { executionState } from "./states.js";

/** @import { Phase } from "./events.js" */
/** @import { App, Part } from "./main.js" */
/** @import { Session } from "./session.js" */

/** @type {Record<Exclude<Phase, "working">, [tone: string, text: string]>} */
const PHASES = {
  idle: ["quiet", "Idle"],
  "awaiting-approval": ["warn", "Waiting for approval"],
  "retry-wait": ["warn", "Waiting to retry"],
  "rolling-back": ["active", "Rolling back"],
  stopping: ["warn", "Stopping"],
  finished: ["active", "Finishing"],
};

/**
 * @param {Session} session
 * @returns {[tone: string, text: string]}
 */
function standing({ state, loaded, view, live, questions, attempts }) {
  if (state === "locked") return ["warn", "Token needed"];
  if (state === "loading") return ["quiet", `Loading ${Math.floor(100 * Math.min(1, loaded))}%`];
  if (view && view.state !== "running") return executionState(view.state);
  if (state === "lost") return ["bad", "Disconnected"];
  if (!view) return ["quiet", "Connecting"];
  const left = live?.waitSeconds === undefined ? "" : `, ${duration(Math.ceil(live.waitSeconds) * 1000)} left`;
  if (live && live.phase !== "working") return [PHASES[live.phase][0], PHASES[live.phase][1] + left];
  if (left) return ["warn", `Waiting for the provider${left}`];
  if (questions.size > 0) return ["warn", "Waiting for an answer"];
  const running = attempts.findLast((attempt) => attempt.state === "running");
  return ["active", running ? `Running ${running.name}` : "Running"];
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function heading({ session }) {
  const [title, params, pill] = [html("h1"), span("params"), html("span", { role: "status" })];
  const readOnly = span("tag", "Read-only");
  const logo = html("img", { src: "page/icon.svg", alt: "", width: 26, height: 26 });
  const back = html("a");
  const [, parent] = /^(.*)\/\.hankweave\/branches\//.exec(opened ?? "") ?? [];
  function render() {
    const { view, executions, overview } = session;
    const [tone, text] = standing(session);
    setText(title, view ? ((parent ? undefined : view.name) ?? lastPart(view.execution)) : executions ? "Executions" : "Hankweave");
    setText(params, parameters(view?.params));
    setText(pill, text);
    // The server's own execution is opened by no name, and only then can it be steered.
    back.setAttribute("href", parent && parent !== overview?.execution ? linkTo(parent) : "./");
    setText(back, parent ? "← Parent" : overview?.shows === "list" ? "← Executions" : "← Main run");
    pill.className = `pill ${tone}`;
    pill.hidden = executions !== undefined && session.state === "open";
    back.hidden = opened === null || !overview;
    readOnly.hidden = !session.isReadOnly;
    const tabTitle = [!pill.hidden && text, title.textContent].filter(Boolean).join(" · ");
    if (document.title !== tabTitle) document.title = tabTitle;
  }
  return { element: html("div", { class: "heading" }, logo, back, title, params, pill, readOnly), render };
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function banner({ session }) {
  const [text, command] = [span(""), html("code")];
  const unlock = button("Enter the token", () => session.connect());
  const element = html("div", { class: "banner", role: "status", hidden: "" }, html("p", {}, text, " ", command), unlock);
  function render() {
    const { state, problem, overview } = session;
    const viewCommand = (state !== "locked" && !problem && overview?.viewCommand) || "";
    /** @type {Partial<Record<Session["state"], string>>} */
    const texts = {
      ended: "The run has ended. This page takes it up again if it is resumed on this port. To open it later:",
      lost: problem || `The server does not answer, so this may be out of date. The page keeps trying.${viewCommand && " If it has stopped:"}`,
      locked: "This server shows nothing without its token.",
    };
    element.hidden = !texts[state];
    element.classList.toggle("calm", state === "ended");
    setText(text, texts[state] ?? "");
    setText(command, viewCommand);
    unlock.hidden = state !== "locked";
  }
  return { element, render };
}

// The questions that the run waits on. They take no focus, so a stray key answers none.

import { button, html, setChildren } from "./dom.js";

/** @import { App, Part } from "./main.js" */
/** @import { Session } from "./session.js" */
/** @import { Payloads } from "./events.js" */

/** Allow waits this long after the questions change, so that a click meant for something else misses it. */
const TIME_TO_READ_MS = 750;

/**
 * @param {Session} session
 * @param {Payloads["permission.requested"]} question
 */
function card(session, { requestId, codonId, toolName, toolInput, reason }) {
  const title = toolName ? `Allow this ${toolName} call in ${codonId}?` : `Start ${codonId}?`;
  /** @param {boolean} allow */
  const answer = (allow) => (/** @type {MouseEvent} */ click) => {
    // The second click of a double-click was aimed at the question before this one.
    if (click.detail < 2) session.send("permission.answer", { requestId, allow });
  };
  const allow = button("Allow", answer(true), "primary");
  allow.disabled = true;
  setTimeout(() => (allow.disabled = false), TIME_TO_READ_MS);
  const lines = Object.entries(toolInput ?? {}).map(
    ([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`,
  );
  return html(
    "section",
    { class: "question", role: "alert", "aria-label": title },
    html("h2", {}, title),
    html("p", {}, toolName ? `It is asked because ${reason}.` : reason),
    ...(lines.length > 0 ? [html("pre", { tabindex: 0 }, lines.join("\n"))] : []),
    html("footer", {}, button("Refuse", answer(false)), allow),
  );
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function questions({ session }) {
  const element = html("div", { class: "questions" });
  function render() {
    const open = session.live ? [...session.questions.values()] : [];
    element.hidden = open.length === 0;
    const ids = open.map(({ requestId }) => requestId);
    setChildren(element, ids, () => open.map((question) => card(session, question)));
  }
  return { element, render };
}

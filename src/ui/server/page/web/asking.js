// The questions that the run waits on. They take no focus, so a stray key answers none.

import { button, html } from "./dom.js";

/** @import { App, Part } from "./main.js" */
/** @import { Session } from "./session.js" */
/** @import { Payloads } from "./events.js" */

/**
 * @param {Session} session
 * @param {Payloads["permission.requested"]} question
 */
function card(session, { requestId, codonId, toolName, toolInput, reason }) {
  const title = toolName ? `Allow this ${toolName} call in ${codonId}?` : `Start ${codonId}?`;
  const answer = (/** @type {boolean} */ allow) => () => session.send("permission.answer", { requestId, allow });
  const lines = Object.entries(toolInput ?? {}).map(
    ([key, value]) => `${key}: ${typeof value === "string" ? value : JSON.stringify(value)}`,
  );
  return html(
    "section",
    { class: "question", role: "alert", "aria-label": title },
    html("h2", {}, title),
    html("p", {}, toolName ? `It is asked because ${reason}.` : reason),
    ...(lines.length > 0 ? [html("pre", { tabindex: 0 }, lines.join("\n"))] : []),
    html("footer", {}, button("Refuse", answer(false)), button("Allow", answer(true), "primary")),
  );
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function questions({ session }) {
  const element = html("div", { class: "questions" });
  let shown = "";
  function render() {
    const open = session.isLive ? [...session.questions.values()] : [];
    const key = open.map(({ requestId }) => requestId).join();
    element.hidden = open.length === 0;
    if (key !== shown) element.replaceChildren(...open.map((question) => card(session, question)));
    shown = key;
  }
  return { element, render };
}

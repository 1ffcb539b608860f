// A message for the working agent. The feed tells what became of it.

import { ask, notify } from "./dialog.js";
import { button, html } from "./dom.js";
import { lastPart } from "./format.js";
import { opened } from "./requests.js";
import { openSocket } from "./socket.js";

/** @import { App, Part } from "./main.js" */
/** @import { Session } from "./session.js" */

/** The server's limit, checked here too so that a refusal costs nobody their text. */
const MAX_BYTES = 8000;

/**
 * Resolves to nothing if the person cancels.
 * @param {string} name Whose agent it is for.
 */
async function askForText(name) {
  const field = html("textarea", { rows: 5, required: "" });
  field.addEventListener("input", () => {
    const isTooLong = new Blob([field.value]).size > MAX_BYTES;
    field.setCustomValidity(isTooLong ? `A message has at most ${MAX_BYTES} bytes.` : "");
  });
  const agreed = await ask({
    title: `Message for “${name}”`,
    text: "Its agent gets this with its next tool result, and goes on.",
    fields: [html("label", {}, "Message", field)],
    confirm: "Send",
  });
  return agreed ? field.value : undefined;
}

/** @param {Session} session */
export async function say(session) {
  const ifCodon = session.live?.targets.say;
  const text = ifCodon && (await askForText(session.codon(ifCodon)?.name ?? ifCodon));
  if (!text) return;
  if (session.live) session.send("codon.say", { ifCodon, text });
  else notify("The message was not sent: the run is no longer connected.");
}

/**
 * A branch's page only reads files, so the message takes a socket of its own.
 * @param {string} branch Its directory, from the run's execution.
 */
async function sayToBranch(branch) {
  const text = await askForText(lastPart(branch));
  if (!text) return;
  const [socket, id] = [openSocket({ mode: "readandwrite" }), `page-${Math.random()}`];
  const lost = () => notify("The connection ended before the run had answered.");
  socket.addEventListener("close", lost);
  socket.addEventListener("message", (frame) => {
    const { type, data } = JSON.parse(frame.data);
    if (type === "server.ready") socket.send(JSON.stringify({ id, type: "codon.say", data: { branch, text } }));
    if (data.commandId !== id) return;
    if (type === "error") notify(data.message);
    socket.removeEventListener("close", lost);
    socket.close();
  });
}

/**
 * On the page of a branch that the server's own run is running.
 * @param {App} app
 * @returns {Part}
 */
export function branchControls({ session }) {
  const run = () => `${session.overview?.execution}/`;
  const message = button("Message…", () => sayToBranch(opened?.slice(run().length) ?? ""));
  const element = html("div", { class: "controls", hidden: "" }, message);
  function render() {
    element.hidden = session.overview?.shows !== "run" || !opened?.startsWith(run()) || session.view?.state !== "running";
  }
  return { element, render };
}

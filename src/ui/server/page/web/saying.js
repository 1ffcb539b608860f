// A message for the working agent. The feed tells what became of it.

import { ask, notify } from "./dialog.js";
import { html } from "./dom.js";

/** @import { Session } from "./session.js" */

/** The server's limit, checked here too so that a refusal costs nobody their text. */
const MAX_BYTES = 8000;

/** @param {Session} session */
export async function say(session) {
  const ifCodon = session.live?.targets.say;
  if (!ifCodon) return;
  const field = html("textarea", { rows: 5, required: "" });
  field.addEventListener("input", () => {
    const isTooLong = new Blob([field.value]).size > MAX_BYTES;
    field.setCustomValidity(isTooLong ? `A message has at most ${MAX_BYTES} bytes.` : "");
  });
  const agreed = await ask({
    title: `Message for “${session.codon(ifCodon)?.name ?? ifCodon}”`,
    text: "Its agent gets this with its next tool result, and goes on.",
    fields: [html("label", {}, "Message", field)],
    confirm: "Send",
  });
  if (!agreed) return;
  if (session.live) session.send("codon.say", { ifCodon, text: field.value });
  else notify("The message was not sent: the run is no longer connected.");
}

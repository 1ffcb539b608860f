// The server's token. It is kept for this tab alone, and taken out of the address.

import { ask } from "./dialog.js";
import { html } from "./dom.js";

const KEY = "hankweave-token";

export const token = () => sessionStorage.getItem(KEY) ?? "";

export function takeTokenFromAddress() {
  const given = [location.hash, location.search]
    .map((part) => new URLSearchParams(part.slice(1)).get("token"))
    .find(Boolean);
  if (!given) return;
  sessionStorage.setItem(KEY, given);
  history.replaceState(null, "", location.pathname);
}

/** Resolves to whether one was entered. */
export async function askForToken() {
  const input = html("input", { type: "password", required: "", autocomplete: "off", autofocus: "" });
  const entered = await ask({
    title: token() ? "That token was refused" : "This server needs its token",
    text: "Enter the value of --token or HANKWEAVE_RUNTIME_TOKEN that the server was started with.",
    fields: [html("label", {}, "Token", input)],
    confirm: "Connect",
  });
  if (entered) sessionStorage.setItem(KEY, input.value);
  return entered;
}

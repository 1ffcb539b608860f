// The server's token. It is kept for this tab alone, and taken out of the address.

import { ask } from "./dialog.js";
import { html } from "./dom.js";

const KEY = "hankweave-token";

export const token = () => sessionStorage.getItem(KEY) ?? "";

export function takeTokenFromAddress() {
  const [, given] = /[#?&]token=([^#&]+)/.exec(location.hash + location.search.replace("?", "&")) ?? [];
  if (!given) return;
  // A pasted token may hold a +, which a form's decoding would take for a space.
  sessionStorage.setItem(KEY, new URLSearchParams(`token=${given.replaceAll("+", "%2B")}`).get("token") ?? "");
  const rest = new URL(location.href);
  rest.searchParams.delete("token");
  history.replaceState(null, "", rest.pathname + rest.search);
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

// Questions and notices.

import { button, html } from "./dom.js";

const NOTICE_MS = 8000;

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} text
 * @property {Node[]} [fields] Inputs, which the caller reads once the answer is yes.
 * @property {string} confirm
 * @property {boolean} [danger]
 */

/**
 * Resolves to whether the person agreed. Questions may overlap; the newest is on top.
 * @param {Question} question
 * @returns {Promise<boolean>}
 */
export function ask({ title, text, fields = [], confirm, danger = false }) {
  const cancel = button("Cancel", () => dialog.close());
  const agree = html("button", { class: danger ? "danger" : "primary" }, confirm);
  const form = html(
    "form",
    {},
    html("h2", {}, title),
    html("p", {}, text),
    ...fields,
    html("footer", {}, cancel, agree),
  );
  const dialog = html("dialog", { "aria-label": title }, form);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    dialog.close("yes");
  });
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/**
 * Shows a short message in place of the one before.
 * @param {string} text
 */
export function notify(text) {
  const notice = html("div", { class: "notice", role: "alert" }, text);
  document.querySelector(".notice")?.remove();
  document.body.append(notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}

// What a whole codon changed, or one checkpoint of it.

import { canRollBack, checkpointsOf, rollBack } from "./controls.js";
import { button, html, setText, span } from "./dom.js";
import { clock, count } from "./format.js";
import { List } from "./list.js";

/** @import { App, Part } from "./main.js" */
/** @import { AttemptView, Changes } from "./events.js" */
/** @import { Diff, FileDiff } from "./wire.js" */

/** @typedef {{kind: "added" | "removed" | "same" | "aside", text: string, old?: number, now?: number}} Line */
/** @typedef {Line | FileDiff} Row */

const LONGEST_LINE = 2000;
/** Browsers cannot scroll a much taller list. */
const MOST_ROWS = 500_000;
const HUNK = /^@@ -(\d+)\S* \+(\d+)/;

/**
 * @param {FileDiff} file
 * @returns {Line[]}
 */
function linesOf({ patch }) {
  if (patch === null) return [{ kind: "aside", text: "Too large to show." }];
  const start = patch.indexOf("\n@@ ");
  if (start < 0) return [{ kind: "aside", text: "No lines to show: the file is binary or empty, or only its mode changed." }];
  let [old, now] = [0, 0];
  return patch
    .slice(start + 1, -1)
    .split("\n")
    .map((line) => {
      const text = line.slice(1, LONGEST_LINE) + (line.length > LONGEST_LINE ? "…" : "");
      if (line[0] === "+") return { kind: "added", text, now: now++ };
      if (line[0] === "-") return { kind: "removed", text, old: old++ };
      if (line[0] === " ") return { kind: "same", text, old: old++, now: now++ };
      const hunk = HUNK.exec(line);
      if (hunk) [old, now] = [Number(hunk[1]), Number(hunk[2])];
      return { kind: "aside", text: line };
    });
}

/** @param {Row} row */
function draw(row) {
  if ("path" in row) {
    const counts = [row.added > 0 && span("plus", `+${row.added}`), row.removed > 0 && span("minus", `−${row.removed}`)];
    return html("div", { class: "file" }, span("path", row.path), span("tag", row.change), ...counts);
  }
  const sign = { added: "+", removed: "−", same: "", aside: "" }[row.kind];
  const numbers = [row.old, row.now].map((number) => span("number", String(number ?? "")));
  return html("div", { class: row.kind }, ...numbers, span("sign", sign), span("text", row.text));
}

/**
 * Newest first. A codon's whole diff is offered wherever it is not just one of its checkpoints.
 * @param {AttemptView[]} attempts
 * @returns {{key: string, label: string, changes: Changes, isCheckpoint: boolean}[]}
 */
function choicesOf(attempts) {
  const keyOf = (/** @type {Changes} */ { from, to }) => `${from}..${to}`;
  return attempts.toReversed().flatMap((attempt) => {
    const { changes, codonId, rolledBack, started } = attempt;
    const parts = checkpointsOf([attempt]).map(({ label, checkpoint }) => ({ label, changes: checkpoint, isCheckpoint: true }));
    const label = `${codonId}, all of its changes · ${clock(Date.parse(started))}${rolledBack ? " · rolled back" : ""}`;
    const isNew = changes && parts.every((part) => keyOf(part.changes) !== keyOf(changes));
    const whole = isNew ? [{ label, changes, isCheckpoint: false }] : [];
    return [...whole, ...parts].map((choice) => ({ ...choice, key: keyOf(choice.changes) }));
  });
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function changes(app) {
  const { session } = app;
  /** @type {List<Row>} */
  const list = new List({ name: "diff", label: "Changes", rowHeight: 24, row: draw });
  const choice = html("select", { "aria-label": "Changes to show" });
  const files = html("select", { "aria-label": "Go to a file", class: "files" });
  const tally = span("tally");
  const back = button("Roll back to here…", () => rollBack(session, choice.value.split("..")[1]));
  const toolbar = html("div", { class: "toolbar" }, choice, tally, files, back);
  const empty = html("p", { class: "empty" });
  let offered = { key: "", labels: "" };
  /** @type {{message: string, diff?: Diff} | undefined} */
  let drawn;

  choice.addEventListener("change", app.redraw);
  files.addEventListener("change", () => {
    list.reveal(Infinity);
    list.reveal(Number(files.value));
  });

  /**
   * @param {string} message
   * @param {Diff} [diff]
   */
  function show(message, diff) {
    if (drawn?.message === message && drawn.diff === diff) return;
    drawn = { message, diff };
    const rows = diff?.files.flatMap((file) => [file, ...linesOf(file)]) ?? [];
    if (rows.length > MOST_ROWS) rows.splice(MOST_ROWS, Infinity, { kind: "aside", text: "The rest is too long to show." });
    list.show(rows);
    list.element.scrollTo(0, 0);
    files.replaceChildren(...rows.flatMap((row, index) => ("path" in row ? [html("option", { value: index }, row.path)] : [])));
    files.hidden = files.length < 2;
    const unlisted = diff?.unlisted ? `, and ${diff.unlisted} more that are not listed` : "";
    setText(tally, diff ? count(diff.files.length, "file") + unlisted : "");
    setText(empty, message);
    empty.hidden = rows.length > 0;
  }

  function render() {
    const { selected, selectedKey } = app;
    const choices = choicesOf(selectedKey ? (selected ? [selected] : []) : session.attempts);
    const labels = choices.map(({ label }) => label).join();
    if (offered.key !== selectedKey || offered.labels !== labels) {
      // A new checkpoint must not take away the one that is being read.
      const kept = offered.key === selectedKey ? choice.value : "";
      offered = { key: selectedKey, labels };
      choice.replaceChildren(...choices.map(({ key, label }) => html("option", { value: key }, label)));
      choice.selectedIndex = Math.max(0, choices.findIndex(({ key }) => key === kept));
    }
    const chosen = choices.at(choice.selectedIndex);
    toolbar.hidden = !chosen;
    back.hidden = !chosen?.isCheckpoint || !canRollBack(session);
    if (!chosen) return show("No checkpoint yet. A codon’s checkpointedFiles are saved when it ends or pauses.");
    const { value, refusal } = session.diff(chosen.changes);
    if (value) show("No checkpointed file changed.", value);
    else show(refusal === undefined ? "Loading…" : `Cannot show these changes: ${session.explain(refusal)}.`);
  }
  return { element: html("div", { class: "view" }, toolbar, html("div", { class: "stage" }, list.element, empty)), render };
}

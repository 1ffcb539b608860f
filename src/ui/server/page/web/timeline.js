// Every attempt in the order in which it ran, then the codons to come.

import { keyOf } from "./activity.js";
import { branchCounts } from "./branches.js";
import { html, span, svg } from "./dom.js";
import { count, dollars, duration } from "./format.js";
import { List } from "./list.js";
import { codonState } from "./states.js";

/** @import { AttemptView, CodonView } from "./events.js" */
/** @import { App, Part } from "./main.js" */

/**
 * @typedef {object} Row
 * @property {string} key Empty for the whole run.
 * @property {keyof typeof MARKS} mark
 * @property {string} name
 * @property {string} remark
 * @property {string} [cost]
 * @property {string} [id]
 * @property {boolean} [undone]
 */

/** Each is drawn in a circle, so that no status depends on colour alone. */
const MARKS = {
  all: "M6.5 7.5h7m-7 2.5h7m-7 2.5h7",
  completed: "m6.5 10.3 2.4 2.4 4.6-5",
  failed: "m7.2 7.2 5.6 5.6m0-5.6-5.6 5.6",
  halted: "M6.8 10h6.4",
  passed: "m6.6 7.4 2.6 2.6-2.6 2.6m4.2-5.2 2.6 2.6-2.6 2.6",
  undone: "M8.6 6.6 6.6 8.6l2 2m-2-2h4.6a2.3 2.3 0 0 1 0 4.6H10",
  running: "M10 2a8 8 0 0 1 8 8",
  upcoming: "",
};

/**
 * @param {AttemptView} attempt
 * @param {CodonView} [running] Its codon, while it runs.
 * @returns {Row}
 */
function rowOfAttempt(attempt, running) {
  const { codonId, name, state, rolledBack, seconds, cost } = attempt;
  const { mark, words, hasWorked } = codonState(state);
  return {
    key: keyOf(attempt),
    mark: rolledBack ? "undone" : mark,
    name,
    remark: [rolledBack && "Rolled back", running?.branches ? branchCounts(running.branches) : words, hasWorked && duration(seconds * 1000)].filter(Boolean).join(" · "),
    cost: hasWorked ? dollars(cost) : "",
    id: codonId,
    undone: rolledBack,
  };
}

/**
 * @param {CodonView} codon
 * @returns {Row}
 */
function rowToCome({ id, name, state }) {
  const { mark, words } = codonState(state);
  return { key: `planned/${id}`, mark, name: name || id, remark: words, id };
}

/** @param {Row} row */
function draw({ mark, name, remark, cost, id = "", undone }) {
  const [iterations] = /(#\d+)+$/.exec(id) ?? [];
  const icon = svg(
    "svg",
    { viewBox: "0 0 20 20", "aria-hidden": "true" },
    svg("circle", { cx: 10, cy: 10, r: 8 }),
    svg("path", { d: MARKS[mark] }),
  );
  return html(
    "div",
    { class: `${mark}${undone ? " rolled-back" : ""}`, title: name },
    span("mark", icon),
    span("name", span("text", name), iterations && span("tag", iterations)),
    span("cost", cost),
    span("remark", remark),
  );
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function timeline(app) {
  const { session } = app;
  /** @type {List<Row>} */
  const list = new List({
    name: "timeline",
    label: "Timeline",
    rowHeight: 52,
    row: draw,
    look: JSON.stringify,
    pick: (row) => app.select(row.key),
  });
  let revealed = "";

  function render() {
    const { attempts, view } = session;
    const started = new Set(attempts.filter(({ rolledBack }) => !rolledBack).map(({ codonId }) => codonId));
    /** @type {Row[]} */
    const rows = [
      { key: "", mark: "all", name: "Whole run", remark: count(attempts.length, "attempt"), cost: dollars(view?.cost ?? 0) },
      ...attempts.map((attempt) => rowOfAttempt(attempt, attempt.state === "running" ? session.codon(attempt.codonId) : undefined)),
      ...(view?.codons ?? []).filter(({ id }) => !started.has(id)).map(rowToCome),
    ];
    const selected = rows.findIndex((row) => row.key === app.selectedKey);
    // A codon that was selected before it started is gone from the plan once it does.
    if (selected < 0 && session.state === "open") app.select("");
    list.show(rows, selected);
    const newest = rows[attempts.length].key;
    if (session.state === "open" && newest !== revealed && !app.selectedKey) list.reveal(attempts.length);
    if (session.state === "open") revealed = newest;
  }
  const element = html("nav", { class: "card pane" }, html("header", {}, html("h2", {}, "Timeline")), list.element);
  return { element, render };
}

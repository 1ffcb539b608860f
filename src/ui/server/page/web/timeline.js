// Every attempt in the order in which it ran, then the codons to come.

import { html, span, svg } from "./dom.js";
import { nameOf } from "./execution.js";
import { count, dollars, duration } from "./format.js";
import { List } from "./list.js";

/** @import { Attempt } from "./execution.js" */
/** @import { App, Part } from "./main.js" */
/** @import { Session } from "./session.js" */
/** @import { LoopContext } from "./events.js" */

/**
 * @typedef {object} Row
 * @property {string} key Empty for the whole run.
 * @property {keyof typeof MARKS} mark
 * @property {string} name
 * @property {string} remark
 * @property {string} [cost]
 * @property {LoopContext | null} [loop]
 * @property {boolean} [undone]
 */

/** Each is drawn in a circle, so that no status depends on colour alone. */
const MARKS = {
  all: "M6.5 7.5h7m-7 2.5h7m-7 2.5h7",
  completed: "m6.5 10.3 2.4 2.4 4.6-5",
  failed: "m7.2 7.2 5.6 5.6m0-5.6-5.6 5.6",
  halted: "M6.8 10h6.4",
  undone: "M8.6 6.6 6.6 8.6l2 2m-2-2h4.6a2.3 2.3 0 0 1 0 4.6H10",
  running: "M10 2a8 8 0 0 1 8 8",
  upcoming: "",
};

/** @type {Record<string, string | undefined>} */
const STAGES = { preparing: "Preparing", "completing-sentinels": "Finishing", running: "Running" };

/**
 * @param {Attempt} attempt
 * @param {Session} session
 * @returns {[Row["mark"], string]}
 */
function standing({ status, ended, lineage, overBudget, waitsUntil = 0 }, session) {
  if (ended === undefined && !session.isLive) return ["halted", "Unfinished"];
  if (ended === undefined) return ["running", waitsUntil > session.now ? "Waiting" : (STAGES[status] ?? "Starting")];
  if (lineage?.state === "not-run") return ["halted", "Not run"];
  if (lineage?.state === "interrupted") return ["halted", "Interrupted"];
  if (status === "skipped") return ["halted", "Skipped"];
  if (status === "failed") return ["failed", "Failed"];
  return overBudget ? ["halted", "Budget reached"] : ["completed", "Completed"];
}

/**
 * @param {Attempt} attempt
 * @param {Session} session
 * @returns {Row}
 */
function rowOf(attempt, session) {
  const [mark, word] = standing(attempt, session);
  const undone = attempt.lineage?.rolledBack;
  const taken = duration((attempt.ended ?? session.now) - attempt.started);
  return {
    key: attempt.key,
    mark: undone ? "undone" : mark,
    name: nameOf(attempt),
    remark: [undone && "Rolled back", word, taken].filter(Boolean).join(" · "),
    cost: dollars(attempt.cost),
    loop: attempt.loop,
    undone,
  };
}

/** @param {Row} row */
function draw({ mark, name, remark, cost, loop, undone }) {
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
    span("name", span("text", name), loop && span("tag", `${loop.loopId} #${loop.iteration}`)),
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
    const { attempts, upcoming, cost } = session.execution;
    /** @type {Row[]} */
    const rows = [
      { key: "", mark: "all", name: "Whole run", remark: count(attempts.length, "attempt"), cost: dollars(cost) },
      ...attempts.map((attempt) => rowOf(attempt, session)),
      ...upcoming.map(({ codonId, codon, loopContext }) => ({
        key: `planned/${codonId}`,
        mark: /** @type {const} */ ("upcoming"),
        name: codon.name || codonId,
        remark: "Not started",
        loop: loopContext,
      })),
    ];
    const selected = rows.findIndex((row) => row.key === app.selectedKey);
    // A codon that was selected before it started is gone from the plan once it does.
    if (selected < 0 && session.state === "open") app.select("");
    list.show(rows, selected);
    const newest = attempts.at(-1)?.key ?? "";
    if (session.state === "open" && newest !== revealed && !app.selectedKey) list.reveal(attempts.length);
    if (session.state === "open") revealed = newest;
  }
  const element = html("nav", { class: "card pane" }, html("header", {}, html("h2", {}, "Timeline")), list.element);
  return { element, render };
}

// Entries, one a line, with the selected one in full below.

import { button, html, setChildren, setText, span } from "./dom.js";
import { clock, count, moment } from "./format.js";
import { List } from "./list.js";

/** @import { Entry } from "./activity.js" */
/** @import { App, Part } from "./main.js" */

const LONGEST_LINE = 400;
/** A filter fetches the logs that entries have only a part of, and only this many of the newest. */
const MOST_LOGS_SEARCHED = 50;

/** @param {string} query */
const patternOf = (query) => new RegExp(query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");

/**
 * The text from the start of the line that matches, or from just before a match far along it.
 * @param {string} text
 * @param {RegExp} pattern
 */
function fromMatch(text, pattern) {
  const at = text.search(pattern);
  const start = Math.max(text.lastIndexOf("\n", at) + 1, at - LONGEST_LINE / 8);
  return at < 0 ? undefined : text.slice(start, start + LONGEST_LINE);
}

/**
 * @param {string} text
 * @param {string} sought
 */
function marked(text, sought) {
  const at = sought ? text.search(patternOf(sought)) : -1;
  if (at < 0) return [text];
  return [text.slice(0, at), html("mark", {}, text.slice(at, at + sought.length)), text.slice(at + sought.length)];
}

/**
 * @param {App} app
 * @param {{name: string, label: string, nothing: string, includes: (entry: Entry) => boolean}} options
 * @returns {Part}
 */
export function feed(app, { name, label, nothing, includes }) {
  const { session } = app;
  /** What `shown` was picked from, and how far. */
  let scan = { entries: /** @type {Entry[]} */ ([]), key: "", query: "", revision: 0, done: 0 };
  /** @type {Entry[]} */
  let shown = [];
  /** Under a filter, the part of each entry that matches. @type {Map<Entry, string>} */
  const matches = new Map();
  /** @type {Entry | undefined} */
  let opened;

  /** @param {Entry | undefined} entry */
  function open(entry) {
    opened = entry;
    app.redraw();
  }

  /** @param {Entry} entry */
  const lineOf = (entry) => matches.get(entry) ?? entry.text.slice(0, LONGEST_LINE);
  /** @type {List<Entry>} */
  const list = new List({
    name,
    label,
    rowHeight: 28,
    row: (entry) =>
      html("div", { class: entry.tone }, html("time", {}, clock(entry.time)), span("label", entry.label), span("text", lineOf(entry))),
    look: (entry) => `${entry.time} ${entry.tone} ${entry.label} ${lineOf(entry)}`,
    pick: (/** @type {Entry} */ entry) => open(entry),
    follows: true,
    scrolled: app.redraw,
  });
  list.element.classList.add("feed");
  const search = html("input", { type: "search", placeholder: "Filter", "aria-label": `Filter ${label}` });
  search.addEventListener("input", app.redraw);
  const tally = span("tally");
  const empty = html("p", { class: "empty" });
  const latest = button(
    "Jump to latest",
    () => {
      list.isFollowing = true;
      list.element.focus();
      open(undefined);
    },
    "latest",
  );
  const [about, full] = [span("about"), html("pre", { tabindex: 0 })];
  const close = () => {
    list.element.focus();
    open(undefined);
  };
  const detail = html("aside", { class: "detail" }, html("header", {}, about, button("Close", close, "plain")), full);
  const element = html(
    "div",
    { class: "view" },
    html("div", { class: "toolbar" }, tally, search),
    html("div", { class: "stage" }, list.element, empty, latest),
    detail,
  );
  element.addEventListener("keydown", (event) => event.key === "Escape" && opened && close());

  /** @param {Entry} entry */
  const isInScope = (entry) => includes(entry) && (!app.selectedKey || entry.attempt?.key === app.selectedKey);

  /** Returns whether the filter left out some logs. */
  function gather() {
    const { entries, logs } = session.activity;
    const [key, query] = [app.selectedKey, search.value];
    const lastOfEachLog = query ? [...logs.values()].map(({ last }) => last).filter(isInScope) : [];
    const searched = lastOfEachLog.slice(-MOST_LOGS_SEARCHED);
    // Asks for what has been added to them.
    for (const { whole } of searched) if (whole) session.output(whole);
    const revision = query ? session.fetched.revision : 0;
    if (entries !== scan.entries || key !== scan.key || query !== scan.query || revision !== scan.revision) {
      if (key !== scan.key || query !== scan.query) list.isFollowing = true;
      scan = { entries, key, query, revision, done: 0 };
      shown = [];
      matches.clear();
    }
    const pattern = patternOf(query);
    /** @param {Entry} entry */
    function allOf(entry) {
      const last = entry.whole && logs.get(entry.whole.log)?.last;
      // What commands printed is one text, and the last of its entries stands for it.
      const standsForIt = last && searched.includes(last) && (entry.whole?.call || entry === last);
      return (entry.whole && standsForIt && session.output(entry.whole).value) || (entry.detail ?? entry.text);
    }
    for (const entry of entries.slice(scan.done).filter(isInScope)) {
      const match = query ? fromMatch(allOf(entry), pattern) : undefined;
      if (match) matches.set(entry, match);
      if (match || pattern.test(entry.label)) shown.push(entry);
    }
    scan.done = entries.length;
    return searched.length < lastOfEachLog.length;
  }

  /** @param {Entry} entry */
  function showDetail(entry) {
    const { value, refusal } = entry.whole ? session.output(entry.whole) : {};
    const lacks = value === undefined && refusal !== undefined ? `\n\nCannot show the rest: ${session.explain(refusal)}.` : "";
    const text = value ?? (entry.detail || entry.text) + lacks;
    const sought = scan.query || (value && !entry.whole?.call ? entry.text : "");
    setText(about, [entry.label || "Result", entry.attempt?.codonId, moment(entry.time)].filter(Boolean).join(" · "));
    const before = full.querySelector("mark")?.offsetTop;
    setChildren(full, [entry.time, entry.text, entry.detail, text.length, sought], () => marked(text, sought));
    const top = full.querySelector("mark")?.offsetTop;
    if (top !== before) full.scrollTop = (top ?? 0) - full.clientHeight / 2;
  }

  function render() {
    const hasUnsearchedLogs = gather();
    const index = opened ? shown.lastIndexOf(opened) : -1;
    if (index < 0) opened = undefined;
    const opens = detail.hidden && opened;
    detail.hidden = !opened;
    if (opened) showDetail(opened);
    list.show(shown, index);
    if (opens) list.reveal(index);
    const { droppedEntries } = session.activity;
    const remarks = [
      count(shown.length, "line"),
      droppedEntries && `${droppedEntries.toLocaleString("en")} older ones are only in the journal`,
      hasUnsearchedLogs && "choose an older codon to search all of its output",
    ];
    setText(tally, remarks.filter(Boolean).join(" · "));
    empty.hidden = shown.length > 0 || session.state === "loading";
    setText(empty, scan.query ? "Nothing matches the filter." : nothing);
    const { scrollHeight, scrollTop, clientHeight } = list.element;
    latest.hidden = list.isFollowing || scrollHeight - scrollTop - clientHeight < 1;
  }
  return { element, render };
}

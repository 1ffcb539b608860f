// Entries, one a line, with the selected one in full below.

import { button, html, setText, span } from "./dom.js";
import { clock, count, moment } from "./format.js";
import { List } from "./list.js";

/** @import { Entry } from "./execution.js" */
/** @import { App, Part } from "./main.js" */

const LONGEST_LINE = 400;

/** @param {Entry} entry */
function draw({ tone, label, text, time }) {
  return html(
    "div",
    { class: tone },
    html("time", {}, clock(time)),
    span("label", label),
    span("text", text.slice(0, LONGEST_LINE)),
  );
}

/**
 * @param {App} app
 * @param {{name: string, label: string, nothing: string, includes: (entry: Entry) => boolean}} options
 * @returns {Part}
 */
export function feed(app, { name, label, nothing, includes }) {
  /** What `shown` was picked from, and how far. */
  let scan = { entries: /** @type {Entry[]} */ ([]), key: "", query: "", done: 0 };
  /** @type {Entry[]} */
  let shown = [];
  /** @type {Entry | undefined} */
  let opened;

  /** @param {Entry | undefined} entry */
  function open(entry) {
    opened = entry;
    app.redraw();
  }

  /** @type {List<Entry>} */
  const list = new List({ name, label, rowHeight: 28, row: draw, pick: open, follows: true, scrolled: app.redraw });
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

  function gather() {
    const { entries } = app.session.execution;
    const [key, query] = [app.selectedKey, search.value.toLowerCase()];
    if (entries !== scan.entries || key !== scan.key || query !== scan.query) {
      if (key !== scan.key || query !== scan.query) list.isFollowing = true;
      scan = { entries, key, query, done: 0 };
      shown = [];
    }
    for (; scan.done < entries.length; scan.done++) {
      const entry = entries[scan.done];
      if (!includes(entry) || (key && entry.attempt?.key !== key)) continue;
      if (!query || `${entry.label} ${entry.detail ?? entry.text}`.toLowerCase().includes(query)) shown.push(entry);
    }
  }

  function render() {
    gather();
    const index = opened ? shown.lastIndexOf(opened) : -1;
    if (index < 0) opened = undefined;
    const opens = detail.hidden && opened;
    detail.hidden = !opened;
    if (opened) {
      setText(about, [opened.label || "Result", opened.attempt?.codonId, moment(opened.time)].filter(Boolean).join(" · "));
      setText(full, opened.detail || opened.text);
    }
    list.show(shown, index);
    if (opens) list.reveal(index);
    const { droppedEntries } = app.session.execution;
    const dropped = droppedEntries ? ` · ${droppedEntries.toLocaleString("en")} older ones are only in the journal` : "";
    setText(tally, count(shown.length, "line") + dropped);
    empty.hidden = shown.length > 0 || !app.session.execution.overview;
    setText(empty, scan.query ? "Nothing matches the filter." : nothing);
    const { scrollHeight, scrollTop, clientHeight } = list.element;
    latest.hidden = list.isFollowing || scrollHeight - scrollTop - clientHeight < 1;
  }
  return { element, render };
}

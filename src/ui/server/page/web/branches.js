// A step's branches. Each is an execution of its own, which its link opens.

import { button, html, setChildren, setText, span } from "./dom.js";
import { dollars, duration } from "./format.js";
import { linkTo } from "./requests.js";

/** @import { BranchView, BranchesView, CodonView } from "./events.js" */
/** @import { App } from "./main.js" */

const TONES = { running: "active", completed: "good", failed: "bad", interrupted: "warn" };
/** How many the server lists at a time. */
const MOST_LISTED = 100;
/** Fewer are found by eye. */
const FEW = 10;
const TYPING_MS = 200;

/** @param {BranchesView} branches */
export function branchCounts({ count, completed, reused, failed, running, secondsLeft }) {
  return [
    `${completed} of ${count} completed${reused ? ` (${reused} reused)` : ""}`,
    failed && `${failed} failed`,
    running && `${running} running`,
    secondsLeft && `about ${duration(Math.ceil(secondsLeft) * 1000)} left`,
  ]
    .filter(Boolean)
    .join(", ");
}

/**
 * @param {string} folder
 * @param {BranchView} branch
 */
function row(folder, { name, state, cost, reused, error }) {
  return html(
    "li",
    {},
    span(`pill ${TONES[state]}`, reused ? "reused" : state),
    reused ? span("", name) : html("a", { href: linkTo(`${folder}/${name}`) }, name),
    span("tally", [dollars(cost), error].filter(Boolean).join(" · ")),
  );
}

/**
 * The view has the first branches of a step, and the server is asked for any others.
 * @param {App} app
 * @returns {{element: HTMLElement, show: (codon?: CodonView) => void}}
 */
export function branchList({ session, redraw }) {
  let query = { step: "", find: "", from: 0 };
  /** @param {Partial<typeof query>} change */
  function ask(change) {
    query = { ...query, ...change };
    redraw();
  }
  const label = "Find a name, state or error";
  const find = html("input", { type: "search", placeholder: label, "aria-label": label });
  let typing = 0;
  find.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => ask({ find: find.value.trim(), from: 0 }), TYPING_MS);
  });
  const previous = button("Previous", () => ask({ from: Math.max(0, query.from - MOST_LISTED) }));
  const next = button("Next", () => ask({ from: query.from + MOST_LISTED }));
  const [counts, place, rows] = [html("p"), html("span", { class: "tally", role: "status" }), html("ul")];
  const finder = html("div", { class: "finder" }, find, previous, next, place);
  const element = html("div", { class: "branches", hidden: "" }, counts, finder, rows);

  /** @param {CodonView} [codon] */
  function show(codon) {
    element.hidden = !codon?.branches;
    if (!codon?.branches) return;
    if (codon.id !== query.step) [query, find.value] = [{ step: codon.id, find: "", from: 0 }, ""];
    const all = codon.branches;
    setText(counts, `Branches: ${branchCounts(all)}`);
    const isPlain = !query.find && query.from === 0;
    const version = [all.folder, all.completed, all.failed, all.running].join();
    const { value, refusal } = isPlain ? {} : session.fetched.get("branches", { ...query, from: String(query.from) }, version);
    const listed = (isPlain ? all : value?.branches)?.listed ?? [];
    const end = query.from + listed.length;
    finder.hidden = isPlain && listed.length < FEW;
    previous.disabled = query.from === 0;
    next.disabled = isPlain ? listed.length < MOST_LISTED : end >= (value?.matching ?? 0);
    const range = listed.length > 0 ? `${query.from + 1} to ${end}${value ? ` of ${value.matching}` : ""}` : "None";
    setText(place, isPlain || value ? range : refusal === undefined ? "Asking…" : `Cannot list them: ${session.explain(refusal)}`);
    // Branches change all the time, and a rebuild would take the focus from their links.
    if (rows.contains(document.activeElement)) return;
    const folder = `${session.view?.execution}/${all.folder}`;
    setChildren(rows, [folder, listed], () => listed.map((branch) => row(folder, branch)));
  }
  return { element, show };
}

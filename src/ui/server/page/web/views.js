// The tabs. Each view shows the attempt that is selected in the timeline, or the whole run.

import { audit } from "./audit.js";
import { branchList } from "./branches.js";
import { changes } from "./changes.js";
import { button, html, setChildren, setText, span } from "./dom.js";
import { feed } from "./feed.js";
import { compact } from "./format.js";
import { codonFacts } from "./summary.js";

/** @import { App, Part } from "./main.js" */

/** To add a view, add it here. @type {Record<string, (app: App) => Part>} */
const VIEWS = {
  Activity: (app) => feed(app, { name: "activity", label: "Activity", nothing: "Nothing has happened yet.", includes: () => true }),
  Changes: changes,
  Sentinels: (app) =>
    feed(app, {
      name: "sentinels",
      label: "Sentinel output",
      nothing: "No sentinel has reported.",
      includes: (entry) => Boolean(entry.fromSentinel),
    }),
  Tokens: audit,
};

/**
 * @param {App} app
 * @returns {Part}
 */
export function views(app) {
  let active = 0;
  /** @param {number} index */
  function activate(index) {
    active = (index + all.length) % all.length;
    all[active].tab.focus();
    app.redraw();
  }

  const all = Object.entries(VIEWS).map(([label, create], index) => {
    const [tab, part] = [button(label, () => activate(index)), create(app)];
    tab.role = "tab";
    part.element.role = "tabpanel";
    part.element.ariaLabel = label;
    return { tab, part };
  });
  const tabs = html("div", { role: "tablist" }, ...all.map(({ tab }) => tab));
  tabs.addEventListener("keydown", ({ key }) => {
    if (key === "ArrowRight") activate(active + 1);
    if (key === "ArrowLeft") activate(active - 1);
  });
  const scope = span("scope");
  const [failure, facts, branches] = [html("p", { class: "failure" }), html("div"), branchList(app)];
  const results = html("div", { class: "results" }, facts, branches.element);

  function render() {
    all.forEach(({ tab, part }, index) => {
      tab.ariaSelected = String(index === active);
      tab.tabIndex = index === active ? 0 : -1;
      part.element.hidden = index !== active;
    });
    const { selected: attempt, session } = app;
    setText(scope, attempt ? `${attempt.name} · ${attempt.codonId} · ${compact(attempt.tokens)} tokens` : "");
    const standing = session.attempts.filter(({ rolledBack }) => !rolledBack);
    // Once the run is over, its outcome names the cause.
    const blamed = app.selectedKey ? attempt : session.view?.state === "running" ? standing.at(-1) : undefined;
    setText(failure, blamed?.failure ? `${blamed.codonId}: ${blamed.failure}` : "");
    // The view has the results of each codon's newest attempt.
    const isNewest = attempt && attempt === standing.findLast(({ codonId }) => codonId === attempt.codonId);
    const codon = isNewest ? session.codon(attempt.codonId) : undefined;
    setChildren(facts, codon && { ...codon, cost: 0, seconds: 0, branches: 0 }, () => [codon && codonFacts(codon)]);
    branches.show(codon);
    results.hidden = !facts.firstChild && branches.element.hidden;
    all[active].part.render();
  }
  const panels = all.map(({ part }) => part.element);
  return { element: html("section", { class: "card pane" }, html("header", {}, tabs, scope), failure, results, ...panels), render };
}

// Where the tokens went: the providers' counts, and apart from them our estimates.

import { html, setChildren, span } from "./dom.js";
import { compact, count, dollars } from "./format.js";

/** @import { App, Part } from "./main.js" */
/** @import { Audit, SpendRow } from "./wire.js" */

const MOST_ROWS = 200;

/**
 * @param {string[]} heading
 * @param {string[][]} rows
 */
function table(heading, rows) {
  const line = (/** @type {string[]} */ [name, ...figures]) =>
    html("tr", {}, html("th", { scope: "row", title: name }, name), ...figures.map((figure) => html("td", {}, figure)));
  const head = html("thead", {}, html("tr", {}, ...heading.map((text) => html("th", { scope: "col" }, text))));
  const rest = rows.length > MOST_ROWS && line([`and ${rows.length - MOST_ROWS} more`]);
  const body = html("tbody", {}, ...rows.slice(0, MOST_ROWS).map(line), rest);
  return rows.length > 0 && html("div", { class: "table" }, html("table", {}, head, body));
}

/**
 * @param {string} name
 * @param {SpendRow[]} rows
 */
function spend(name, rows) {
  const cells = rows.map(({ name, cost, tokens, cacheHitRate }) => [
    name,
    dollars(cost),
    ...[tokens.inputTokens, tokens.cacheCreationTokens, tokens.cacheReadTokens, tokens.outputTokens].map(compact),
    cacheHitRate === null ? "–" : `${Math.round(cacheHitRate * 100)}%`,
  ]);
  return table([name, "Cost", "Input", "Cache write", "Cache read", "Output", "Cache hits"], cells);
}

/** @param {Audit} audit */
function sections({ counted, estimated: { byTool, largestOutputs, repeatedReads, economy } }) {
  const saved = `${count(economy.shortenedResults, "result")} and saved ${compact(economy.tokensSaved)} tokens, or ${compact(economy.tokensNotSent)} over all requests`;
  return [
    html("h3", {}, "Counted by the providers"),
    spend("Execution", [counted.total]),
    spend("Codon", counted.byCodon),
    spend("Beside the codons", counted.besideCodons),
    spend("Model", counted.byModel),
    html("h3", {}, "Estimated from the agent logs"),
    html("p", {}, `The context economy shortened ${economy.shortenedResults > 0 ? saved : "nothing"}.`),
    table(
      ["Tool", "Calls", "Result tokens", "Over all requests"],
      byTool.map(({ name, calls, tokens, tokensSent }) => [name, ...[calls, tokens, tokensSent].map(compact)]),
    ),
    table(
      ["Largest outputs", "Tokens"],
      largestOutputs.map(({ codon, tool, subject, tokens }) => [`${codon}: ${tool} ${subject}`, compact(tokens)]),
    ),
    table(
      ["Repeated reads", "Reads", "Tokens after the first"],
      repeatedReads.map(({ codon, path, reads, tokens }) => [`${codon}: ${path}`, compact(reads), compact(tokens)]),
    ),
  ];
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function audit({ session }) {
  const body = html("div", { class: "audit", tabindex: 0 });
  function render() {
    const { value, refusal } = session.audit();
    const lack = refusal === undefined ? "Loading…" : `Cannot show the tokens: ${session.explain(refusal)}.`;
    setChildren(body, value ?? lack, () => (value ? sections(value) : [html("p", {}, lack)]));
  }
  const toolbar = html("div", { class: "toolbar" }, span("tally", "The whole execution"));
  return { element: html("div", { class: "view" }, toolbar, body), render };
}

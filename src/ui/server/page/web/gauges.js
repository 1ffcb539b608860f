// Progress, time, cost and tokens, each against its limit.

import { chart } from "./chart.js";
import { html, setText, span } from "./dom.js";
import { allTokens } from "./execution.js";
import { compact, dollars, duration } from "./format.js";

/** @import { App, Part } from "./main.js" */

const NEAR_LIMIT = 0.8;

/**
 * @param {string} name
 * @param {string} title
 * @param {HTMLElement} picture
 */
function gauge(name, title, picture) {
  const [value, of, note] = [span("value"), span("of"), span("note")];
  const heading = html("header", {}, html("h2", {}, title), value, of, note);
  const element = html("section", { class: `gauge ${name}` }, heading, picture);
  /** @param {{amount: string, limit?: string, remark?: string, share?: number}} reading */
  function set({ amount, limit, remark = "", share = 0 }) {
    setText(value, amount);
    setText(of, limit ? `of ${limit}` : "");
    setText(note, remark);
    note.title = remark;
    element.style.setProperty("--share", String(Math.min(1, share)));
    element.dataset.level = share >= 1 ? "full" : share >= NEAR_LIMIT ? "near" : "";
  }
  return { element, set };
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function gauges({ session }) {
  const costChart = chart("Cost over time", (sample) => sample.cost, dollars);
  const tokenChart = chart("Tokens over time", (sample) => sample.tokens, compact);
  const codons = gauge("codons", "Codons", span("bar"));
  const time = gauge("time", "Time", span("bar"));
  const cost = gauge("cost", "Cost", costChart.element);
  const tokens = gauge("tokens", "Tokens", tokenChart.element);
  const progress = html("div", { class: "card progress" }, codons.element, time.element);
  for (const { element } of [cost, tokens]) element.classList.add("card");

  function render() {
    const { execution } = session;
    const { maxDollars, maxTimeSeconds } = execution.budget;
    const worked = execution.worked(session.now);

    const newest = [...new Map(execution.line.map((attempt) => [attempt.codonId, attempt])).values()];
    const done = newest.filter(({ status, lineage }) => status === "completed" && lineage?.state !== "not-run").length;
    const all = newest.length + execution.upcoming.length;
    // The plan holds only the iterations that a loop has reached.
    const mayGrow = execution.running?.loop || execution.upcoming.some((planned) => planned.loopContext);
    codons.set({ amount: String(done), limit: `${all}${mayGrow ? "+" : ""} completed`, share: done / (all || 1) });
    time.set({
      amount: duration(worked),
      ...(maxTimeSeconds
        ? { limit: duration(maxTimeSeconds * 1000), share: worked / 1000 / maxTimeSeconds }
        : { remark: "no limit" }),
    });
    cost.set({
      amount: dollars(execution.cost),
      remark: execution.sentinelCost > 0 ? `${dollars(execution.sentinelCost)} by sentinels` : "",
      ...(maxDollars && { limit: dollars(maxDollars), share: execution.cost / maxDollars }),
    });
    const { inputTokens, outputTokens, cacheCreationTokens, cacheReadTokens } = execution.tokens;
    tokens.set({
      amount: compact(allTokens(execution.tokens)),
      remark: `${compact(inputTokens + cacheCreationTokens)} in · ${compact(cacheReadTokens)} cached · ${compact(outputTokens)} out`,
    });
    costChart.draw(execution.samples, worked, maxDollars);
    tokenChart.draw(execution.samples, worked);
  }
  return { element: html("div", { class: "gauges" }, progress, cost.element, tokens.element), render };
}

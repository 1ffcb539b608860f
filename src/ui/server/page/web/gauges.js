// Progress, time, cost and tokens, each against its limit.

import { chart } from "./chart.js";
import { html, setText, span } from "./dom.js";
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
  const costChart = chart("Cost over time", (point) => point.cost, dollars);
  const tokenChart = chart("Tokens over time", (point) => point.tokens, compact);
  const codons = gauge("codons", "Codons", span("bar"));
  const time = gauge("time", "Time", span("bar"));
  const cost = gauge("cost", "Cost", costChart.element);
  const tokens = gauge("tokens", "Tokens", tokenChart.element);
  const progress = html("div", { class: "card progress" }, codons.element, time.element);
  for (const { element } of [cost, tokens]) element.classList.add("card");

  function render() {
    const { view } = session;
    if (!view) return;
    const { completedCodons, knownCodons, seconds, maxSeconds, maxDollars, sideCost } = view;

    // The plan holds only the iterations that a loop has reached.
    const mayGrow = view.codons?.some(({ id, state }) => id.includes("#") && (state === "pending" || state === "running"));
    const limit = `${knownCodons}${mayGrow ? "+" : ""} completed`;
    codons.set({ amount: String(completedCodons), limit, share: completedCodons / (knownCodons || 1) });
    time.set({
      amount: duration(seconds * 1000),
      ...(maxSeconds ? { limit: duration(maxSeconds * 1000), share: seconds / maxSeconds } : { remark: "no limit" }),
    });
    cost.set({
      amount: dollars(view.cost),
      remark: sideCost > 0 ? `${dollars(sideCost)} beside the agents` : "",
      ...(maxDollars && { limit: dollars(maxDollars), share: view.cost / maxDollars }),
    });
    const { inputTokens = 0, outputTokens = 0, cacheCreationTokens = 0, cacheReadTokens = 0 } = view.tokens;
    tokens.set({
      amount: compact(inputTokens + outputTokens + cacheCreationTokens + cacheReadTokens),
      remark: `${compact(inputTokens + cacheCreationTokens)} in · ${compact(cacheReadTokens)} cached · ${compact(outputTokens)} out`,
    });
    const spending = view.timeline?.spending ?? [];
    costChart.draw(spending, seconds, maxDollars);
    tokenChart.draw(spending, seconds);
  }
  return { element: html("div", { class: "gauges" }, progress, cost.element, tokens.element), render };
}

// A comparison of models: cost against pass rate, and the figures behind it.

import { html, setChildren, span, svg } from "./dom.js";
import { dollars, duration, lastPart } from "./format.js";
import { linkTo } from "./requests.js";

/** @import { ModelResult } from "./events.js" */
/** @import { App, Part } from "./main.js" */

const [WIDTH, HEIGHT] = [360, 210];
const [LEFT, RIGHT, TOP, BOTTOM] = [42, 340, 14, 172];

/** @param {number} share */
const percent = (share) => `${Math.round(share * 100)}%`;

/**
 * Each model is a numbered dot, with a bar for its interval. Up and to the left is better.
 * @param {ModelResult[]} models
 */
function plot(models) {
  const meanCost = (/** @type {ModelResult} */ { cost, trials }) => cost / (trials || 1);
  const dearest = Math.max(...models.map(meanCost)) * 1.15 || 1;
  const y = (/** @type {number} */ share) => BOTTOM - share * (BOTTOM - TOP);
  const grid = [0, 0.5, 1].flatMap((share) => {
    const x = LEFT + share * (RIGHT - LEFT);
    return [
      svg("path", { class: "grid", d: `M${LEFT} ${y(share)}H${RIGHT}` }),
      svg("text", { x: LEFT - 12, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
      svg("text", { x, y: BOTTOM + 20, "text-anchor": "middle" }, dollars(share * dearest)),
    ];
  });
  const dots = models.map((result, index) => {
    const { model, trials, passed, interval } = result;
    const [x, top] = [LEFT + (meanCost(result) / dearest) * (RIGHT - LEFT), y(passed / (trials || 1))];
    return (
      trials > 0 &&
      svg(
        "g",
        { class: "model" },
        svg("title", {}, model),
        svg("path", { d: `M${x} ${y(interval.low)}V${y(interval.high)}` }),
        svg("circle", { cx: x, cy: top, r: 8 }),
        svg("text", { x, y: top + 4, "text-anchor": "middle" }, String(index + 1)),
      )
    );
  });
  const label = "Pass rate against the cost of a trial";
  const caption = svg("text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 2, "text-anchor": "middle" }, label);
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label }, ...grid, caption, ...dots);
}

/** @param {ModelResult[]} models */
function figures(models) {
  const heading = ["Model", "Passed", "95% interval", "Repairs", "Cost", "Per pass", "Mean time", "Trials"];
  const rows = models.map(({ model, passed, trials, interval, repairs, cost, costPerPass, seconds, executions }, index) => {
    const cells = [
      `${passed} of ${trials}`,
      `${percent(interval.low)} to ${percent(interval.high)}`,
      String(repairs),
      dollars(cost),
      costPerPass === undefined ? "–" : dollars(costPerPass),
      duration((seconds * 1000) / (trials || 1)),
      span("trials", ...executions.map((it) => html("a", { href: linkTo(it), title: lastPart(it) }, it.split("-").at(-1)))),
    ];
    return html("tr", {}, html("th", { scope: "row" }, `${index + 1}. ${model}`), ...cells.map((cell) => html("td", {}, cell)));
  });
  const head = html("thead", {}, html("tr", {}, ...heading.map((text) => html("th", { scope: "col" }, text))));
  return html("div", { class: "table", tabindex: 0 }, html("table", {}, head, html("tbody", {}, ...rows)));
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function comparison({ session }) {
  const element = html("section", { class: "card comparison", "aria-label": "Comparison", hidden: "" });
  function render() {
    const models = session.view?.models;
    element.hidden = !models;
    setChildren(element, models, () => (models ? [plot(models), figures(models)] : []));
  }
  return { element, render };
}

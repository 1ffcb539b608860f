// A running total over the run's clock, with a line at its limit.

import { html, setText, span, svg } from "./dom.js";
import { duration } from "./format.js";

/** @import { SpendPoint } from "./events.js" */

const SIDE = 1000;
/** Room above the highest point, so that its stroke is not cut. */
const HEADROOM = 1.06;

/**
 * @param {string} label
 * @param {(point: SpendPoint) => number} valueOf
 * @param {(value: number) => string} format
 */
export function chart(label, valueOf, format) {
  const area = svg("path", { class: "area" });
  const curve = svg("path", { class: "curve" });
  const limitLine = svg("path", { class: "limit" });
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    area,
    limitLine,
    curve,
  );
  const cursor = span("cursor");
  const [start, readout, end] = [span("", "0"), span("readout"), span("")];
  const element = html("div", { class: "chart" }, plot, cursor, html("div", { class: "axis" }, start, readout, end));
  /** @type {{points: SpendPoint[], seconds: number}} */
  let shown = { points: [], seconds: 0 };

  plot.addEventListener("pointermove", (event) => {
    const { left, width } = plot.getBoundingClientRect();
    const share = (event.clientX - left) / width;
    const point = shown.points.findLast((point) => point.seconds <= share * shown.seconds);
    cursor.style.left = `${share * 100}%`;
    setText(readout, `${format(point ? valueOf(point) : 0)} at ${duration(share * shown.seconds * 1000)}`);
  });

  /**
   * @param {SpendPoint[]} points
   * @param {number} seconds
   * @param {number} [limit]
   */
  function draw(points, seconds, limit) {
    shown = { points, seconds };
    const top = Math.max(limit ?? 0, ...points.map(valueOf)) * HEADROOM || 1;
    const y = (/** @type {number} */ value) => Math.round(SIDE * (1 - value / top));
    const steps = points.map((point) => `H${Math.round((SIDE * point.seconds) / (seconds || 1))}V${y(valueOf(point))}`);
    const path = `M0 ${SIDE}${steps.join("")}H${SIDE}`;
    curve.setAttribute("d", path);
    area.setAttribute("d", `${path}V${SIDE}Z`);
    limitLine.setAttribute("d", limit ? `M0 ${y(limit)}H${SIDE}` : "");
    setText(end, duration(seconds * 1000));
  }
  return { element, draw };
}

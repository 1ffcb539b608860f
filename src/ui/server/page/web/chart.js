// A running total over the run's clock, with a line at its limit.

import { html, setText, span, svg } from "./dom.js";
import { duration } from "./format.js";

/** @import { Sample } from "./execution.js" */

const SIDE = 1000;
/** Room above the highest point, so that its stroke is not cut. */
const HEADROOM = 1.06;

/**
 * @param {string} label
 * @param {(sample: Sample) => number} valueOf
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
  /** @type {{samples: Sample[], worked: number}} */
  let shown = { samples: [], worked: 0 };

  plot.addEventListener("pointermove", (event) => {
    const { left, width } = plot.getBoundingClientRect();
    const share = (event.clientX - left) / width;
    const sample = shown.samples.findLast((sample) => sample.worked <= share * shown.worked);
    cursor.style.left = `${share * 100}%`;
    setText(readout, `${format(sample ? valueOf(sample) : 0)} at ${duration(share * shown.worked)}`);
  });

  /**
   * @param {Sample[]} samples
   * @param {number} worked
   * @param {number} [limit]
   */
  function draw(samples, worked, limit) {
    shown = { samples, worked };
    const top = Math.max(limit ?? 0, ...samples.map(valueOf)) * HEADROOM || 1;
    const y = (/** @type {number} */ value) => Math.round(SIDE * (1 - value / top));
    const steps = samples.map((sample) => `H${Math.round((SIDE * sample.worked) / (worked || 1))}V${y(valueOf(sample))}`);
    const path = `M0 ${SIDE}${steps.join("")}H${SIDE}`;
    curve.setAttribute("d", path);
    area.setAttribute("d", `${path}V${SIDE}Z`);
    limitLine.setAttribute("d", limit ? `M0 ${y(limit)}H${SIDE}` : "");
    setText(end, duration(worked));
  }
  return { element, draw };
}

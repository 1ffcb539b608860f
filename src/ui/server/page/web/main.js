// Puts the page together, and redraws it when the session or the selection changes.

import { keyOf } from "./activity.js";
import { questions } from "./asking.js";
import { comparison } from "./comparison.js";
import { controls } from "./controls.js";
import { html } from "./dom.js";
import { executions } from "./executions.js";
import { gauges } from "./gauges.js";
import { branchControls } from "./saying.js";
import { Session } from "./session.js";
import { banner, heading } from "./status.js";
import { outcome } from "./summary.js";
import { timeline } from "./timeline.js";
import { takeTokenFromAddress } from "./token.js";
import { views } from "./views.js";

/**
 * A piece of the page. `render` brings it up to date, and is called for every redraw.
 * @typedef {{element: HTMLElement, render: () => void}} Part
 */

/** While history pours in, drawing every frame would slow its reading. */
const LOADING_REDRAW_MS = 250;

export class App {
  /** The key of the timeline's selected row; empty for the whole run. */
  selectedKey = "";
  /** @type {Part[]} */
  #parts = [];
  #isDue = false;

  redraw = () => {
    if (this.#isDue) return;
    this.#isDue = true;
    const draw = () => {
      this.#isDue = false;
      for (const part of this.#parts) part.render();
    };
    // A hidden tab gets no frames, but its title still tells how the run stands.
    if (this.session.state === "loading" || document.hidden) setTimeout(draw, LOADING_REDRAW_MS);
    else requestAnimationFrame(draw);
  };

  session = new Session(this.redraw);

  get selected() {
    return this.session.attempts.find((attempt) => keyOf(attempt) === this.selectedKey);
  }

  /** @param {string} key */
  select(key) {
    this.selectedKey = key;
    this.redraw();
  }

  /** @param {(app: App) => Part} create */
  mount(create) {
    const part = create(this);
    this.#parts.push(part);
    return part.element;
  }
}

/**
 * @param {App} app
 * @returns {Part}
 */
function execution(app) {
  const parts = [gauges, timeline, views].map((create) => create(app));
  const element = html("main", { hidden: "" }, ...parts.map((part) => part.element));
  function render() {
    element.hidden = !app.session.view;
    if (!element.hidden) for (const part of parts) part.render();
  }
  return { element, render };
}

const app = new App();
document.body.append(
  html("header", { class: "top" }, app.mount(heading), app.mount(controls), app.mount(branchControls)),
  ...[banner, questions, executions, outcome, comparison, execution].map((create) => app.mount(create)),
);
takeTokenFromAddress();
app.redraw();
app.session.connect();

// The managed executions, the one that was active last first. Each row opens its execution.

import { html, setChildren, setText, span } from "./dom.js";
import { age, dollars, lastPart, moment, parameters } from "./format.js";
import { linkTo } from "./requests.js";
import { executionState } from "./states.js";

/** @import { ExecutionView } from "./events.js" */
/** @import { App, Part } from "./main.js" */

/** @param {ExecutionView} view */
function cells({ execution, name, hank, params, state, reason, lastMessage, cost, completedCodons, knownCodons, lastActive }) {
  const [tone, words] = executionState(state);
  const time = Date.parse(lastActive);
  return [
    span("state", span(`pill ${tone}`, words)),
    span("hank", html("strong", {}, name ?? hank ?? lastPart(execution)), " ", span("params", parameters(params))),
    span("why", reason ?? lastMessage),
    span("done", `${completedCodons} of ${knownCodons}`),
    span("cost", dollars(cost)),
    html("time", { title: moment(time) }, age(time)),
  ];
}

/**
 * @param {App} app
 * @returns {Part}
 */
export function executions({ session }) {
  const [list, empty] = [html("div", { class: "card" }), html("p", { class: "tally" })];
  const element = html("nav", { class: "executions", "aria-label": "Executions", hidden: "" }, list, empty);
  /** Rows are kept, so that the one in focus keeps it. @type {Map<string, HTMLElement>} */
  let rows = new Map();

  function render() {
    const { executions: views, overview } = session;
    element.hidden = !views;
    if (!views) return;
    const rowOf = (/** @type {ExecutionView} */ view) => {
      const row = rows.get(view.execution) ?? html("a", { href: linkTo(view.execution), title: view.execution });
      setChildren(row, [view, age(Date.parse(view.lastActive))], () => cells(view));
      return row;
    };
    rows = new Map(views.map((view) => [view.execution, rowOf(view)]));
    const focused = document.activeElement;
    setChildren(list, [...rows.keys()], () => [...rows.values()]);
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus();
    list.hidden = views.length === 0;
    setText(empty, views.length > 0 ? `In ${overview?.folder}` : `There are no executions in ${overview?.folder}.`);
  }
  return { element, render };
}

// A step's branches. Each is an execution of its own, which its link opens.

import { html, span } from "./dom.js";
import { dollars, duration } from "./format.js";
import { linkTo } from "./requests.js";

/** @import { BranchesView } from "./events.js" */

const TONES = { running: "active", completed: "good", failed: "bad", interrupted: "warn" };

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
 * @param {string} execution The directory of the step's execution.
 * @param {BranchesView} branches
 */
export function branchLinks(execution, { folder, listed, count }) {
  const addressOf = (/** @type {string} */ name) => linkTo(`${execution}/${folder}/${name}`);
  const rows = listed.map(({ name, state, cost, reused, error }) =>
    html(
      "li",
      {},
      span(`pill ${TONES[state]}`, reused ? "reused" : state),
      reused ? span("", name) : html("a", { href: addressOf(name) }, name),
      span("tally", [dollars(cost), error].filter(Boolean).join(" · ")),
    ),
  );
  const name = html("input", { required: "", placeholder: "Open a branch by its name", "aria-label": "Open a branch by its name" });
  const other = html("form", {}, name);
  other.addEventListener("submit", (event) => {
    event.preventDefault();
    location.assign(addressOf(name.value.trim()));
  });
  return html("div", { class: "branches" }, html("ul", {}, ...rows), count > listed.length && other);
}

// What came of a run, and of one codon.

import { html, setChildren, span } from "./dom.js";
import { count } from "./format.js";
import { executionState } from "./states.js";

/** @import { Child } from "./dom.js" */
/** @import { CheckResults, CodonView, ExecutionView, FileList } from "./events.js" */
/** @import { App, Part } from "./main.js" */

/**
 * Leaves out the terms that have no value.
 * @param {Record<string, Child>} terms
 */
function facts(terms) {
  const given = Object.entries(terms).filter(([, value]) => value);
  return given.length > 0 && html("dl", { class: "facts" }, ...given.flatMap(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));
}

/**
 * Text of any length. It scrolls, and so can take the keyboard's focus.
 * @param {string} [text]
 */
const passage = (text) => text && html("p", { class: "passage" }, text);

/** @param {FileList} files */
const fileNames = ({ count, names }) => names.join(", ") + (count > names.length ? `, and ${count - names.length} more` : "");

/** @param {CheckResults} results */
function checkResults({ passed, repairs, failures }) {
  const after = repairs > 0 ? ` after ${count(repairs, "repair")}` : "";
  return passed ? `Passed${after}` : `${failures.length} failed${after}:\n${failures.join("\n")}`;
}

/** @param {CodonView} codon */
export function codonFacts({ model, onLogin, checks, outputs, passedOver, lastMessage }) {
  return facts({
    "Passed over": passedOver,
    Model: model,
    Paid: onLogin ? "By the agent's login, and counted at list price" : undefined,
    Checks: passage(checks && checkResults(checks)),
    Outputs: passage(outputs && fileNames(outputs)),
    [model ? "Last message" : "Last line"]: passage(lastMessage),
  });
}

/** @param {ExecutionView} view */
function endingOf({ state, reason, note, outputs, branch, lastMessage, command, advice }) {
  return { state, reason, note, outputs, branch, lastMessage, command, advice };
}

/**
 * What an execution that is not running leads with.
 * @param {App} app
 * @returns {Part}
 */
export function outcome({ session }) {
  const element = html("section", { "aria-label": "Outcome", hidden: "" });
  function render() {
    const { view } = session;
    element.hidden = !view || view.state === "running";
    if (!view || element.hidden) return;
    const ending = endingOf(view);
    const { state, reason, note, outputs, branch, lastMessage, command, advice } = ending;
    const [tone, words] = executionState(state);
    element.className = `card outcome ${tone}`;
    setChildren(element, ending, () => [
      html("h2", {}, words),
      facts({
        Why: passage(reason),
        Branch: branch && html("code", {}, branch.name),
        Outputs: outputs && span("", `${count(outputs.count, "file")} in `, html("code", {}, outputs.directory), passage(fileNames(outputs))),
        "Last message": passage(lastMessage),
        "To go on": command && html("code", {}, command),
        Also: advice,
        Note: note,
      }),
    ]);
  }
  return { element, render };
}

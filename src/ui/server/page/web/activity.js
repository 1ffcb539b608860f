// The entries of the feeds, each with the attempt that it belongs to.

import { read } from "./entries.js";

/** @import { Reading } from "./entries.js" */
/** @import { AttemptView, Event as RunEvent } from "./events.js" */

/** @typedef {Reading & {time: number, attempt: {key: string, codonId: string} | undefined}} Entry */

/** Past this the oldest entries go, a tenth at a time. Browsers cannot scroll a much taller list. */
const MOST_ENTRIES = 250_000;
const LONGEST_TEXT = 20_000;

/** @param {Pick<AttemptView, "runId" | "index">} attempt */
export const keyOf = ({ runId, index }) => `${runId}/${index}`;

/** @param {string} text */
const clip = (text) =>
  text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT)}\n\n(The rest is in the journal.)` : text;

export class Activity {
  /** Replaced, not changed, when its start is dropped. @type {Entry[]} */
  entries = [];
  droppedEntries = 0;
  /** For each log, oldest first, the entries that have a part of it. @type {Map<string, {entries: number, last: Entry}>} */
  logs = new Map();

  /** The attempt that events now belong to. @type {Entry["attempt"]} */
  #attempt;
  #attemptsOfRun = 0;
  #lastTime = 0;

  /** @param {RunEvent} event */
  apply(event) {
    try {
      this.#noteAttempt(event);
      const reading = read(event);
      if (reading) this.#add(reading, (this.#lastTime = Date.parse(event.timestamp) || this.#lastTime));
    } catch (error) {
      // Another version may have written the journal, and one odd event must not hide the rest.
      console.debug("Passed over an event", event, error);
    }
  }

  /** @param {RunEvent} event */
  #noteAttempt(event) {
    if (event.type === "rollback.started") this.#attempt = undefined;
    if (event.type !== "state.transition") return;
    const { type, data } = event.data.transition;
    if (type === "RunStarted") [this.#attempt, this.#attemptsOfRun] = [undefined, 0];
    if (type === "CodonStarted") {
      this.#attempt = { key: keyOf({ runId: data.runId, index: this.#attemptsOfRun++ }), codonId: data.codonId ?? "" };
    }
  }

  /**
   * @param {Reading} reading
   * @param {number} time
   */
  #add(reading, time) {
    const detail = reading.detail && clip(reading.detail);
    const entry = { ...reading, text: clip(reading.text), detail, time, attempt: this.#attempt };
    const log = reading.whole?.log;
    if (log) this.logs.set(log, { entries: (this.logs.get(log)?.entries ?? 0) + 1, last: entry });
    if (this.entries.push(entry) <= MOST_ENTRIES) return;
    this.droppedEntries += MOST_ENTRIES / 10;
    this.entries = this.entries.slice(MOST_ENTRIES / 10);
  }
}

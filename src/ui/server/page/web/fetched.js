// Diffs, logs and the audit: fetched when first wanted, and kept, so that they outlast the server.

import { Refusal, get, rest } from "./requests.js";

/** @import { Answers } from "./wire.js" */

/**
 * @template Value
 * @typedef {object} Known
 * @property {Value} [value] The newest that came, which may be of an earlier version.
 * @property {string} [refusal] Why the server gave none. Empty if it could not be reached.
 */

/** @typedef {Known<any> & {version?: string | number, pending?: Promise<void>, isResting?: boolean}} Slot */

const MOST_KEPT = 200;
const SHORTEST_REST_MS = 500;

export class Fetched {
  /** Counts the answers, so that what was worked out from them can be redone. */
  revision = 0;
  /** The least recently wanted first. @type {Map<string, Slot>} */
  #slots = new Map();
  #changed;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
  }

  /**
   * What is known now. If that is not of this version, the server is asked, and a redraw follows.
   * @template {keyof Answers} Name
   * @param {Name} name
   * @param {Record<string, string>} query
   * @param {string | number} [version]
   * @returns {Known<Answers[Name]>}
   */
  get(name, query, version = "") {
    const key = JSON.stringify([name, query]);
    const slot = this.#slots.get(key) ?? {};
    this.#slots.delete(key);
    this.#slots.set(key, slot);
    if (this.#slots.size > MOST_KEPT) this.#slots.delete([...this.#slots.keys()][0]);
    if (slot.version !== version && !slot.pending && !slot.isResting) {
      slot.version = version;
      slot.pending = this.#fill(slot, get(name, query));
    }
    return slot;
  }

  /** Waits for every answer, after which anything may be asked for at once. */
  async settle() {
    await Promise.all([...this.#slots.values()].map((slot) => slot.pending));
    for (const slot of this.#slots.values()) slot.isResting = false;
  }

  /**
   * @param {Slot} slot
   * @param {Promise<unknown>} answer
   */
  async #fill(slot, answer) {
    const began = performance.now();
    try {
      Object.assign(slot, { value: await answer, refusal: undefined });
    } catch (error) {
      slot.refusal = error instanceof Refusal ? error.message : "";
    }
    Object.assign(slot, { pending: undefined, isResting: true });
    this.revision++;
    this.#changed();
    rest(began, SHORTEST_REST_MS).then(() => {
      slot.isResting = false;
      this.#changed();
    });
  }
}

// All that the page knows, and how it stays connected. State and cost are the server's view, as sent.

import { Activity } from "./activity.js";
import { Fetched } from "./fetched.js";
import { followExecution, followList } from "./polling.js";
import { Refusal, Unauthorized, get, opened, sleep } from "./requests.js";
import { RunSocket } from "./socket.js";
import { askForToken } from "./token.js";

/** @import { Whole } from "./entries.js" */
/** @import { AttemptView, Changes, ExecutionView, Question } from "./events.js" */
/** @import { Known } from "./fetched.js" */
/** @import { Overview } from "./wire.js" */

/** The last goes on for ever, since a run may be resumed on the same port at any time. */
const RETRY_DELAYS_MS = [500, 1000, 2000, 3000];
/** Of diffs and of logs, how many of the newest are fetched before the server goes. */
const KEPT_AT_END = 20;

export class Session {
  /** @type {"connecting" | "loading" | "open" | "ended" | "lost" | "locked"} */
  state = "connecting";
  /** Why the last try to connect failed, if the server said. */
  problem = "";
  /** How much of the history has come, from 0 to 1. */
  loaded = 0;
  /** @type {Overview | undefined} */
  overview;
  /** Set instead of `view` on the list's page. @type {ExecutionView[] | undefined} */
  executions;
  /** @type {ExecutionView | undefined} */
  view;
  activity = new Activity();
  /** Those that wait for an answer, by id. @type {Map<string, Question>} */
  questions = new Map();
  fetched;
  changed;

  /** @type {RunSocket | undefined} */
  #socket;
  #failures = 0;

  /** @param {() => void} changed */
  constructor(changed) {
    this.changed = changed;
    this.fetched = new Fetched(changed);
  }

  get isReadOnly() {
    return this.overview !== undefined && (this.overview.shows !== "run" || opened !== null);
  }

  /** What the engine is doing, while it can be steered from here. */
  get live() {
    return this.state === "open" ? this.view?.live : undefined;
  }

  /** Oldest first. @returns {AttemptView[]} */
  get attempts() {
    return this.view?.timeline?.attempts ?? [];
  }

  /** @param {string} id */
  codon(id) {
    return this.view?.codons?.findLast((codon) => codon.id === id);
  }

  /** Returns only if the person gives no token. */
  async connect() {
    for (;;) {
      try {
        this.overview = await get("overview");
        await this.#follow(this.overview);
      } catch (error) {
        if (error instanceof Unauthorized) {
          this.enter("locked");
          if (await askForToken()) continue;
          return;
        }
        this.problem = error instanceof Refusal ? error.message : "";
      }
      // Only the last view of a run has no live part.
      const hasEnded = !this.isReadOnly && this.view && !this.view.live;
      this.enter(hasEnded ? "ended" : "lost");
      await sleep(RETRY_DELAYS_MS[Math.min(this.#failures++, RETRY_DELAYS_MS.length - 1)]);
    }
  }

  /** @param {Session["state"]} state */
  enter(state) {
    if (state === "open") [this.#failures, this.problem] = [0, ""];
    this.state = state;
    this.changed();
  }

  /** The history is about to come from its start, and may be another execution's. */
  restart() {
    this.activity = new Activity();
    this.fetched = new Fetched(this.changed);
    this.questions.clear();
    [this.loaded, this.executions] = [0, undefined];
    this.enter("loading");
  }

  /**
   * @param {string} type
   * @param {object} [data]
   */
  send(type, data = {}) {
    this.#socket?.send(type, data);
  }

  /** @param {Changes} changes */
  diff({ from, to }) {
    return this.fetched.get("diff", { to, ...(from && { from }) });
  }

  audit() {
    return this.fetched.get("audit", {}, `${this.view?.state} ${this.view?.cost} ${this.attempts.length}`);
  }

  /**
   * All of an output that an entry has a part of.
   * @param {Whole} whole
   * @returns {Known<string>}
   */
  output({ log, call }) {
    const version = this.activity.logs.get(log)?.entries;
    if (!call) return this.fetched.get("printed", { log }, version);
    const { value, refusal } = this.fetched.get("results", { log }, version);
    return { value: value?.[call], refusal };
  }

  /**
   * Why something could not be fetched, as the end of a sentence.
   * @param {string} refusal
   */
  explain(refusal) {
    const command = this.overview?.viewCommand;
    return refusal || `the server has gone${command ? `, and ${command} shows all of it` : ""}`;
  }

  /** Fetches what is most likely to be read once the server has gone. */
  async keepReadable() {
    await this.fetched.settle();
    this.audit();
    for (const { changes, checkpoints } of this.attempts.slice(-KEPT_AT_END).reverse()) {
      for (const range of [changes, ...checkpoints]) if (range) this.diff(range);
    }
    for (const { last } of [...this.activity.logs.values()].slice(-KEPT_AT_END)) if (last.whole) this.output(last.whole);
    await this.fetched.settle();
  }

  /**
   * Ends when the connection does.
   * @param {Overview} overview
   */
  #follow({ shows }) {
    if (shows === "list" && opened === null) return followList(this);
    if (this.isReadOnly) return followExecution(this);
    this.#socket = new RunSocket(this);
    return this.#socket.closed;
  }
}

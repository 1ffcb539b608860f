// All that the page knows of an execution: the fold of its events, and the server's overview.

import { read } from "./entries.js";

/** @import { Reading } from "./entries.js" */
/** @import { BudgetLimits, Event as RunEvent, LoopContext, Tokens, Transition } from "./events.js" */
/** @import { Lineage, Outcome, Overview } from "./wire.js" */

/**
 * @typedef {object} Attempt
 * @property {string} key Its run and its place in that run.
 * @property {string} codonId
 * @property {LoopContext | undefined} loop
 * @property {string} status
 * @property {number} started
 * @property {number} [ended]
 * @property {number} cost
 * @property {Tokens} tokens
 * @property {number} sentinelCost
 * @property {string} [failure]
 * @property {boolean} [overBudget]
 * @property {number} [waitsUntil]
 * @property {Lineage} [lineage]
 */

/** @typedef {Reading & {time: number, attempt: Attempt | undefined}} Entry */
/** @typedef {{worked: number, cost: number, tokens: number}} Sample */

/** Past this the oldest entries go, a tenth at a time. Browsers cannot scroll a much taller list. */
const MOST_ENTRIES = 250_000;
const LONGEST_TEXT = 20_000;
const MOST_SAMPLES = 2000;
const FINAL = ["completed", "failed", "skipped"];
const TOKEN_KINDS = /** @type {const} */ (["inputTokens", "outputTokens", "cacheCreationTokens", "cacheReadTokens"]);

/** @returns {Tokens} */
const noTokens = () => ({ inputTokens: 0, outputTokens: 0, cacheCreationTokens: 0, cacheReadTokens: 0 });

/** @param {Tokens} tokens */
export const allTokens = (tokens) => TOKEN_KINDS.reduce((sum, kind) => sum + tokens[kind], 0);

/** @param {Attempt} attempt */
export const nameOf = (attempt) => attempt.lineage?.name ?? attempt.codonId;

/** @param {string} text */
const clip = (text) =>
  text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT)}\n\n(The rest is in the journal.)` : text;

export class Execution {
  /** @type {Attempt[]} */
  attempts = [];
  /** Replaced, not changed, when its start is dropped. @type {Entry[]} */
  entries = [];
  droppedEntries = 0;
  /** @type {Sample[]} */
  samples = [];
  /** Sentinels included, as the run's ceiling counts it. */
  cost = 0;
  sentinelCost = 0;
  tokens = noTokens();
  /** @type {"none" | "running" | "completed" | "failed" | "crashed"} */
  runStatus = "none";
  /** How the newest run ended. @type {Outcome | undefined} */
  outcome;
  isRollingBack = false;
  /** @type {Overview | undefined} */
  overview;
  lastEventTime = 0;

  /** @type {BudgetLimits} */
  #journaledBudget = {};
  /** @type {Map<string, Attempt>} */
  #byKey = new Map();
  /** The attempt that events now belong to. @type {Attempt | undefined} */
  #current;
  #run = { started: 0, attempts: 0 };
  #earlierWork = 0;

  get budget() {
    return this.overview?.budget ?? this.#journaledBudget;
  }

  get running() {
    return this.#current?.ended === undefined ? this.#current : undefined;
  }

  /** The attempts that no rollback undid, oldest first. */
  get line() {
    return this.attempts.filter((attempt) => !attempt.lineage?.rolledBack);
  }

  /** The codons of the plan after the last one on the line. */
  get upcoming() {
    const plan = this.overview?.plan ?? [];
    const last = this.line.at(-1)?.codonId;
    const reached = plan.findIndex((planned) => planned.codonId === last);
    return last !== undefined && reached < 0 ? [] : plan.slice(reached + 1);
  }

  /**
   * The run's clock, which stands still between runs.
   * @param {number} now
   */
  worked(now) {
    return this.#earlierWork + (this.runStatus === "running" ? Math.max(0, now - this.#run.started) : 0);
  }

  /** @param {Overview} overview */
  annotate(overview) {
    this.overview = overview;
    for (const lineage of overview.attempts) {
      const attempt = this.#byKey.get(`${lineage.runId}/${lineage.index}`);
      if (attempt) attempt.lineage = lineage;
    }
  }

  /** @param {RunEvent} event */
  apply(event) {
    const time = Date.parse(event.timestamp) || this.lastEventTime;
    const attempt = this.#current;
    switch (event.type) {
      case "state.transition":
        this.#transition(event.data.transition, time);
        break;
      case "budget.summary":
        this.#journaledBudget = event.data.ceiling;
        break;
      case "rollback.started":
        this.isRollingBack = true;
        this.#current = undefined;
        break;
      case "codon.waiting":
        if (attempt) attempt.waitsUntil = Date.parse(event.data.until);
        break;
      case "sentinel.output":
        if (attempt) this.#setSentinelCost(attempt, attempt.sentinelCost + event.data.cost, time);
        break;
    }
    this.lastEventTime = time;
    const reading = read(event);
    if (reading) this.#note(reading, time);
  }

  /**
   * Spend comes from transitions, because `token.usage` in older journals does not tell increments
   * from totals.
   * @param {Transition} transition
   * @param {number} time
   */
  #transition({ type, data }, time) {
    switch (type) {
      case "RunStarted":
        this.#endRun("crashed", this.lastEventTime);
        this.#run = { started: time, attempts: 0 };
        this.runStatus = "running";
        this.outcome = undefined;
        return;
      case "RunCompleted":
      case "RunFailed":
        this.outcome = data.outcome;
        return this.#endRun(type === "RunCompleted" ? "completed" : "failed", time);
      case "RunCrashed":
        // It is noticed at the next start, but the work stopped at the last event.
        return this.#endRun("crashed", this.lastEventTime);
      case "CodonStarted":
        return this.#open(`${data.runId}/${this.#run.attempts++}`, data.codonId ?? "", data.loopContext, time);
    }
    const attempt = this.#current;
    if (!attempt) return;
    switch (type) {
      case "CodonTransitioned":
        attempt.status = data.to;
        attempt.failure = data.metadata?.failureReason?.message;
        attempt.overBudget = Boolean(data.metadata?.budgetExceeded);
        if (FINAL.includes(data.to)) attempt.ended = time;
        return;
      case "CostsIncremented":
        return this.#spend(attempt, data.costDelta, (kind) => data.tokensDelta[kind], time);
      case "CodonFinalCostSet": {
        const correction = data.finalCost - attempt.cost;
        return this.#spend(attempt, correction, (kind) => data.finalTokens[kind] - attempt.tokens[kind], time);
      }
      case "SentinelStatesUpdated":
        // This includes the sentinels that keep their output to themselves.
        return this.#setSentinelCost(attempt, Math.max(attempt.sentinelCost, data.totalCost), time);
    }
  }

  /**
   * @param {string} key
   * @param {string} codonId
   * @param {LoopContext | undefined} loop
   * @param {number} started
   */
  #open(key, codonId, loop, started) {
    this.#current = { key, codonId, loop, started, status: "preparing", cost: 0, tokens: noTokens(), sentinelCost: 0 };
    this.attempts.push(this.#current);
    this.#byKey.set(key, this.#current);
  }

  /**
   * @param {"completed" | "failed" | "crashed"} status
   * @param {number} time
   */
  #endRun(status, time) {
    if (this.runStatus !== "running") return;
    if (this.running) Object.assign(this.running, { status: "failed", ended: time });
    this.#earlierWork = this.worked(time);
    this.#current = undefined;
    this.runStatus = status;
    this.isRollingBack = false;
  }

  /**
   * @param {Attempt} attempt
   * @param {number} cost
   * @param {(kind: keyof Tokens) => number} added
   * @param {number} time
   */
  #spend(attempt, cost, added, time) {
    for (const kind of TOKEN_KINDS) {
      const tokens = added(kind) || 0;
      attempt.tokens[kind] += tokens;
      this.tokens[kind] += tokens;
    }
    attempt.cost += cost;
    this.#charge(cost, time);
  }

  /**
   * @param {Attempt} attempt
   * @param {number} total
   * @param {number} time
   */
  #setSentinelCost(attempt, total, time) {
    const cost = total - attempt.sentinelCost;
    attempt.sentinelCost = total;
    this.sentinelCost += cost;
    this.#charge(cost, time);
  }

  /**
   * @param {number} cost
   * @param {number} time
   */
  #charge(cost, time) {
    this.cost += cost;
    this.samples.push({ worked: this.worked(time), cost: this.cost, tokens: allTokens(this.tokens) });
    if (this.samples.length <= MOST_SAMPLES) return;
    // Keep the last sample of each slice of time, so that old and new stay equally fine.
    const slice = this.worked(time) / (MOST_SAMPLES / 2) || 1;
    const sliceOf = (/** @type {Sample | undefined} */ sample) => sample && Math.floor(sample.worked / slice);
    this.samples = this.samples.filter((sample, index, all) => sliceOf(sample) !== sliceOf(all[index + 1]));
  }

  /**
   * @param {Reading} reading
   * @param {number} time
   */
  #note(reading, time) {
    const detail = reading.detail && clip(reading.detail);
    this.entries.push({ ...reading, text: clip(reading.text), detail, time, attempt: this.#current });
    if (this.entries.length <= MOST_ENTRIES) return;
    this.droppedEntries += MOST_ENTRIES / 10;
    this.entries = this.entries.slice(MOST_ENTRIES / 10);
  }
}

// The connection: an ordinary protocol client, plus the two things that the page asks for over HTTP.

import { notify } from "./dialog.js";
import { Execution } from "./execution.js";
import { askForToken, token } from "./token.js";

/** @import { Event as RunEvent, Payloads, Phase } from "./events.js" */
/** @import { Audit, Checkpoint, Diff, Message, Overview } from "./wire.js" */

const RETRY_DELAYS_MS = [500, 1000, 2000, 4000, 8000];
const REQUEST_TIME_MS = 60_000;
/** The plan's file is written a moment after the event that changes it. */
const OVERVIEW_DELAY_MS = 150;
/** Reading the overview takes at most one part in this many of the server's time. */
const REST_PER_READ = 10;
const RESHAPING = ["RunStarted", "RunCompleted", "RunFailed", "CodonStarted", "CodonTransitioned", "CheckpointCreated"];

class Unauthorized extends Error {}

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 */
function address(path, query = {}) {
  const url = new URL(path, location.href);
  url.search = String(new URLSearchParams({ ...query, ...(token() && { token: token() }) }));
  return url;
}

/**
 * @param {URL} url
 * @returns {Promise<unknown>}
 */
async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIME_MS) });
  if (response.status === 401) throw new Unauthorized();
  const body = await response.json();
  if (!response.ok) throw new Error(body.message);
  return body;
}

const getOverview = () => /** @type {Promise<Overview>} */ (get(address("page/overview")));

export class Session {
  execution = new Execution();
  /** @type {"connecting" | "loading" | "open" | "ended" | "lost" | "locked"} */
  state = "connecting";
  /** Why the last try to connect failed, if the server said. */
  problem = "";
  loaded = { events: 0, of: 0 };
  /** Events do not tell waiting for a command from the work between codons. @type {Phase} */
  phase = "working";
  /**
   * Called for each event as it happens, and not for history.
   * @type {((event: RunEvent) => void)[]}
   */
  listeners = [];

  /** Those that wait for an answer, by id. @type {Map<string, Payloads["permission.requested"]>} */
  questions = new Map();

  #changed;
  /** @type {WebSocket | undefined} */
  #socket;
  /** Live events that came while history was loading. @type {RunEvent[]} */
  #early = [];
  #failures = 0;
  #commands = 0;
  #clockOffset = 0;
  #overviewIsStale = false;
  #isRefreshing = false;

  /** @param {() => void} changed */
  constructor(changed) {
    this.#changed = changed;
  }

  get isLive() {
    return this.state === "open" && !this.execution.overview?.readOnly;
  }

  /** By the server's clock, and standing still once nothing runs. */
  get now() {
    return this.isLive ? Date.now() + this.#clockOffset : this.execution.lastEventTime;
  }

  /** The server's verdict on the execution, once no run is going on. */
  get ending() {
    const { overview, runStatus, outcome } = this.execution;
    // The server may be gone before it can be asked.
    if (outcome && !overview?.readOnly) return outcome;
    const isOver = overview?.readOnly || runStatus !== "running";
    return isOver && overview?.state !== "running" ? overview : undefined;
  }

  askForPhase() {
    if (this.isLive && this.#socket?.readyState === WebSocket.OPEN) this.send("plan.status");
  }

  async connect() {
    this.#enter("connecting");
    try {
      this.#open(await getOverview());
    } catch (error) {
      if (error instanceof Unauthorized) {
        this.#enter("locked");
        if (await askForToken()) this.connect();
      } else {
        // A server that cannot be reached gives a TypeError, which explains nothing.
        this.problem = error instanceof Error && !(error instanceof TypeError) ? error.message : "";
        this.#retry();
      }
    }
  }

  /**
   * @param {string} type
   * @param {object} [data]
   */
  send(type, data = {}) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return notify("The command was not sent: the server is gone.");
    this.#socket.send(JSON.stringify({ id: `page-${++this.#commands}`, type, data }));
  }

  /** @param {Checkpoint} checkpoint */
  diff({ from, sha }) {
    return /** @type {Promise<Diff>} */ (get(address("page/diff", { to: sha, ...(from && { from }) })));
  }

  audit() {
    return /** @type {Promise<Audit>} */ (get(address("page/audit")));
  }

  /** @param {Overview} overview */
  #open(overview) {
    this.#clockOffset = Date.parse(overview.now) - Date.now();
    const url = address("ws");
    url.protocol = url.protocol.replace("http", "ws");
    const socket = new WebSocket(url);
    const data = overview.readOnly ? { mode: "readonly" } : { mode: "readandwrite", canAnswer: true };
    socket.addEventListener("open", () => socket.send(JSON.stringify({ type: "handshake", data })));
    socket.addEventListener("message", ({ data }) => {
      this.#receive(JSON.parse(data), overview);
      this.#changed();
    });
    socket.addEventListener("close", () => {
      if (this.isLive && this.execution.runStatus !== "running") this.#enter("ended");
      else this.#retry();
    });
    this.#socket = socket;
  }

  #retry() {
    const delay = RETRY_DELAYS_MS[this.#failures++];
    this.#enter("lost");
    if (delay) setTimeout(() => this.state === "lost" && this.connect(), delay);
  }

  /** @param {Session["state"]} state */
  #enter(state) {
    this.state = state;
    this.#changed();
  }

  /**
   * @param {Message} message
   * @param {Overview} overview
   */
  #receive(message, overview) {
    if (message.type === "handshake.response") {
      this.execution = new Execution();
      this.execution.annotate(overview);
      this.loaded = { events: 0, of: message.data.totalEvents };
      this.#early = [];
      // The server sends the open ones again.
      this.questions.clear();
      this.state = "loading";
      this.send("history.sync");
    } else if (message.type === "history.batch") {
      for (const event of message.data.events) {
        // Whatever follows the handshake's count arrives live as well.
        if (this.loaded.events++ < this.loaded.of) this.#apply(event);
      }
      if (!message.data.hasMore) this.#catchUp(overview);
    } else if (message.type === "plan.status") {
      this.phase = message.data.phase;
    } else if (message.type === "error" && message.data.commandId) {
      notify(message.data.message);
    } else if (this.state === "loading") {
      this.#early.push(message);
    } else {
      this.#applyLive(message);
    }
  }

  /** @param {Overview} overview */
  #catchUp(overview) {
    this.execution.annotate(overview);
    this.state = "open";
    this.#failures = 0;
    this.problem = "";
    for (const event of this.#early.splice(0)) this.#applyLive(event);
    if (!overview.readOnly) this.#refreshOverview();
  }

  /** @param {RunEvent} event */
  #apply(event) {
    try {
      this.execution.apply(event);
    } catch (error) {
      // Another version may have written the journal, and one odd event must not hide the rest.
      console.debug("Passed over an event", event, error);
    }
  }

  /** @param {RunEvent} event */
  #applyLive(event) {
    // This one is the connection's, and its time is not the run's.
    if (event.type === "server.ready") return;
    if (event.type === "permission.requested") this.questions.set(event.data.requestId, event.data);
    if (event.type === "permission.resolved") this.questions.delete(event.data.requestId);
    this.#apply(event);
    for (const listener of this.listeners) listener(event);
    const reshapes = event.type === "state.transition" && RESHAPING.includes(event.data.transition.type);
    if (reshapes || event.type === "server.idle") this.#refreshOverview();
  }

  async #refreshOverview() {
    this.askForPhase();
    this.#overviewIsStale = true;
    if (this.#isRefreshing) return;
    this.#isRefreshing = true;
    for (let rest = 0; this.#overviewIsStale; ) {
      await new Promise((resolve) => setTimeout(resolve, Math.max(rest, OVERVIEW_DELAY_MS)));
      this.#overviewIsStale = false;
      const began = performance.now();
      // If the server is gone, the socket's closing says so.
      const overview = await getOverview().catch(() => undefined);
      if (overview) this.execution.annotate(overview);
      rest = (performance.now() - began) * REST_PER_READ;
      this.#changed();
    }
    this.#isRefreshing = false;
  }
}

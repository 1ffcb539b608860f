// Following the server's own run, as an ordinary protocol client that asks for views.

import { notify } from "./dialog.js";
import { forAPerson } from "./entries.js";
import { address } from "./requests.js";

/** @import { Event as RunEvent } from "./events.js" */
/** @import { Session } from "./session.js" */
/** @import { Message } from "./wire.js" */

/** @param {object} data Of its handshake. */
export function openSocket(data) {
  const url = address("ws");
  url.protocol = url.protocol.replace("http", "ws");
  const socket = new WebSocket(url);
  socket.addEventListener("open", () => socket.send(JSON.stringify({ type: "handshake", data })));
  return socket;
}

export class RunSocket {
  /** @type {Promise<unknown>} */
  closed;
  #session;
  #socket;
  /** The events from before the handshake: how many have come, and how many there are. */
  #history = { received: 0, total: 0 };
  /** Live events that came while history was loading. @type {RunEvent[]} */
  #early = [];
  #hasLastView = false;
  #commands = 0;

  /** @param {Session} session */
  constructor(session) {
    const socket = openSocket({ mode: "readandwrite", canAnswer: true, view: true, linger: true });
    socket.addEventListener("message", ({ data }) => {
      this.#receive(JSON.parse(data));
      session.changed();
    });
    this.closed = new Promise((resolve) => socket.addEventListener("close", resolve));
    this.#session = session;
    this.#socket = socket;
  }

  /**
   * @param {string} type
   * @param {object} data
   */
  send(type, data) {
    if (this.#socket.readyState !== WebSocket.OPEN) return notify("The command was not sent: the server is gone.");
    this.#socket.send(JSON.stringify({ id: `page-${++this.#commands}`, type, data }));
  }

  /** @param {Message} message */
  #receive(message) {
    const session = this.#session;
    if (message.type === "handshake.response") {
      this.#history.total = message.data.totalEvents;
      session.restart();
      this.send("history.sync", {});
    } else if (message.type === "history.batch") {
      for (const event of message.data.events) {
        // Whatever follows the handshake's count arrives live as well.
        if (this.#history.received++ < this.#history.total) session.activity.apply(event);
      }
      session.loaded = this.#history.received / (this.#history.total || 1);
      if (!message.data.hasMore) this.#catchUp();
    } else if (message.type === "execution.view") {
      session.view = message.data;
      this.#hasLastView = !message.data.live;
      this.#leaveIfOver();
    } else if (message.type === "error" && message.data.commandId) {
      notify(forAPerson(message.data.message));
    } else if (session.state === "loading") {
      this.#early.push(message);
    } else {
      this.#applyLive(message);
    }
  }

  #catchUp() {
    for (const event of this.#early.splice(0)) this.#applyLive(event);
    this.#session.enter("open");
    this.#leaveIfOver();
  }

  /** @param {RunEvent} event */
  #applyLive(event) {
    const { questions, activity } = this.#session;
    if (event.type === "permission.requested") questions.set(event.data.requestId, event.data);
    if (event.type === "permission.resolved") questions.delete(event.data.requestId);
    activity.apply(event);
  }

  /** The server waits a few seconds for this. */
  async #leaveIfOver() {
    if (!this.#hasLastView || this.#session.state !== "open") return;
    await this.#session.keepReadable();
    this.#socket.close();
  }
}

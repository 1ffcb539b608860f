// Following what the server reads from disk: any execution but its own run, and the list of them.
// Each goes on until a request fails.

import { get, rest } from "./requests.js";

/** @import { Session } from "./session.js" */

const WHILE_RUNNING_MS = 500;
/** An execution that has ended may be resumed. */
const OTHERWISE_MS = 3000;

/** @param {Session} session */
export async function followExecution(session) {
  for (let position = 0, isFirst = true; ; isFirst = false) {
    const began = performance.now();
    const view = await get("view");
    const rested = rest(began, view.state === "running" ? WHILE_RUNNING_MS : OTHERWISE_MS);
    session.view = view;
    // Only as far as the journal went at first, so that a busy run cannot hold up its next view.
    for (let end = Infinity; position < end; ) {
      const { from, next, length, events } = await get("events", { from: String(position) });
      if (from !== position || (isFirst && end === Infinity)) session.restart();
      for (const event of events) session.activity.apply(event);
      [position, end] = [next, next === from ? next : Math.min(end, length)];
      session.loaded = next / (length || 1);
      session.changed();
    }
    session.enter("open");
    await rested;
  }
}

/** @param {Session} session */
export async function followList(session) {
  for (;;) {
    const began = performance.now();
    [session.executions, session.view] = [await get("executions"), undefined];
    session.enter("open");
    await rest(began, OTHERWISE_MS);
  }
}

// What the page asks of the server over HTTP, and the addresses of its own views.

import { token } from "./token.js";

/** @import { Answers } from "./wire.js" */

const REQUEST_TIME_MS = 60_000;
/** Some answers take a pass over a whole log. Asking again takes at most one part in this many of the server's time. */
const REST_PER_READ = 10;

/** The execution directory that this page has opened. Without one it shows what the server was started on. */
export const opened = new URLSearchParams(location.search).get("execution");

/**
 * The address of the page for any execution that the server may show: one of its list, or a branch.
 * @param {string} directory
 */
export const linkTo = (directory) => `?${new URLSearchParams({ execution: directory })}`;

/** The server answered, and said no. */
export class Refusal extends Error {}
export class Unauthorized extends Refusal {}

/**
 * @param {string} path
 * @param {Record<string, string>} [query]
 */
export function address(path, query = {}) {
  const url = new URL(path, location.href);
  url.search = String(new URLSearchParams({ ...query, ...(token() && { token: token() }) }));
  return url;
}

/**
 * @template {keyof Answers} Name
 * @param {Name} name
 * @param {Record<string, string>} [query]
 * @returns {Promise<Answers[Name]>}
 */
export async function get(name, query = {}) {
  const url = address(`page/${name}`, { ...query, ...(opened && { execution: opened }) });
  const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIME_MS) });
  if (response.status === 401) throw new Unauthorized();
  const body = await response.json();
  if (!response.ok) throw new Refusal(body.message);
  return body;
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Waits before the same thing is asked for again.
 * @param {number} began When the last request began, by `performance.now()`.
 * @param {number} shortest In milliseconds.
 */
export const rest = (began, shortest) => sleep(Math.max(shortest, (performance.now() - began) * REST_PER_READ));

// Numbers and times as people read them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

/** @param {number} amount */
export const dollars = (amount) => `$${amount.toFixed(amount > 0 && amount < 0.1 ? 4 : 2)}`;

/** @param {number} number */
export const compact = (number) => COMPACT.format(number);

/** @param {number} time */
export const clock = (time) => CLOCK.format(time);

/** @param {number} time */
export const moment = (time) => MOMENT.format(time);

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} path */
export const lastPart = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @param {string} sha */
export const shortSha = (sha) => sha.slice(0, 8);

/** @param {number} number */
const twoDigits = (number) => String(number).padStart(2, "0");

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.floor(Math.max(0, milliseconds) / 1000);
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)}h ${twoDigits(minutes % 60)}m`;
  if (minutes > 0) return `${minutes}m ${twoDigits(seconds % 60)}s`;
  return seconds > 0 ? `${seconds}s` : "<1s";
}

/** @param {number} time */
export function age(time) {
  const minutes = Math.floor((Date.now() - time) / 60_000);
  if (minutes >= 48 * 60) return `${count(Math.floor(minutes / (24 * 60)), "day")} ago`;
  if (minutes >= 60) return `${count(Math.floor(minutes / 60), "hour")} ago`;
  return minutes > 0 ? `${count(minutes, "minute")} ago` : "just now";
}

/** @param {Record<string, unknown>} [params] */
export const parameters = (params = {}) =>
  Object.entries(params)
    .map(([name, value]) => {
      if (name !== "$compare") return `${name}=${typeof value === "string" ? value : JSON.stringify(value)}`;
      const { models, trials } = /** @type {{models: string[], trials: number}} */ (value);
      return `--compare ${models.join(",")} --trials ${trials}`;
    })
    .join(" ");

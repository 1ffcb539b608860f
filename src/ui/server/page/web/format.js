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

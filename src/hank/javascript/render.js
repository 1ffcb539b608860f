// Evaluates to the function that calls a translated template.

/**
 * What a template sees as `it`. The two times arrive as text and are handed on as dates.
 * @typedef {object} Context
 * @property {{id: string, timestamp: string, type: string, data: object}[]} events
 * @property {{id: string, name: string, description?: string, startTime: string | Date}} codon
 * @property {{id: string, name: string, description?: string}} sentinel
 * @property {{currentTime: string | Date}} world
 */

/**
 * @param {(it: Context) => unknown} template
 * @param {Context} it
 * @returns {string}
 */
function render(template, it) {
  // A debugging line left in a template must not break it.
  const ignore = () => {};
  Object.assign(globalThis, {
    console: { log: ignore, info: ignore, warn: ignore, error: ignore, debug: ignore },
  });
  it.codon.startTime = new Date(it.codon.startTime);
  it.world.currentTime = new Date(it.world.currentTime);
  // `slice` can cut an emoji in half, and half of one has no UTF-8.
  return String(template(it)).toWellFormed();
}

render;

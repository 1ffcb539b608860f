// Building elements. Strings become text nodes, so nothing that a run says is ever parsed as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes */

/** @type {WeakMap<Element, string>} */
const builtFrom = new WeakMap();

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {string} className
 * @param {Child[]} children
 */
export function span(className, ...children) {
  return html("span", { class: className }, ...children);
}

/**
 * @param {string} label
 * @param {(click: MouseEvent) => void} act
 * @param {string} [className]
 */
export function button(label, act, className = "") {
  const element = html("button", { type: "button", class: className }, label);
  element.addEventListener("click", act);
  return element;
}

/**
 * Leaves the same text alone, so that a selection in it survives and a screen reader stays quiet.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Builds an element's children anew only when what they show has changed, for the same reason.
 * @param {HTMLElement} element
 * @param {unknown} shown
 * @param {() => Child[]} build
 */
export function setChildren(element, shown, build) {
  const key = JSON.stringify(shown);
  if (builtFrom.has(element) && builtFrom.get(element) === key) return;
  builtFrom.set(element, key);
  element.replaceChildren();
  fill(element, {}, build());
}

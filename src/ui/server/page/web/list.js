// A list of any length. Rows are of one height, and only those near the viewport exist.

import { html } from "./dom.js";

const SPARE_ROWS = 12;

/**
 * @template Item
 * @typedef {object} ListOptions
 * @property {string} name Its class, and the start of its rows' ids.
 * @property {string} label
 * @property {number} rowHeight
 * @property {(item: Item) => HTMLElement} row
 * @property {(item: Item) => string} [look] For items that are changed or rebuilt: a row is kept while this stays the same.
 * @property {(item: Item) => void} [pick] Makes rows selectable, by click and by arrow keys.
 * @property {boolean} [follows] Whether it stays at its end as it grows, until it is scrolled away.
 * @property {() => void} [scrolled]
 */

/** @template Item */
export class List {
  element;
  isFollowing;
  /** @type {Item[]} */
  #items = [];
  #selected = -1;
  #options;
  #body = html("div", { class: "list-body", role: "presentation" });
  /** @type {Map<number, {look: unknown, row: HTMLElement}>} */
  #drawn = new Map();
  #lastTop = 0;

  /** @param {ListOptions<Item>} options */
  constructor(options) {
    const { name, label, pick, follows = false, rowHeight } = options;
    this.#options = options;
    this.isFollowing = follows;
    const role = pick ? "listbox" : "list";
    this.element = html("div", { class: `list ${name}`, role, tabindex: 0, "aria-label": label }, this.#body);
    this.element.style.setProperty("--row", `${rowHeight}px`);
    this.element.addEventListener("scroll", () => {
      this.#noticeScroll();
      this.#draw();
      options.scrolled?.();
    });
    if (pick) this.element.addEventListener("keydown", (event) => this.#key(event));
    new ResizeObserver(() => this.show(this.#items, this.#selected)).observe(this.element);
  }

  /**
   * @param {Item[]} items
   * @param {number} [selected]
   */
  show(items, selected = -1) {
    this.#noticeScroll();
    this.#items = items;
    this.#selected = selected;
    this.#body.style.height = `${items.length * this.#options.rowHeight}px`;
    if (this.isFollowing) this.element.scrollTop = this.element.scrollHeight;
    this.#lastTop = this.element.scrollTop;
    this.#draw();
  }

  /**
   * Scrolls as little as brings the row into view.
   * @param {number} index
   */
  reveal(index) {
    const { element } = this;
    const { rowHeight } = this.#options;
    const lowest = (index + 1) * rowHeight - element.clientHeight;
    element.scrollTop = Math.min(index * rowHeight, Math.max(element.scrollTop, lowest));
    this.#lastTop = element.scrollTop;
  }

  #noticeScroll() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    if (!this.#options.follows || clientHeight === 0 || scrollTop === this.#lastTop) return;
    this.isFollowing = scrollHeight - scrollTop - clientHeight < this.#options.rowHeight / 2;
    this.#lastTop = scrollTop;
  }

  #draw() {
    const { rowHeight, look = (/** @type {Item} */ item) => item, pick, name } = this.#options;
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / rowHeight) - SPARE_ROWS);
    const end = Math.min(this.#items.length, Math.ceil((scrollTop + clientHeight) / rowHeight) + SPARE_ROWS);
    for (const [index, drawn] of this.#drawn) {
      if (index >= first && index < end && drawn.look === look(this.#items[index])) continue;
      drawn.row.remove();
      this.#drawn.delete(index);
    }
    /** @type {HTMLElement | null} */
    let next = null;
    for (let index = end - 1; index >= first; index--) {
      let row = this.#drawn.get(index)?.row;
      if (!row) {
        row = this.#make(index);
        this.#body.insertBefore(row, next);
        this.#drawn.set(index, { look: look(this.#items[index]), row });
      }
      row.ariaSetSize = String(this.#items.length);
      if (pick) row.ariaSelected = String(index === this.#selected);
      next = row;
    }
    this.#body.style.paddingTop = `${first * rowHeight}px`;
    if (this.#drawn.has(this.#selected)) this.element.setAttribute("aria-activedescendant", `${name}-${this.#selected}`);
    else this.element.removeAttribute("aria-activedescendant");
  }

  /** @param {number} index */
  #make(index) {
    const { pick, name } = this.#options;
    const row = this.#options.row(this.#items[index]);
    row.classList.add("row");
    row.id = `${name}-${index}`;
    row.role = pick ? "option" : "listitem";
    row.ariaPosInSet = String(index + 1);
    // Not on `click`: in a busy run the row may have moved by the time that the button comes up.
    if (pick) row.addEventListener("mousedown", () => this.#pick(index));
    return row;
  }

  /** @param {number} index */
  #pick(index) {
    this.#selected = index;
    this.isFollowing = false;
    this.#options.pick?.(this.#items[index]);
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    const { scrollTop, clientHeight } = this.element;
    const { rowHeight } = this.#options;
    const last = this.#items.length - 1;
    const page = Math.floor(clientHeight / rowHeight);
    // With nothing selected, Up starts from the bottom of what is in view and Down from its top.
    const top = Math.ceil(scrollTop / rowHeight);
    const [below, above] = this.#selected < 0 ? [Math.min(top + page, last + 1), top - 1] : [this.#selected, this.#selected];
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowUp: below - 1, ArrowDown: above + 1, PageUp: below - page, PageDown: above + page, Home: 0, End: last };
    const wanted = moves[event.key];
    if (wanted === undefined || last < 0) return;
    event.preventDefault();
    const index = Math.max(0, Math.min(last, wanted));
    this.#pick(index);
    this.reveal(index);
  }
}

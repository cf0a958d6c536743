// A table that sorts, shows its rows a page at a time, and saves them as CSV.
import { button, download, h, patch } from "./dom.js";
import { brief, compare, exact } from "./format.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => unknown} [value] to sort by and to save; a column of controls has none
 * @property {(row: Row) => Child} [cell] by default the value
 * @property {string} [kind] classes: `number` aligns right, `minor` hides on a narrow screen, `wide` takes spare room
 * @property {string} [key] tells it from others of its title
 */

/** @param {unknown} value */
function csvCell(value) {
  if (typeof value === "number") return String(value);
  // A spreadsheet would run text that starts like a formula.
  const text = exact(value).replace(/^\s*[=+@-]/, "'$&");
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** @template Row */
export class Table {
  element = h("div", "table");
  /** @type {Row[]} */
  #rows = [];
  /** @type {Column<Row>[]} */
  #columns = [];
  #page = 0;
  #options;

  /**
   * @param {object} options
   * @param {string} options.label
   * @param {Child} options.empty shown if there are no rows
   * @param {number} [options.pageSize]
   * @param {(row: Row) => Record<string, unknown>} [options.attributes] of a row's element
   */
  constructor(options) {
    this.#options = { pageSize: 50, ...options };
    /** @type {{key: string, sign: number} | undefined} without one, the rows keep their order */
    this.order = undefined;
  }

  /** @param {Column<Row>[]} columns @param {Row[]} rows */
  show(columns, rows) {
    this.#columns = columns;
    this.#rows = rows;
    this.#draw();
  }

  /** A button that saves all rows in their order. @param {string} name */
  saveButton(name) {
    return button("Save CSV", () => {
      const columns = this.#columns.filter((column) => column.value);
      const rows = this.#sorted().map((row) => columns.map((column) => column.value?.(row)));
      const lines = [columns.map((column) => column.title), ...rows].map((row) => `${row.map(csvCell).join(",")}\n`);
      download(new Blob(lines, { type: "text/csv" }), name);
    });
  }

  /** Rows without a value come last in either direction. */
  #sorted() {
    const { key, sign = 1 } = this.order ?? {};
    const valueIn = this.#columns.find((column) => (column.key ?? column.title) === key)?.value;
    if (!valueIn) return this.#rows;
    const known = this.#rows.filter((row) => valueIn(row) !== undefined);
    known.sort((first, second) => sign * compare(valueIn(first), valueIn(second)));
    return known.concat(this.#rows.filter((row) => valueIn(row) === undefined));
  }

  /** @param {Column<Row>} column */
  #header({ title, key = title, kind, value }) {
    const sign = this.order?.key === key ? this.order.sign : 0;
    const sort = () => {
      this.order = { key, sign: -sign || 1 };
      this.#page = 0;
      this.#draw();
    };
    return h(
      "th",
      { scope: "col", class: kind, "aria-sort": sign !== 0 && (sign > 0 ? "ascending" : "descending") },
      value ? button(title, sort) : h("span", "unseen", title),
    );
  }

  /** @param {number} first @param {number} shown */
  #pager(first, shown) {
    const total = this.#rows.length;
    const turn = (/** @type {string} */ label, /** @type {number} */ step, /** @type {boolean} */ isLast) => {
      const onclick = () => {
        this.#page += step;
        this.#draw();
      };
      return h("button", { type: "button", "aria-disabled": String(isLast), onclick }, label);
    };
    return h(
      "div",
      "pager actions",
      h("span", "muted", `${first + 1}–${first + shown} of ${total}`),
      turn("Previous", -1, first === 0),
      turn("Next", 1, first + shown === total),
    );
  }

  #draw() {
    const { label, empty, pageSize, attributes } = this.#options;
    if (this.#rows.length === 0) return patch(this.element, h("p", "empty", empty));
    this.#page = Math.max(0, Math.min(this.#page, Math.ceil(this.#rows.length / pageSize) - 1));
    const first = this.#page * pageSize;
    const rows = this.#sorted().slice(first, first + pageSize);
    const headers = this.#columns.map((column) => this.#header(column));
    const cells = (/** @type {Row} */ row) =>
      this.#columns.map(({ kind, cell, value }) => h("td", kind, cell ? cell(row) : brief(value?.(row))));
    const lines = rows.map((row) => h("tr", attributes?.(row), cells(row)));
    const table = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, headers)), h("tbody", {}, lines));
    patch(
      this.element,
      h("div", "scroller", table),
      rows.length < this.#rows.length && this.#pager(first, rows.length),
    );
  }
}

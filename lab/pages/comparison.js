// Trials or runs side by side: overlaid curves, parallel coordinates and a table, which share one choice of rows.
import { COUNTERS, CurveChart } from "./chart.js";
import { button, h, patch } from "./dom.js";
import { brief, exact } from "./format.js";
import { navigate } from "./page.js";
import { ParallelPlot } from "./parallel.js";
import { card, createMenu } from "./parts.js";
import { COLORS, colorClass } from "./scales.js";
import { Table } from "./table.js";

const BEST = 5; // so many have a colour while none is ticked

/**
 * @template Source
 * @typedef {object} Entry
 * @property {string} id
 * @property {string} label
 * @property {string} href
 * @property {Map<string, unknown>} settings
 * @property {number | undefined} value ranks it
 * @property {Series[]} series
 * @property {Source} source
 */

/**
 * @template Source
 * @typedef {object} Contents
 * @property {Entry<Source>[]} entries
 * @property {string} valueName
 * @property {boolean} smallerIsBetter
 * @property {string} metric of the curves
 * @property {string[]} metrics
 * @property {string} counter
 * @property {number[]} [marks]
 * @property {import("./table.js").Column<Entry<Source>>[]} before the columns of settings
 * @property {import("./table.js").Column<Entry<Source>>[]} after
 */

/** The settings that not all entries agree on. @param {Entry<unknown>[]} entries */
function differing(entries) {
  const names = new Set(entries.flatMap((entry) => [...entry.settings.keys()]));
  const differs = (/** @type {string} */ name) =>
    entries.some((entry) => exact(entry.settings.get(name)) !== exact(entries[0].settings.get(name)));
  return [...names].filter((name) => entries.length === 1 || differs(name)).sort();
}

/** @template Source */
export class Comparison {
  /** @type {Contents<Source> | undefined} */
  #contents;
  /** @type {Entry<Source>[]} the best first */
  #ranked = [];
  /** @type {string[]} */
  #names = [];
  /** @type {Map<string, number>} by id; an entry keeps its colour while it has one */
  #colors = new Map();
  /** @type {Entry<Source> | undefined} */
  #pointed;
  #frame = 0;
  #summary = h("span", { class: "muted", role: "status" });
  #clear = button("Show all", () => {
    this.#ticked.clear();
    this.#page.remember("ticked", "");
    this.#plot.clearRanges();
    this.#choose();
  });
  #page;
  #onChoice;
  #ticked;
  #metricMenu;
  #chart;
  #plot;
  #table;

  /**
   * @param {import("./page.js").Page} page
   * @param {object} options
   * @param {string} options.noun
   * @param {string} options.plotTitle
   * @param {string} options.fileName for the CSV
   * @param {Child} [options.controls] beside the parallel coordinates
   * @param {() => void} [options.onChoice] the user has given other entries a colour
   */
  constructor(page, { noun, plotTitle, fileName, controls, onChoice }) {
    this.#page = page;
    this.#onChoice = onChoice;
    this.#ticked = new Set(page.query.get("ticked")?.split(","));
    this.#clear.hidden = true;
    this.#metricMenu = createMenu(page, "metric", "Metric of the curves", () => page.refresh());
    const ownerOf = (/** @type {Series | undefined} */ series) =>
      series && this.#ranked.find((entry) => entry.series.includes(series));
    this.#chart = new CurveChart(page.signal, "Curves", {
      controls: this.#metricMenu.element,
      onPoint: (series) => this.#point(ownerOf(series)),
      onPick: (series) => navigate(ownerOf(series)?.href ?? location.href),
    });
    this.#plot = new ParallelPlot(page.signal, () => this.#choose());
    /** @type {Table<Entry<Source>>} */
    this.#table = new Table({
      label: `${noun}s`,
      empty: `No ${noun} to show.`,
      pageSize: 25,
      attributes: (entry) => ({ onmouseenter: () => this.#point(entry), onmouseleave: () => this.#point(undefined) }),
    });
    const hint = h("span", "muted minor", "Drag along an axis to filter");
    const title = `${noun[0].toUpperCase()}${noun.slice(1)}s`;
    this.element = h(
      "div",
      "stack",
      h("div", "pair", this.#chart.element, card(plotTitle, this.#plot.element, hint, controls)),
      card([title, this.#summary], this.#table.element, this.#clear, this.#table.saveButton(fileName)),
    );
  }

  /** The entries that have a colour. */
  chosen() {
    return this.#ranked.filter((entry) => this.#colors.has(entry.id));
  }

  /** Starts Chart.js, which takes a while, before there is anything to show. The element must be in the document. */
  prepare() {
    if (!this.#contents) this.#chart.draw({ title: "", counter: "", lines: [] });
  }

  /** The element must be in the document. @param {Contents<Source>} contents */
  show(contents) {
    const { entries, valueName, smallerIsBetter, metric, metrics } = contents;
    const rank = (/** @type {Entry<Source>} */ { value }) =>
      value === undefined ? Number.MAX_VALUE : value * (smallerIsBetter ? 1 : -1);
    this.#contents = contents;
    this.#ranked = entries.toSorted((first, second) => rank(first) - rank(second));
    this.#names = differing(entries);
    this.#pointed = entries.find((entry) => entry.id === this.#pointed?.id);
    this.#metricMenu.show(
      metrics.filter((name) => !COUNTERS.has(name)),
      metric,
    );
    const dimensions = this.#names.map((name) => ({
      key: `setting ${name}`,
      title: name,
      values: this.#ranked.map((entry) => entry.settings.get(name)),
    }));
    const values = this.#ranked.map((entry) => entry.value);
    this.#plot.setDimensions([...dimensions, { key: `result ${valueName}`, title: valueName, values }]);
    this.#drawTable();
    this.#drawFigures();
  }

  /** Gives entries other curves. @param {Map<string, Series[]>} curves by id */
  replaceCurves(curves) {
    for (const entry of this.#ranked) entry.series = curves.get(entry.id) ?? entry.series;
    this.#drawSoon();
  }

  #passing() {
    return this.#ranked.filter((_, index) => this.#plot.passes(index));
  }

  #choose() {
    this.#drawTable();
    this.#drawSoon();
    this.#onChoice?.();
  }

  /** @param {Entry<Source> | undefined} entry */
  #point(entry) {
    if (entry === this.#pointed) return;
    this.#pointed = entry;
    this.#drawSoon();
  }

  #drawSoon() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.#drawFigures());
  }

  /** @param {Entry<Source>[]} chosen */
  #giveColors(chosen) {
    const ids = new Set(chosen.map((entry) => entry.id));
    for (const id of this.#colors.keys()) if (!ids.has(id)) this.#colors.delete(id);
    for (const id of ids) {
      if (this.#colors.has(id)) continue;
      const taken = new Set(this.#colors.values());
      const free = Array.from({ length: COLORS }, (_, color) => color).find((color) => !taken.has(color));
      this.#colors.set(id, free ?? this.#colors.size);
    }
  }

  /** @param {Entry<Source>} entry */
  #tickBox({ id, label }) {
    const color = this.#colors.get(id);
    const onchange = () => {
      if (!this.#ticked.delete(id)) this.#ticked.add(id);
      this.#page.remember("ticked", [...this.#ticked].join(","));
      this.#choose();
    };
    return h(
      "label",
      "tick-box",
      h("input", { type: "checkbox", "aria-label": `Compare ${label}`, checked: this.#ticked.has(id), onchange }),
      h("span", `key ${color === undefined ? "" : colorClass(color)}`),
    );
  }

  #drawTable() {
    if (!this.#contents) return;
    const passing = this.#passing();
    const ticked = passing.filter((entry) => this.#ticked.has(entry.id));
    this.#giveColors(ticked.length > 0 ? ticked : passing.slice(0, BEST));
    const total = this.#ranked.length;
    const share = this.#plot.hasRanges() ? `${passing.length} of ${total}` : total;
    patch(this.#summary, ticked.length > 0 ? `${share}, ${ticked.length} ticked` : share);
    this.#clear.hidden = !this.#plot.hasRanges() && ticked.length === 0;
    const settings = this.#names.map((name) => {
      const value = (/** @type {Entry<Source>} */ entry) => entry.settings.get(name);
      const cell = (/** @type {Entry<Source>} */ entry) =>
        h("span", { class: "clipped", title: exact(value(entry)) }, brief(value(entry)));
      const kind = this.#ranked.some((entry) => typeof value(entry) === "number") ? "number" : "";
      return { key: `setting ${name}`, title: name, value, cell, kind };
    });
    const boxes = { title: "Compare", kind: "narrow", cell: (/** @type {Entry<Source>} */ row) => this.#tickBox(row) };
    this.#table.show([boxes, ...this.#contents.before, ...settings, ...this.#contents.after], passing);
  }

  #drawFigures() {
    if (!this.#contents) return;
    const { metric, counter, marks } = this.#contents;
    const named = new Set([...this.chosen(), ...(this.#pointed ? [this.#pointed] : [])]);
    const looks = [...named].map((entry) => ({
      entry,
      index: this.#ranked.indexOf(entry),
      color: this.#colors.get(entry.id),
      isBold: entry === this.#pointed,
    }));
    this.#plot.draw(looks);
    this.#chart.draw({
      title: metric,
      counter,
      marks,
      lines: looks.flatMap(({ entry, color, isBold }) =>
        entry.series.map((series) => ({ label: entry.label, series, color, isBold })),
      ),
      faint: this.#passing().flatMap((entry) => (this.#colors.has(entry.id) ? [] : entry.series)),
      fitsFaint: !this.chosen().some((entry) => this.#ticked.has(entry.id)),
    });
  }
}

// The live curves of one trial or run: a chart for each quantity, with its training and validation values together.
import { COUNTERS, CurveChart } from "./chart.js";
import { button, h } from "./dom.js";

const FIRST_CHARTS = 8;
const MOST_POINTS = 3000; // of a curve; past that it is fetched anew, and so thinned
const SPLIT = /^(train|training|validation|valid|val|test)[_/.](.+)$/;

/** @param {Series[]} all @returns {import("./chart.js").Line[]} */
function linesOf(all) {
  const names = [...new Set(all.map((series) => series.name))];
  const parts = [...new Set(all.map((series) => series.part))];
  return all.map((series) => {
    if (parts.length === 1) return { label: series.name, series, color: names.indexOf(series.name) };
    const label = [series.part, names.length > 1 && (SPLIT.exec(series.name)?.[1] ?? series.name)].filter(Boolean);
    const isDashed = names.length > 1 && series.name.startsWith("train");
    return { label: label.join(", "), series, color: parts.indexOf(series.part), isDashed };
  });
}

/** Follows the curves of something through the API. */
export class CurveFeed {
  /** @type {Series[]} another list after each change */
  series = [];
  /** @type {string | undefined} */
  counter;
  /** @type {string | undefined} */
  #cursor;
  #page;
  #owner;

  /** @param {import("./page.js").Page} page @param {string} owner such as /trials/7 */
  constructor(page, owner) {
    this.#page = page;
    this.#owner = owner;
  }

  /** Takes in what is new, and gives whether the curves have ended. */
  async fetch() {
    const isLong = this.series.some((series) => series.x.length > MOST_POINTS);
    /** @type {Curves} */
    const news = await this.#page.get(`${this.#owner}/curves`, { since: isLong ? undefined : this.#cursor });
    if (news.is_whole || news.series.length > 0) this.series = news.is_whole ? [] : [...this.series];
    for (const added of news.series) {
      const known = this.series.find(({ name, part }) => name === added.name && part === added.part);
      if (known) Object.assign(known, { x: known.x.concat(added.x), y: known.y.concat(added.y) });
      else this.series.push(added);
    }
    this.#cursor = news.cursor;
    this.counter = news.counter ?? this.counter;
    return news.finished;
  }
}

export class MetricCharts {
  #empty = h("p", "card empty", "No metrics yet.");
  #more = button("Show all charts", () => {
    this.#most = Infinity;
    this.#draw(...this.#shown);
  });
  #grid = h("div", "charts");
  element = h("div", "stack", this.#empty, this.#grid, this.#more);
  /** @type {Map<string, CurveChart>} */
  #charts = new Map();
  /** @type {[Series[], string, string]} */
  #shown = [[], "", ""];
  #most = FIRST_CHARTS;
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#signal = signal;
  }

  /** The element must be in the document. @param {Series[]} all @param {string} counter @param {string} main first */
  show(all, counter, main) {
    if (all === this.#shown[0]) return;
    this.#shown = [all, counter, main];
    this.#draw(all, counter, main);
  }

  /** @param {Series[]} all @param {string} counter @param {string} main */
  #draw(all, counter, main) {
    const quantityOf = (/** @type {string} */ name) => SPLIT.exec(name)?.[2] ?? name;
    /** @type {Map<string, Series[]>} */
    const groups = new Map([[quantityOf(main), []]]);
    // Those that training and validation share say more than such as the learning rate.
    for (const series of all.toSorted((first, second) => +SPLIT.test(second.name) - +SPLIT.test(first.name))) {
      if (COUNTERS.has(series.name) || series.name === counter) continue;
      groups.set(quantityOf(series.name), [...(groups.get(quantityOf(series.name)) ?? []), series]);
    }
    const titles = [...groups].filter(([, members]) => members.length > 0).map(([title]) => title);
    const before = [...this.#charts.keys()].join("\n");
    const chartOf = (/** @type {string} */ title) => this.#charts.get(title) ?? new CurveChart(this.#signal, title);
    this.#charts = new Map(titles.slice(0, this.#most).map((title) => [title, chartOf(title)]));
    if (before !== [...this.#charts.keys()].join("\n")) {
      this.#grid.replaceChildren(...[...this.#charts.values()].map((chart) => chart.element));
    }
    this.#empty.hidden = titles.length > 0;
    this.#more.hidden = titles.length <= this.#most;
    for (const [title, chart] of this.#charts) chart.draw({ title, counter, lines: linesOf(groups.get(title) ?? []) });
  }
}

// A card with curves. Chart.js draws the axes, the named lines and their tooltips.
import { button, h, patch } from "./dom.js";
import { brief, metric, tick } from "./format.js";
import { COLORS, colorClass, onThemeChange, spansDecades, theme, ticks, usualRange } from "./scales.js";

/**
 * @typedef {object} Line
 * @property {string} label lines of one label share an entry of the legend
 * @property {Series} series
 * @property {number} [color] an index; without one it has the colour of text, and does not move the axes
 * @property {boolean} [isDashed]
 * @property {boolean} [isBold]
 *
 * @typedef {object} Drawing
 * @property {string} title
 * @property {string} counter what x counts
 * @property {Line[]} lines
 * @property {Series[]} [faint] drawn behind them in grey
 * @property {boolean} [fitsFaint] whether the axes make room for those
 * @property {number[]} [marks] values of x with a vertical line
 */

/** Metrics that only count how far training has got. */
export const COUNTERS = new Set(["epoch", "epochs", "step", "batches", "round", "rounds", "records"]);

const POINTER_REACH = 12; // pixels

/** Whether Chart.js could be loaded. */
const hasLibrary = await new Promise((resolve) => {
  const onload = () => resolve(true);
  const src = new URL("chart.min.js", import.meta.url).href;
  document.head.append(h("script", { src, onload, onerror: () => resolve(false) }));
});

/** @param {Series[]} all @param {"x" | "y"} axis @param {boolean} onlyPositive */
function valuesOf(all, axis, onlyPositive) {
  const values = [];
  for (const series of all) {
    for (const value of series[axis]) if (value !== null && (value > 0 || !onlyPositive)) values.push(value);
  }
  return values;
}

/** The range of an axis. @param {Drawing} drawing @param {"x" | "y"} axis @param {boolean} isLog */
function range({ lines, faint = [], fitsFaint }, axis, isLog) {
  const named = lines.filter((line) => line.color !== undefined).map((line) => line.series);
  const behind = fitsFaint ? faint : [];
  const ends = axis === "x" ? behind.flatMap(({ x }) => [x[0], x[x.length - 1]]) : valuesOf(behind, axis, isLog);
  const values = valuesOf(named, axis, isLog).concat(axis === "y" && ends.length > 0 ? usualRange(ends) : ends);
  if (values.length === 0) return [1, 1];
  return [values.reduce((low, value) => Math.min(low, value)), values.reduce((high, value) => Math.max(high, value))];
}

/** Leaves a margin, which also opens a range of one value. @param {number[]} ends @param {boolean} isLog */
function padded([low, high], isLog) {
  if (isLog) return [low / Math.max(1.01, (high / low) ** 0.04), high * Math.max(1.01, (high / low) ** 0.04)];
  const margin = 0.04 * (high - low || Math.abs(high) || 1);
  return [low - margin, high + margin];
}

/**
 * As the scale's own getPixelForValue, but quick enough for all faint points.
 * @param {ChartScale} scale
 * @param {boolean} isLog
 */
function pixelMap(scale, isLog) {
  const [low, high] = isLog ? [Math.log(scale.min), Math.log(scale.max)] : [scale.min, scale.max];
  const start = scale.getPixelForValue(scale.min);
  const slope = (scale.getPixelForValue(scale.max) - start) / (high - low);
  return (/** @type {number} */ value) => start + slope * ((isLog ? Math.log(value) : value) - low);
}

export class CurveChart {
  #canvas = h("canvas", { role: "img" });
  #message = h("p", "empty");
  #legend = h("ul", "legend");
  #logButton = button("Log scale", () => {
    this.#wantsLog = !this.#isLog;
    this.draw(this.#drawing);
  });
  /** @type {Drawing} */
  #drawing = { title: "", counter: "", lines: [] };
  /** @type {Chart | undefined} */
  #chart;
  /** @type {boolean | undefined} until the user chooses, the values decide */
  #wantsLog;
  #isLog = false;

  /**
   * @param {AbortSignal} signal ends it
   * @param {Child} title
   * @param {object} [options]
   * @param {Child} [options.controls]
   * @param {(series: Series | undefined) => void} [options.onPoint] the pointer has come near a curve, or left it
   * @param {(series: Series) => void} [options.onPick] it has clicked one
   */
  constructor(signal, title, { controls, onPoint, onPick } = {}) {
    const header = h("header", {}, h("h2", {}, title), h("div", "actions", controls, this.#logButton));
    this.element = h("section", "card chart", header, h("div", "plot", this.#canvas, this.#message), this.#legend);
    if (onPoint && onPick) {
      this.#canvas.onmousemove = (event) => {
        const series = this.#nearest(event);
        this.#canvas.style.cursor = series ? "pointer" : "";
        onPoint(series);
      };
      this.#canvas.onmouseleave = () => onPoint(undefined);
      this.#canvas.onclick = (event) => {
        const series = this.#nearest(event);
        if (series) onPick(series);
      };
    }
    onThemeChange(() => this.draw(this.#drawing), signal);
    // The view stays on screen until the next one is ready.
    signal.addEventListener("abort", () => setTimeout(() => this.#chart?.destroy(), 5000));
  }

  /** The card must be in the document. @param {Drawing} drawing */
  draw(drawing) {
    this.#drawing = drawing;
    const isEmpty = drawing.lines.length === 0 && !drawing.faint?.length;
    const entries = new Map(drawing.lines.map((line) => [line.label, line]));
    patch(
      this.#legend,
      [...entries.values()].map(
        ({ label, color, isDashed }) =>
          color !== undefined &&
          label !== drawing.title &&
          h("li", {}, h("span", `key ${colorClass(color)} ${isDashed ? "dashed" : ""}`), label),
      ),
    );
    this.#canvas.setAttribute(
      "aria-label",
      `${drawing.title} by ${drawing.counter}: ${[...entries.keys()].join(", ")}`,
    );
    this.#canvas.style.visibility = isEmpty ? "hidden" : "";
    patch(
      this.#message,
      hasLibrary
        ? isEmpty && drawing.counter && "No points yet."
        : "This dlrun was built without Chart.js (Debian: libjs-chart.js).",
    );
    if (!hasLibrary) return;

    const [low, high] = range(drawing, "y", false);
    this.#isLog = this.#wantsLog ?? spansDecades(low, high);
    this.#logButton.setAttribute("aria-pressed", String(this.#isLog));
    const colors = theme();
    const datasets = drawing.lines.map((line) => this.#dataset(line, colors));
    const options = this.#options(colors, padded(this.#isLog ? range(drawing, "y", true) : [low, high], this.#isLog));
    if (this.#chart) {
      this.#chart.data.datasets = datasets;
      this.#chart.options = options;
      this.#chart.update();
    } else {
      const plugins = [{ id: "faint", beforeDatasetsDraw: (/** @type {Chart} */ chart) => this.#drawBehind(chart) }];
      this.#chart = new Chart(this.#canvas, { type: "line", data: { datasets }, options, plugins });
    }
  }

  /** Whether the y axis has a place for a value. @param {number | null} value @returns {value is number} */
  #holds(value) {
    return value !== null && (value > 0 || !this.#isLog);
  }

  /** @param {Line} line @param {ReturnType<typeof theme>} colors */
  #dataset({ label, series, color, isDashed, isBold }, colors) {
    const stroke = color === undefined ? colors.text : colors.series[color % COLORS];
    return {
      label: series.part && !label.includes(series.part) ? `${label}, ${series.part}` : label,
      data: series.x.map((x, index) => ({ x, y: this.#holds(series.y[index]) ? series.y[index] : Number.NaN })),
      borderColor: stroke,
      backgroundColor: stroke,
      borderWidth: isBold ? 3 : 1.6,
      borderDash: isDashed ? [4, 3] : [],
      borderJoinStyle: "round",
      pointRadius: series.x.length === 1 ? 2.5 : 0,
      pointHoverRadius: 3.5,
      order: isBold ? 0 : 1,
    };
  }

  /** @param {ReturnType<typeof theme>} colors @param {number[]} heights the ends of the y axis */
  #options(colors, heights) {
    const { counter, faint } = this.#drawing;
    const font = { family: colors.font, size: 11 };
    /** @param {number[]} ends @param {boolean} isLog @param {(low: number, high: number) => number[]} ticksOf */
    const axis = ([min, max], isLog, ticksOf) => ({
      type: isLog ? "logarithmic" : "linear",
      min,
      max,
      afterBuildTicks: (/** @type {ChartScale} */ scale) => {
        scale.ticks = ticksOf(min, max).map((value) => ({ value }));
      },
      grid: { color: colors.line, drawBorder: false, tickLength: 0 },
      ticks: { color: colors.muted, font, padding: 6, maxRotation: 0, callback: tick },
    });
    const [first, last] = range(this.#drawing, "x", false);
    const isWhole = Number.isInteger(first) && Number.isInteger(last);
    const margin = 0.015 * (last - first) || 1;
    const x = axis([first - margin, last + margin], false, (low, high) =>
      ticks(low, high, false, Math.min(10, Math.max(4, this.element.clientWidth / 70))).filter(
        (value) => !isWhole || Number.isInteger(value),
      ),
    );
    /** @typedef {{parsed: {x: number, y: number}, dataset: {label: string}}} Item */
    const callbacks = {
      title: (/** @type {Item[]} */ [item]) => `${counter} ${brief(item.parsed.x)}`,
      label: (/** @type {Item} */ item) => ` ${item.dataset.label}: ${metric(item.parsed.y)}`,
    };
    return {
      animation: false,
      parsing: false,
      maintainAspectRatio: false,
      interaction: { mode: "nearest", axis: faint ? "xy" : "x", intersect: false },
      layout: { padding: { top: 4, right: 8 } },
      scales: {
        x: {
          ...x,
          grid: { ...x.grid, drawOnChartArea: false },
          title: { display: true, text: counter, font, color: colors.muted, padding: 0 },
        },
        y: axis(heights, this.#isLog, (low, high) => ticks(low, high, this.#isLog, 6)),
      },
      plugins: { legend: { display: false }, tooltip: { callbacks, titleFont: font, bodyFont: font, boxHeight: 2 } },
    };
  }

  /** A thousand datasets would take Chart.js most of a second, so faint curves go straight onto its canvas.
   * @param {Chart} chart */
  #drawBehind({ ctx, chartArea: area, scales }) {
    const [x, y] = [pixelMap(scales.x, false), pixelMap(scales.y, this.#isLog)];
    const { faint = [], marks = [] } = this.#drawing;
    ctx.save();
    ctx.beginPath();
    ctx.rect(area.left, area.top, area.width, area.height);
    ctx.clip();
    ctx.strokeStyle = ctx.fillStyle = theme().muted;
    ctx.lineWidth = 1 / devicePixelRatio; // a hairline is many times faster to draw
    ctx.globalAlpha = Math.min(1, devicePixelRatio * Math.max(0.08, Math.min(0.45, 2 / Math.sqrt(faint.length))));
    for (const series of faint) {
      ctx.beginPath();
      series.y.forEach((value, index) => {
        if (this.#holds(value)) ctx.lineTo(x(series.x[index]), y(value));
      });
      if (series.x.length === 1 && this.#holds(series.y[0])) {
        ctx.beginPath();
        ctx.arc(x(series.x[0]), y(series.y[0]), 2, 0, 2 * Math.PI);
        ctx.fill();
      }
      ctx.stroke();
    }
    ctx.globalAlpha = 0.6;
    ctx.lineWidth = 1;
    ctx.setLineDash([2, 4]);
    ctx.beginPath();
    for (const mark of marks) {
      ctx.moveTo(Math.round(x(mark)) + 0.5, area.top);
      ctx.lineTo(Math.round(x(mark)) + 0.5, area.bottom);
    }
    ctx.stroke();
    ctx.restore();
  }

  /** The curve with the point nearest to the pointer, if one is within reach. @param {MouseEvent} event */
  #nearest({ offsetX, offsetY }) {
    if (!this.#chart) return undefined;
    const [x, y] = [pixelMap(this.#chart.scales.x, false), pixelMap(this.#chart.scales.y, this.#isLog)];
    let least = POINTER_REACH;
    /** @type {Series | undefined} */
    let found;
    for (const series of [...this.#drawing.lines.map((line) => line.series), ...(this.#drawing.faint ?? [])]) {
      series.y.forEach((value, index) => {
        if (!this.#holds(value)) return;
        const distance = Math.hypot(x(series.x[index]) - offsetX, y(value) - offsetY);
        if (distance < least) [least, found] = [distance, series];
      });
    }
    return found;
  }
}

// Parallel coordinates: an axis for each value, a line for each trial, and ranges on the axes that choose lines.
// The lines are on a canvas. The axes are elements, so that a keyboard and a screen reader reach them.
import { h, patch } from "./dom.js";
import { brief, compare, exact, tick } from "./format.js";
import { COLORS, onThemeChange, spansDecades, theme, ticks, usualRange } from "./scales.js";

/**
 * Heights run from 0 at an axis's foot to 1 at its top. A range is kept in the scale's own numbers, so that it stays on
 * the same values when new trials stretch the axis.
 * @typedef {object} Scale
 * @property {(value: unknown) => number} numberOf NaN for an absent value
 * @property {number} low
 * @property {number} high
 * @property {number} step of a key press, as a height
 * @property {{height: number, text: string}[]} ticks
 * @property {(number: number, isUpper: boolean) => string} describe a range's end
 * @property {string} meaning if it changes, the numbers mean other values
 *
 * @typedef {{key: string, title: string, values: unknown[]}} Dimension it has a value for each line
 * @typedef {{index: number, color?: number, isBold?: boolean}} Highlight
 */

const MOST_LEVELS = 6; // numbers with no more different values are spaced evenly
const MOST_LABELS = 12;
const LEAST_DRAG = 4; // pixels; a shorter one is a click

const keyOf = (/** @type {unknown} */ value) => JSON.stringify(value);

/** @param {number[]} numbers @param {boolean} areResults the best first; the far worse share one place @returns {Scale} */
function continuousScale(numbers, areResults) {
  const ends = [Math.min(...numbers), Math.max(...numbers)];
  const worse = numbers[0] === ends[0] ? 1 : 0;
  const [least, most] = areResults ? ends.with(worse, usualRange(numbers)[worse]) : ends;
  const isLog = spansDecades(least, most);
  const measure = isLog ? Math.log : Number;
  const room = 0.1 * (measure(most) - measure(least));
  const [low, high] = [measure(least) - (least > ends[0] ? room : 0), measure(most) + (most < ends[1] ? room : 0)];
  const numberOf = (/** @type {any} */ value) => (value < least ? low : value > most ? high : measure(value));
  const marks = ticks(least, most, isLog, 6).map((value) => ({
    height: (measure(value) - low) / (high - low),
    text: tick(value),
  }));
  if (least > ends[0] || most < ends[1]) marks.push({ height: worse, text: "worse" });
  const describe = (/** @type {number} */ number) => brief(isLog ? Math.exp(number) : number);
  return { numberOf, low, high, step: 0.05, ticks: marks, describe, meaning: isLog ? "log" : "linear" };
}

/** @param {unknown[]} values @param {boolean} areResults @returns {Scale} */
function scaleOf(values, areResults) {
  const given = values.filter((value) => value !== undefined);
  const numbers = given.filter((value) => typeof value === "number");
  if (numbers.length === given.length && new Set(numbers).size > (areResults ? 1 : MOST_LEVELS)) {
    return continuousScale(numbers, areResults);
  }
  const levels = [...new Map((areResults ? given : values).map((value) => [keyOf(value), value])).values()];
  levels.sort(compare);
  const places = new Map(levels.map((value, index) => [keyOf(value), index]));
  return {
    numberOf: (value) => places.get(keyOf(value)) ?? Number.NaN,
    low: -0.5,
    high: Math.max(1, levels.length) - 0.5,
    step: 1 / Math.max(1, levels.length),
    ticks: levels
      .map((value, index) => ({
        height: (index + 0.5) / levels.length,
        text: value === undefined ? "not set" : brief(value),
      }))
      .filter((_, index) => index % Math.ceil(levels.length / MOST_LABELS) === 0),
    describe: (number, isUpper) => brief(levels[isUpper ? Math.floor(number) : Math.ceil(number)]),
    meaning: exact(levels),
  };
}

const percent = (/** @type {number} */ height) => `${100 * height}%`;
const clamp = (/** @type {number} */ height) => Math.max(0, Math.min(1, height));

class Axis {
  /** @type {[number, number] | undefined} in the scale's numbers; an end that is not set is infinite */
  range;
  /** @type {number[]} */
  numbers = [];
  scale = scaleOf([], false);
  title = "";
  #label = h("div", "axis-title");
  #ticks = h("div", { "aria-hidden": "true" });
  #brush = h("div", "brush");
  #handles = [0, 1].map(() =>
    h("div", { class: "handle", role: "slider", tabindex: 0, "aria-orientation": "vertical" }),
  );
  track = h("div", "track", this.#ticks, this.#brush, this.#handles.toReversed());
  element = h("div", "axis", this.#label, this.track);
  #onBrush;

  /** @param {() => void} onBrush */
  constructor(onBrush) {
    this.#onBrush = onBrush;
    this.track.onpointerdown = (event) => this.#drag(event);
    this.#handles.forEach((handle, end) => {
      handle.onkeydown = (event) => this.#press(event, end);
    });
  }

  /** @param {Dimension} dimension @param {boolean} areResults */
  show({ title, values }, areResults) {
    const scale = scaleOf(values, areResults);
    if (scale.meaning !== this.scale.meaning) this.range = undefined;
    this.scale = scale;
    this.title = title;
    this.numbers = values.map(scale.numberOf);
    patch(this.#label, h("span", { title }, title));
    patch(
      this.#ticks,
      scale.ticks.map(({ height, text }) => h("span", { class: "tick", style: { bottom: percent(height) } }, text)),
    );
    this.place();
  }

  /** @param {number} number */
  heightOf(number) {
    return (number - this.scale.low) / (this.scale.high - this.scale.low);
  }

  /** The heights of the range's lower and upper end. */
  #ends() {
    return this.range?.map((number) => clamp(this.heightOf(number))) ?? [0, 1];
  }

  /** @param {number[]} heights */
  #choose(heights) {
    const { low, high } = this.scale;
    const [lower, upper] = [Math.min(...heights), Math.max(...heights)];
    const [isFoot, isTop] = [lower < 1e-6, upper > 1 - 1e-6];
    this.range =
      isFoot && isTop
        ? undefined
        : [isFoot ? -Infinity : low + lower * (high - low), isTop ? Infinity : low + upper * (high - low)];
    this.place();
    this.#onBrush();
  }

  /** Puts the brush and its handles where the range is. */
  place() {
    const ends = this.#ends();
    const { low, high, describe } = this.scale;
    this.element.classList.toggle("brushed", this.range !== undefined);
    Object.assign(this.#brush.style, { bottom: percent(ends[0]), height: percent(ends[1] - ends[0]) });
    this.#handles.forEach((handle, end) => {
      handle.style.bottom = percent(ends[end]);
      handle.setAttribute("aria-label", `${end ? "Highest" : "Lowest"} ${this.title}`);
      handle.setAttribute("aria-valuenow", (100 * ends[end]).toFixed());
      handle.setAttribute("aria-valuetext", describe(low + ends[end] * (high - low), end === 1));
    });
  }

  /** Moves a handle, or the whole range, or draws a new one. A click clears it. @param {PointerEvent} start */
  #drag(start) {
    const box = this.track.getBoundingClientRect();
    const heightAt = (/** @type {PointerEvent} */ event) => clamp((box.bottom - event.clientY) / box.height);
    const ends = this.#ends();
    const held = this.#handles.indexOf(/** @type {HTMLDivElement} */ (start.target));
    const isSliding = this.range && start.target === this.#brush;
    let hasMoved = false;
    this.track.setPointerCapture(start.pointerId);
    this.track.onpointermove = (event) => {
      hasMoved ||= Math.abs(event.clientY - start.clientY) >= LEAST_DRAG;
      if (!hasMoved) return;
      const shift = Math.max(-ends[0], Math.min(1 - ends[1], heightAt(event) - heightAt(start)));
      if (isSliding) this.#choose(ends.map((height) => height + shift));
      else this.#choose([held >= 0 ? ends[1 - held] : heightAt(start), heightAt(event)]);
    };
    this.track.onlostpointercapture = () => {
      this.track.onpointermove = null;
      if (!hasMoved && held < 0) this.#choose([0, 1]);
    };
  }

  /** @param {KeyboardEvent} event @param {number} end */
  #press(event, end) {
    const { step } = this.scale;
    const move = { ArrowUp: step, ArrowRight: step, ArrowDown: -step, ArrowLeft: -step, End: 1, Home: -1 }[event.key];
    if (move === undefined && event.key !== "Escape") return;
    event.preventDefault();
    const ends = this.#ends();
    ends[end] = (end ? Math.max : Math.min)(ends[1 - end], clamp(ends[end] + (move ?? 0)));
    this.#choose(move === undefined ? [0, 1] : ends);
  }
}

export class ParallelPlot {
  #canvas = h("canvas", { "aria-hidden": "true" });
  #row = h("div", "axes");
  element = h("div", "scroller", h("div", "parallel", this.#canvas, this.#row));
  /** @type {Map<string, Axis>} */
  #axes = new Map();
  /** @type {Highlight[]} */
  #highlights = [];
  #count = 0;
  #paintedWidth = 0;
  #onBrush;

  /** @param {AbortSignal} signal ends it @param {() => void} onBrush */
  constructor(signal, onBrush) {
    this.#onBrush = onBrush;
    const observer = new ResizeObserver(() => this.#canvas.clientWidth !== this.#paintedWidth && this.#paint());
    observer.observe(this.#canvas);
    signal.addEventListener("abort", () => observer.disconnect());
    onThemeChange(() => this.#paint(), signal);
  }

  /** @param {Dimension[]} dimensions the last is the result; the lines are in order, the best first */
  setDimensions(dimensions) {
    const before = [...this.#axes.keys()].join("\n");
    this.#axes = new Map(dimensions.map(({ key }) => [key, this.#axes.get(key) ?? new Axis(this.#onBrush)]));
    for (const each of dimensions) this.#axes.get(each.key)?.show(each, each === dimensions.at(-1));
    this.#count = dimensions[0].values.length;
    if (before === [...this.#axes.keys()].join("\n")) return;
    this.#row.replaceChildren(...[...this.#axes.values()].map((axis) => axis.element));
  }

  /** Whether a line lies within all ranges. @param {number} index */
  passes(index) {
    for (const { range, numbers } of this.#axes.values()) {
      if (range && !(numbers[index] >= range[0] && numbers[index] <= range[1])) return false;
    }
    return true;
  }

  hasRanges() {
    return [...this.#axes.values()].some((axis) => axis.range);
  }

  clearRanges() {
    for (const axis of this.#axes.values()) {
      axis.range = undefined;
      axis.place();
    }
  }

  /** @param {Highlight[]} highlights the first lies on top */
  draw(highlights) {
    this.#highlights = highlights;
    this.#paint();
  }

  #paint() {
    const canvas = this.#canvas;
    const box = canvas.getBoundingClientRect();
    const context = canvas.getContext("2d");
    if (!context) return;
    this.#paintedWidth = canvas.clientWidth;
    canvas.width = Math.round(box.width * devicePixelRatio);
    canvas.height = Math.round(box.height * devicePixelRatio);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.lineJoin = "round";
    const places = [...this.#axes.values()].map((axis) => {
      const { left, width, bottom, height } = axis.track.getBoundingClientRect();
      return { axis, x: left + width / 2 - box.left, foot: bottom - box.top, height };
    });
    /** @param {number} index @param {number} alpha */
    const stroke = (index, alpha) => {
      context.globalAlpha = Math.min(1, alpha);
      context.beginPath();
      let isBroken = true;
      for (const { axis, x, foot, height } of places) {
        const y = foot - height * axis.heightOf(axis.numbers[index]);
        if (isBroken) context.moveTo(x, y);
        else context.lineTo(x, y);
        isBroken = Number.isNaN(y);
      }
      context.stroke();
    };
    const colors = theme();
    const indices = Array.from({ length: this.#count }, (_, index) => index);
    const passing = new Set(indices.filter((index) => this.passes(index)));
    const strength = (/** @type {number} */ lines) => devicePixelRatio * Math.min(0.7, 4 / Math.sqrt(lines));
    context.strokeStyle = colors.muted;
    context.lineWidth = 1 / devicePixelRatio;
    for (const index of indices) {
      const alpha = passing.has(index)
        ? strength(passing.size) * (1 - (0.7 * index) / this.#count)
        : strength(this.#count) * 0.15;
      stroke(index, alpha);
    }
    for (const { index, color, isBold } of this.#highlights.toReversed()) {
      context.strokeStyle = color === undefined ? colors.text : colors.series[color % COLORS];
      context.lineWidth = isBold ? 3 : 1.6;
      stroke(index, 1);
    }
  }
}

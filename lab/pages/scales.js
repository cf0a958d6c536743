// What the curves and the parallel coordinates share: ranges, ticks and colours.

export const COLORS = 8;
const LEAST_FOR_OUTLIERS = 8; // values

/** The class that gives an element the colour of a series. @param {number} index */
export const colorClass = (index) => `series-${index % COLORS}`;

/** The colours of style.css, as they are for the present light or dark scheme. */
export function theme() {
  const style = getComputedStyle(document.documentElement);
  const read = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`).trim();
  return {
    text: read("text"),
    muted: read("muted"),
    line: read("line"),
    surface: read("surface"),
    font: style.fontFamily,
    series: Array.from({ length: COLORS }, (_, index) => read(`series-${index}`)),
  };
}

/** @param {() => void} redraw @param {AbortSignal} signal */
export function onThemeChange(redraw, signal) {
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw, { signal });
}

/** Whether a range is better shown by its logarithm. @param {number} low @param {number} high */
export const spansDecades = (low, high) => low > 0 && high / low >= 20;

/**
 * The least and the greatest of some numbers, without those that lie far outside their middle half. One trial that
 * diverges would otherwise press all others flat.
 * @param {number[]} values at least one
 */
export function usualRange(values) {
  const sorted = Float64Array.from(values).sort();
  const measure = sorted[0] > 0 ? Math.log : Number;
  const [lower, upper] = [0.25, 0.75].map((share) => measure(sorted[Math.round(share * (sorted.length - 1))]));
  const reach = (sorted.length >= LEAST_FOR_OUTLIERS && 3 * (upper - lower)) || Infinity;
  const low = sorted.find((value) => measure(value) >= lower - reach);
  return [low ?? sorted[0], sorted.findLast((value) => measure(value) <= upper + reach) ?? sorted[0]];
}

/**
 * About `most` round values from `low` to `high`.
 * @param {number} low
 * @param {number} high
 * @param {boolean} isLog
 * @param {number} most
 * @returns {number[]}
 */
export function ticks(low, high, isLog, most) {
  const tidy = (/** @type {number} */ value) => Number(value.toPrecision(12));
  if (isLog && high / low >= 8) {
    const first = Math.floor(Math.log10(low));
    const powers = Array.from({ length: Math.ceil(Math.log10(high)) - first + 1 }, (_, index) => first + index);
    const choices = [[1, 2, 5], [1, 3], [1]].map((factors) =>
      powers
        .flatMap((power) => factors.map((factor) => Number(`${factor}e${power}`)))
        .filter((value) => value >= low && value <= high),
    );
    const chosen = choices.find((values) => values.length <= most + 1) ?? choices[2];
    return chosen.filter((_, index) => index % Math.ceil(chosen.length / (most + 1)) === 0);
  }
  const least = high / most - low / most;
  if (!(least > Math.abs(high) * 1e-12)) return [low];
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => tidy((first + index) * step));
}

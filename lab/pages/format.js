// Values as short text. What is absent gives "".

/** Four digits, so that a column lines up. Null is the API's NaN. @param {number | null | undefined} value */
export function metric(value) {
  if (value === undefined) return "";
  if (value === null) return "NaN";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e7)) return value.toExponential(3).replace("+", "");
  return size >= 1000 ? value.toFixed(0) : value.toPrecision(4);
}

/** Any value, and a number without trailing zeros. @param {unknown} value */
export function brief(value) {
  if (Number.isSafeInteger(value)) return String(value);
  if (typeof value === "number") return metric(value).replace(/(\.\d*?[1-9])0+(?=e|$)|\.0+(?=e|$)/, "$1");
  return exact(value);
}

/** A round number on an axis, with all the digits that it has. @param {number} value */
export function tick(value) {
  const size = Math.abs(value);
  const short = Number(value.toPrecision(10));
  return size !== 0 && (size < 1e-4 || size >= 1e7) ? short.toExponential().replace("+", "") : String(short);
}

/** @param {unknown} value */
export const exact = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** @param {number | undefined} seconds */
export function duration(seconds) {
  if (seconds === undefined) return "";
  const whole = Math.max(0, Math.round(seconds));
  const minutes = Math.floor(whole / 60);
  const hours = Math.floor(minutes / 60);
  if (whole < 60) return `${whole} s`;
  if (minutes < 60) return `${minutes} min ${whole % 60} s`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

/** In the browser's time zone; the year takes the hour's place if it is another. @param {number | undefined} time */
export function moment(time) {
  if (time === undefined) return "";
  const date = new Date(1000 * time);
  const day = `${date.getDate()} ${MONTHS[date.getMonth()]}`;
  return date.getFullYear() === new Date().getFullYear()
    ? `${day}, ${date.toTimeString().slice(0, 5)}`
    : `${day} ${date.getFullYear()}`;
}

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, size * 1.0005)) / 3));
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

/** Such as "Stopping killed" from STOPPING_KILLED. @param {string} name */
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).toLowerCase().replaceAll("_", " ");

/**
 * An order for values of any kind: numbers, then the others as text in which digits count by their value.
 * @param {unknown} first
 * @param {unknown} second
 */
export function compare(first, second) {
  if (typeof first === "number") return typeof second === "number" ? first - second : -1;
  if (typeof second === "number") return 1;
  collator ??= new Intl.Collator("en", { numeric: true });
  return collator.compare(exact(first), exact(second));
}

/** @type {Intl.Collator | undefined} made on first use, which takes milliseconds */
let collator;

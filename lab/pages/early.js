// Asks for the slowest answer of all, an experiment's comparison, while the browser still loads the other modules.
import { call } from "./api.js";

/** @param {string} experiment its id @param {URLSearchParams} query the page's */
const parametersOf = (experiment, query) => ({ experiment, brief: true, metric: query.get("metric") ?? undefined });

const [, id] = /^\/experiments\/(\d+)$/.exec(location.pathname) ?? [];
const asked = parametersOf(id, new URLSearchParams(location.search));
let answer = id ? call("GET", "/comparison", asked) : undefined;
answer?.catch(() => undefined); // the view hears of it

/** @param {import("./page.js").Page} page @param {string} experiment its id */
export function getComparison(page, experiment) {
  const parameters = parametersOf(experiment, page.query);
  const early = JSON.stringify(parameters) === JSON.stringify(asked) ? answer : undefined;
  answer = undefined;
  return early?.finally(() => page.signal.throwIfAborted()) ?? page.get("/comparison", parameters);
}

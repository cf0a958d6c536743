// The pieces that views are put together from.
import { call } from "./api.js";
import { button, dialog, h, link, patch } from "./dom.js";
import { exact, words } from "./format.js";

/** @typedef {import("./page.js").Page} Page */

const TONES = new Map(
  Object.entries({
    busy: "ACTIVE RUNNING",
    good: "COMPLETED",
    bad: "ERROR FAILED DAMAGED",
    waiting: "PAUSED QUEUED WAITING PENDING ASSIGNED STARTING STOPPING UNFINISHED",
  }).flatMap(([tone, states]) => states.split(" ").map((state) => [state, tone])),
);

/** @param {string} state */
export function badge(state) {
  const shown = state.startsWith("STOPPING") ? "STOPPING" : state;
  return h("span", `state ${TONES.get(shown) ?? ""}`, words(shown));
}

/** @param {number} share from 0 to 1 */
export const meter = (share) => h("span", "meter", h("span", { style: { width: `${100 * Math.min(1, share)}%` } }));

/** Text that may be too long for its cell. @param {string} text @param {string} [href] */
export const clipped = (text, href) => h(href ? "a" : "span", { class: "clipped", title: text, href }, text);

/** @param {Child} title @param {Child} body @param {...Child} controls */
export const card = (title, body, ...controls) =>
  h("section", "card", h("header", {}, h("h2", {}, title), h("div", "actions", controls)), body);

/**
 * The top of a view.
 * @param {{trail?: [string, string][], title: string, state?: string, about?: Child, actions?: Child}} parts
 */
export const heading = ({ trail, title, state, about, actions }) =>
  h(
    "div",
    "heading",
    h(
      "div",
      "titles",
      trail &&
        h(
          "nav",
          { "aria-label": "Trail" },
          trail.map(([href, text]) => link(href, text)),
        ),
      h("div", "title", h("h1", {}, title), state && badge(state)),
      about && h("p", "muted", about),
    ),
    h("div", "actions", actions),
  );

/** Names and values; those without a value are left out. @param {string} kind @param {[string, Child][]} pairs */
function terms(kind, pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  const entry = (/** @type {[string, Child]} */ [name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return given.length > 0 ? h("dl", kind, given.map(entry)) : h("p", "empty", "None.");
}

/** A row of figures. @param {[string, Child][]} pairs */
export const facts = (pairs) => terms("facts", pairs);

/** A list of values by name. @param {Record<string, any>} values @param {(value: any) => string} [format] */
export const properties = (values, format = exact) =>
  terms(
    "properties",
    Object.entries(values)
      .sort(([first], [second]) => (first < second ? -1 : 1))
      .map(([name, value]) => [name, format(value) || '""']),
  );

/**
 * A menu whose choice stays in the address.
 * @param {Page} page
 * @param {string} name in the query
 * @param {string} label
 * @param {() => unknown} onChange
 */
export function createMenu(page, name, label, onChange) {
  const element = h("select", { name, "aria-label": label });
  element.onchange = () => {
    page.remember(name, element.value);
    onChange();
  };
  /** @param {string[]} values @param {string} chosen @param {(value: string) => string} [text] */
  const show = (values, chosen, text = String) => {
    patch(
      element,
      [...new Set([...values, chosen])].map((value) => h("option", { value }, text(value))),
    );
    if (element.value !== chosen) element.value = chosen;
  };
  return { element, show };
}

/**
 * A search field and menus over a list. Their choices stay in the address.
 * @template Row
 * @param {Page} page
 * @param {(row: Row) => string} textOf what is searched
 * @param {Record<string, (row: Row) => string>} fields each gets a menu of the values that occur
 * @param {(rows: Row[]) => void} onRows gets those that pass
 */
export function createFilters(page, textOf, fields, onRows) {
  /** @type {Row[]} */
  let rows = [];
  const search = h("input", { type: "search", name: "q", placeholder: "Search", "aria-label": "Search" });
  const menus = Object.entries(fields).map(([name, get]) => ({ name, get, ...createMenu(page, name, name, apply) }));
  function apply() {
    const wanted = search.value.toLowerCase().split(/\s+/);
    let passing = rows.filter((row) => wanted.every((word) => textOf(row).toLowerCase().includes(word)));
    for (const { name, get, show } of menus) {
      const chosen = page.query.get(name) ?? "";
      show(["", ...rows.map(get).sort()], chosen, (value) => value || `Any ${name}`);
      if (chosen) passing = passing.filter((row) => get(row) === chosen);
    }
    onRows(passing);
  }
  search.value = page.query.get("q") ?? "";
  search.oninput = () => {
    page.remember("q", search.value);
    apply();
  };
  const element = h("div", "filters", search, ...menus.map((menu) => menu.element));
  const show = (/** @type {Row[]} */ all) => {
    rows = all;
    apply();
  };
  return { element, show };
}

/**
 * A button that posts to a route. With a warning it asks first.
 * @param {Page} page
 * @param {string} verb the route's last segment
 * @param {string} kind such as "trial"
 * @param {number} id
 * @param {string} [warning]
 */
export function actionButton(page, verb, kind, id, warning) {
  const act = async () => {
    if (warning && !(await dialog(`${words(verb)} ${kind} ${id}?`, warning, `${words(verb)} ${kind}`))) return;
    await page.attempt(() => call("POST", `/${kind}s/${id}/${verb}`));
  };
  const element = button(words(verb), act, verb === "kill" ? "danger" : undefined);
  element.setAttribute("aria-label", `${words(verb)} ${kind} ${id}`);
  return element;
}

/** @param {Page} page @param {Trial} trial @param {{owner: string}} experiment */
export const killTrialButton = (page, trial, experiment) =>
  page.mayChange(experiment) &&
  !trial.ended &&
  !trial.state.startsWith("STOPPING") &&
  actionButton(page, "kill", "trial", trial.id, "It ends at once and for good. The other trials go on.");

/** What a failure says, if there was one. @param {string | undefined} problem */
export const problemNote = (problem) => problem && h("p", "callout", problem);

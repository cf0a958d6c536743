// The tabs of an experiment's page.
import { call } from "../api.js";
import { Comparison } from "../comparison.js";
import { button, h, link, patch } from "../dom.js";
import { getComparison } from "../early.js";
import { checkpointColumns } from "../files.js";
import { count, duration, metric } from "../format.js";
import { badge, card, killTrialButton, meter } from "../parts.js";
import { Table } from "../table.js";

/**
 * @typedef {import("../page.js").Page} Page
 * @typedef {object} Tab
 * @property {HTMLElement} element
 * @property {() => Promise<unknown> | undefined} fetch
 * @property {() => void} [prepare] uses the time until its data come
 * @property {(experiment: WholeExperiment, fetched: any) => void} show
 */
/** @typedef {import("../table.js").Column<import("../comparison.js").Entry<Trial>>} TrialColumn */

const COUNTER_OF_UNIT = new Map(Object.entries({ epochs: "epoch", batches: "step", rounds: "round" }));
const MOST_CHIPS = 40;
const MOST_DETAILED = 50; // trials in a comparison that gives each its 200 points

/** What the lengths of rungs count. @param {WholeExperiment} experiment */
const unitOf = ({ config: { searcher } }) => searcher.max_length?.unit ?? searcher.time_metric ?? "";

/** @param {Page} page @param {WholeExperiment} experiment @returns {{before: TrialColumn[], after: TrialColumn[]}} */
function trialColumns(page, experiment) {
  /** @param {string} title @param {(trial: Trial) => number | undefined} get @param {(value: any) => string} [format] */
  const number = (title, get, format) =>
    /** @type {TrialColumn} */ ({
      title,
      kind: "number",
      value: ({ source }) => get(source),
      cell: format && (({ source }) => format(get(source))),
    });
  const hasRungs = experiment.brackets[0].rungs.length > 1;
  return {
    before: [
      { title: "Trial", kind: "narrow", value: ({ source }) => source.id, cell: ({ id, href }) => link(href, id) },
      {
        title: "State",
        value: ({ source }) => source.state,
        cell: ({ source }) => h("span", { title: source.problem ?? source.reason }, badge(source.state)),
      },
      { ...number("Best", (trial) => trial.best_value, metric), kind: "number strong" },
      number("Latest", (trial) => trial.latest_value, metric),
    ],
    after: [
      { ...number(experiment.counter ?? "Length", (trial) => trial.length), key: "length" },
      ...(hasRungs ? [number("Bracket", (trial) => trial.bracket), number("Rung", (trial) => trial.rung)] : []),
      number("Restarts", (trial) => trial.restarts),
      number("Time", (trial) => trial.seconds, duration),
      { title: "Actions", kind: "controls", cell: ({ source }) => killTrialButton(page, source, experiment) },
    ],
  };
}

/** @param {Page} page @param {string} id @returns {Tab} */
export function trialsTab(page, id) {
  /** @type {{metric?: string, curves: Map<string, Series[]>}} */
  let detail = { curves: new Map() };
  let timer = 0;
  /** @type {string | undefined} the metric, if its curves are coarse */
  let coarse;
  // In a large search each curve has few points, so those with a colour are fetched again on their own.
  const refine = async (/** @type {string} */ metric) => {
    const chosen = comparison.chosen().slice(0, MOST_DETAILED);
    if (chosen.length === 0) return;
    /** @type {{trials: Trial[]}} */
    const { trials } = await page.get("/comparison", { trials: chosen.map((entry) => entry.id), metric });
    detail = { metric, curves: new Map(trials.map((trial) => [String(trial.id), trial.series ?? []])) };
    if (metric === coarse) comparison.replaceCurves(detail.curves);
  };
  const refineSoon = () => {
    clearTimeout(timer);
    // If that fails the coarse curves stay, and the page's own polling tells of a server that has gone.
    timer = setTimeout(() => coarse && refine(coarse).catch(() => undefined), 100);
  };
  /** @type {Comparison<Trial>} */
  const comparison = new Comparison(page, {
    noun: "trial",
    plotTitle: "Hyperparameters",
    fileName: `experiment-${id}.csv`,
    onChoice: refineSoon,
  });
  return {
    element: comparison.element,
    fetch: () => getComparison(page, id),
    prepare: () => comparison.prepare(),
    /** @param {{trials: Trial[], metric: string, metrics: string[]}} compared */
    show(experiment, compared) {
      const { counter = "length", brackets } = experiment;
      const countsRungs = [unitOf(experiment), COUNTER_OF_UNIT.get(unitOf(experiment))].includes(counter);
      comparison.show({
        entries: compared.trials.map((trial) => ({
          id: String(trial.id),
          label: `Trial ${trial.id}`,
          href: `/trials/${trial.id}`,
          settings: new Map(Object.entries(trial.hyperparameters)),
          // As for the experiment's best, a trial that has failed does not rank.
          value: trial.state === "ERROR" ? undefined : trial.best_value,
          series: (detail.metric === compared.metric && detail.curves.get(String(trial.id))) || trial.series || [],
          source: trial,
        })),
        valueName: experiment.metric,
        smallerIsBetter: experiment.smaller_is_better,
        metric: compared.metric,
        metrics: compared.metrics,
        counter,
        marks: countsRungs ? brackets[0].rungs.slice(0, -1) : [],
        ...trialColumns(page, experiment),
      });
      coarse = compared.trials.length > MOST_DETAILED ? compared.metric : undefined;
      refineSoon();
    },
  };
}

/** @param {WholeExperiment} experiment @param {number} index of the bracket @param {Trial[]} all the best first */
function bracketCard(experiment, index, all) {
  const { trials: planned, concurrent, rungs } = experiment.brackets[index];
  const trials = all.filter((trial) => trial.bracket === index + 1);
  const chip = (/** @type {Trial} */ { id, state, best_value }) =>
    h(
      "a",
      { class: `chip ${state.toLowerCase()}`, href: `/trials/${id}`, title: `Trial ${id}: ${state.toLowerCase()}` },
      id,
      h("span", "muted", state === "ERROR" ? "failed" : metric(best_value)),
    );
  const rows = rungs.map((length, below) => {
    const entered = trials.filter((trial) => trial.rung > below).length;
    const here = trials.filter((trial) => trial.rung === below + 1);
    const unit = length === 1 ? unitOf(experiment).replace(/(?<=batch)es$|s$/, "") : unitOf(experiment);
    const rest = here.length > MOST_CHIPS && h("span", "muted", `and ${here.length - MOST_CHIPS} more`);
    return h(
      "div",
      "rung",
      h("div", {}, h("strong", {}, `Rung ${below + 1}`), h("span", "muted", ` to ${length} ${unit}`)),
      h("div", {}, meter(entered / planned), count(entered, "trial")),
      h("div", "chips", here.slice(0, MOST_CHIPS).map(chip), rest),
    );
  });
  return card(
    `Bracket ${index + 1}`,
    rows.reverse(),
    h("span", "muted", `${count(planned, "trial")}, ${concurrent} at once`),
  );
}

/** @param {Page} page @param {string} id @returns {Tab} */
export function rungsTab(page, id) {
  const element = h("div", "stack");
  return {
    element,
    fetch: () => page.get(`/experiments/${id}/trials`),
    show(experiment, /** @type {{trials: Trial[]}} */ { trials }) {
      const rank = (/** @type {Trial} */ { best_value: value }) =>
        value === undefined ? Number.MAX_VALUE : value * (experiment.smaller_is_better ? 1 : -1);
      trials.sort((first, second) => rank(first) - rank(second));
      patch(
        element,
        experiment.brackets.map((_, index) => bracketCard(experiment, index, trials)),
        h(
          "p",
          "muted",
          `Each trial stands at the highest rung that it has entered, with its best ${experiment.metric}.`,
        ),
      );
    },
  };
}

/** @param {Page} page @param {string} id @returns {Tab} */
export function checkpointsTab(page, id) {
  /** @type {Table<Checkpoint>} */
  const table = new Table({ label: "Checkpoints", empty: "None is kept." });
  return {
    element: card("Checkpoints", table.element),
    fetch: () => page.get(`/experiments/${id}/checkpoints`),
    show: (experiment, { checkpoints }) => table.show(checkpointColumns(page, experiment, true), checkpoints),
  };
}

/** @param {Page} page @param {string} id @returns {Tab} */
export function configTab(page, id) {
  const [written, read] = [h("pre", { tabindex: 0 }), h("pre", { tabindex: 0 })];
  const notes = h("textarea", { rows: 6, "aria-label": "Notes" });
  const save = button("Save", () => page.attempt(() => call("PATCH", `/experiments/${id}`, { notes: notes.value })));
  let stored = "";
  const markChange = () => save.toggleAttribute("disabled", notes.value === stored);
  notes.oninput = markChange;
  const left = h("div", "stack", card("As written", written), card("Notes", notes, save));
  return {
    element: h("div", "pair", left, card("With its defaults and overrides", read)),
    fetch: () => undefined,
    show(experiment) {
      patch(written, experiment.config_text);
      patch(read, JSON.stringify(experiment.config, null, 2));
      if (notes.value === stored && stored !== experiment.notes) notes.value = experiment.notes;
      stored = experiment.notes;
      notes.readOnly = save.hidden = !page.mayChange(experiment);
      markChange();
    },
  };
}

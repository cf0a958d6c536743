// One trial: its live curves and log, its hyperparameters, and what it has written.
import { h, patch } from "../dom.js";
import { checkpointColumns, Files } from "../files.js";
import { brief, duration, metric, moment } from "../format.js";
import { Log } from "../log.js";
import { CurveFeed, MetricCharts } from "../metrics.js";
import { card, facts, heading, killTrialButton, problemNote, properties } from "../parts.js";
import { Table } from "../table.js";

/** @param {import("../page.js").Page} page @param {WholeTrial} trial @param {WholeExperiment} experiment */
function summary(page, trial, experiment) {
  const counter = trial.counter ?? "length";
  const rungs = experiment.brackets[trial.bracket - 1]?.rungs.length;
  const bestAt = trial.best_length !== undefined && h("small", {}, ` at ${counter} ${brief(trial.best_length)}`);
  return [
    heading({
      trail: [
        ["/experiments", "Experiments"],
        [`/experiments/${experiment.id}`, experiment.name],
      ],
      title: `Trial ${trial.id}`,
      state: trial.state,
      actions: killTrialButton(page, trial, trial),
    }),
    facts([
      [`Best ${trial.metric}`, trial.best_value !== undefined && [metric(trial.best_value), bestAt]],
      [`Latest ${counter}`, brief(trial.length)],
      ["Rung", rungs > 1 && [`${trial.rung} of ${rungs}`, h("small", {}, ` in bracket ${trial.bracket}`)]],
      ["Waits for", trial.reason],
      ["Started", moment(trial.started)],
      ["Time", duration(trial.seconds)],
      ["Restarts", trial.restarts],
      ["Seed", trial.seed],
      ["Owner", trial.owner],
    ]),
    problemNote(trial.problem),
  ];
}

/** @param {import("../page.js").Page} page */
export async function show(page) {
  const route = `/trials/${page.parts[0]}`;
  const [top, values] = [h("div", "stack"), h("div", "stack")];
  const [feed, charts] = [new CurveFeed(page, route), new MetricCharts(page.signal)];
  const [log, files] = [new Log(page, route), new Files(page, route)];
  /** @type {Table<Checkpoint>} */
  const checkpoints = new Table({ label: "Checkpoints", empty: "None is kept.", pageSize: 5 });
  const root = h(
    "div",
    "stack",
    top,
    h(
      "div",
      "with-aside",
      h("div", "stack", charts.element, log.element, files.pictures),
      h("div", "stack", values, card("Checkpoints", checkpoints.element), files.list),
    ),
  );
  /** @type {WholeExperiment | undefined} */
  let experiment;
  const fetchTrial = async () => {
    /** @type {WholeTrial} */
    const trial = await page.get(route);
    experiment ??= /** @type {WholeExperiment} */ (await page.get(`/experiments/${trial.experiment_id}`));
    return { trial, experiment };
  };
  await page.watch(async () => {
    const [{ trial, experiment }, curvesAreOver, logIsOver] = await Promise.all([
      fetchTrial(),
      feed.fetch(),
      log.update(),
      files.update(),
    ]);
    patch(top, summary(page, trial, experiment));
    const results = Object.fromEntries(trial.results.map(({ rung, value }) => [`Rung ${rung}`, value]));
    patch(
      values,
      card("Hyperparameters", properties(trial.hyperparameters)),
      card("Latest metrics", properties(trial.latest, brief)),
      experiment.brackets[0].rungs.length > 1 && card("Results at rungs", properties(results, metric)),
    );
    checkpoints.show(checkpointColumns(page, trial, false), trial.checkpoints);
    page.mount(`Trial ${trial.id}`, root);
    charts.show(feed.series, trial.counter ?? "length", trial.metric);
    return trial.ended && curvesAreOver && logIsOver;
  });
}

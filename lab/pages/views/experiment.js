// One experiment: its summary and controls, and a tab each for its trials, rungs, checkpoints and configuration.
import { call } from "../api.js";
import { button, dialog, h, link, patch } from "../dom.js";
import { duration, metric, moment } from "../format.js";
import { experimentButtons, labelsOf } from "../listings.js";
import { navigate } from "../page.js";
import { facts, heading, meter, problemNote } from "../parts.js";
import { checkpointsTab, configTab, rungsTab, trialsTab } from "./experiment_tabs.js";

/** @typedef {import("../page.js").Page} Page */

const TABS = [
  { path: "", title: "Trials", create: trialsTab },
  { path: "/rungs", title: "Rungs", create: rungsTab },
  { path: "/checkpoints", title: "Checkpoints", create: checkpointsTab },
  { path: "/config", title: "Configuration", create: configTab },
];

/** What can be done with one that has ended. @param {Page} page @param {Experiment} experiment */
function tidyButtons(page, { id, name, archived }) {
  const route = `/experiments/${id}`;
  const remove = async () => {
    const warning = `The trials, logs and checkpoints of “${name}” are removed from the disk.`;
    if (!(await dialog(`Delete experiment ${id}?`, warning, "Delete experiment"))) return;
    await page.attempt(() => call("DELETE", route).then(() => navigate("/experiments")));
  };
  return [
    button(archived ? "Unarchive" : "Archive", () => page.attempt(() => call("PATCH", route, { archived: !archived }))),
    button("Delete", remove, "danger"),
  ];
}

/** @param {Page} page @param {WholeExperiment} experiment @param {string} tabPath */
function summary(page, experiment, tabPath) {
  const { id, best_trial_id: best, running_trials: running, failed_trials: failed } = experiment;
  const notes = [running > 0 && `${running} running`, failed > 0 && `${failed} failed`].filter(Boolean).join(", ");
  const tabs = TABS.filter(({ path }) => path !== "/rungs" || experiment.brackets[0].rungs.length > 1);
  return [
    heading({
      trail: [["/experiments", "Experiments"]],
      title: experiment.name,
      state: experiment.state,
      about: [labelsOf(experiment), experiment.description],
      actions:
        experiment.ended && page.mayChange(experiment)
          ? tidyButtons(page, experiment)
          : experimentButtons(page, experiment, true),
    }),
    problemNote(experiment.problem),
    facts([
      [
        `Best ${experiment.metric}`,
        best && [metric(experiment.best_value), h("small", {}, " in ", link(`/trials/${best}`, `trial ${best}`))],
      ],
      [
        "Trials",
        [meter(experiment.progress), `${experiment.trials} of ${experiment.max_trials}`, h("small", {}, ` ${notes}`)],
      ],
      ["Searcher", experiment.searcher],
      ["Created", moment(experiment.created)],
      ["Time", duration(experiment.seconds)],
      ["Pool", experiment.pool],
      ["Owner", experiment.owner],
      ["ID", id],
    ]),
    h(
      "nav",
      { class: "tabs", "aria-label": "Parts of the experiment" },
      tabs.map(({ path, title }) =>
        h("a", { href: `/experiments/${id}${path}`, "aria-current": path === tabPath && "page" }, title),
      ),
    ),
  ];
}

/** @param {Page} page */
export async function show(page) {
  const [id, tabName] = page.parts;
  const { path, create } = TABS.find((tab) => tab.path === `/${tabName}`) ?? TABS[0];
  const [top, tab] = [h("div", "stack"), create(page, id)];
  const root = h("div", "stack", top, tab.element);
  const showSummary = async () => {
    /** @type {WholeExperiment} */
    const experiment = await page.get(`/experiments/${id}`);
    patch(top, summary(page, experiment, path));
    page.mount(experiment.name, root);
    tab.prepare?.();
    return experiment;
  };
  let hadEnded = true;
  await page.watch(async () => {
    const [experiment, data] = await Promise.all([showSummary(), tab.fetch()]);
    tab.show(experiment, data);
    // The two answers may be from either side of the end, so one more round follows it.
    const isOver = hadEnded && experiment.ended;
    hadEnded = Boolean(experiment.ended);
    return isOver;
  });
}

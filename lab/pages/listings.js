// The columns and controls of experiments, tasks and jobs, which several views show.
import { h, link } from "./dom.js";
import { duration, metric, moment, words } from "./format.js";
import { actionButton, badge, clipped, meter } from "./parts.js";

/** @typedef {import("./page.js").Page} Page */
/** @template Row @typedef {import("./table.js").Column<Row>} Column */

/** @type {Column<{created: number}>} */
const CREATED = {
  title: "Created",
  kind: "number minor",
  // A spreadsheet reads this form, and it sorts by time.
  value: (row) => new Date(1000 * row.created).toISOString(),
  cell: (row) => moment(row.created),
};

/** @type {Column<{seconds?: number}>} */
const DURATION = {
  title: "Time",
  kind: "number minor",
  value: (row) => row.seconds,
  cell: (row) => duration(row.seconds),
};

/** @type {Column<{owner: string}>} */
const OWNER = { title: "Owner", kind: "minor", value: (row) => row.owner };

/** @param {Page} page @param {Experiment} experiment @param {boolean} withCancel */
export function experimentButtons(page, experiment, withCancel) {
  const { id, name, state } = experiment;
  const act = (/** @type {string} */ verb, /** @type {string} */ warning = "") =>
    actionButton(page, verb, "experiment", id, warning);
  const isOpen = state === "ACTIVE" || state === "PAUSED";
  return (
    page.mayChange(experiment) && [
      isOpen && act(state === "ACTIVE" ? "pause" : "activate"),
      isOpen && withCancel && act("cancel", `The trials of “${name}” save a checkpoint, and then end for good.`),
      (isOpen || state === "STOPPING_CANCELED") &&
        act("kill", `The trials of “${name}” end at once and for good, without saving.`),
    ]
  );
}

/** @param {Experiment} experiment */
export const labelsOf = ({ labels, archived }) =>
  [...labels, ...(archived ? ["archived"] : [])].map((label) => h("span", "label", label));

/** @param {Page} page @returns {Column<Experiment>[]} */
export const experimentColumns = (page) => [
  { title: "ID", kind: "narrow muted", value: (row) => row.id },
  {
    title: "Name",
    kind: "wide",
    value: (row) => row.name,
    cell: (row) =>
      h(
        "div",
        "named",
        clipped(row.name, `/experiments/${row.id}`),
        h("span", { class: "muted minor", title: row.description }, labelsOf(row), row.description),
      ),
  },
  { title: "State", value: (row) => row.state, cell: (row) => badge(row.state) },
  {
    title: "Trials",
    kind: "minor",
    value: (row) => row.trials,
    cell: (row) => [meter(row.progress), `${row.trials} of ${row.max_trials}`],
  },
  {
    title: "Best",
    kind: "number",
    value: (row) => row.best_value,
    cell: (row) => h("span", { title: row.metric }, metric(row.best_value)),
  },
  { title: "Searcher", kind: "minor", value: (row) => row.searcher },
  OWNER,
  CREATED,
  DURATION,
  { title: "Actions", kind: "controls minor", cell: (row) => experimentButtons(page, row, false) },
];

/** A task's state, and of one that has ended its outcome. @param {Task} task */
export function taskState({ state, killed, exit_status }) {
  if (state !== "TERMINATED") return killed ? "STOPPING" : state;
  if (killed) return "KILLED";
  return exit_status === 0 ? "COMPLETED" : "FAILED";
}

/** @param {Task} task */
export const taskName = (task) => task.description || `${words(task.kind)} ${task.id}`;

/** @param {Page} page @param {Task} task */
export const killTaskButton = (page, task) =>
  page.mayChange(task) &&
  task.state !== "TERMINATED" &&
  !task.killed &&
  actionButton(page, "kill", "task", task.id, `“${taskName(task)}” ends at once. What it has not saved is lost.`);

/** @param {Page} page @returns {Column<Task>[]} */
export const taskColumns = (page) => [
  { title: "ID", kind: "narrow muted", value: (row) => row.id },
  { title: "Name", kind: "wide", value: taskName, cell: (row) => clipped(taskName(row), `/tasks/${row.id}`) },
  { title: "State", value: taskState, cell: (row) => badge(taskState(row)) },
  { title: "Kind", kind: "minor", value: (row) => row.kind },
  { title: "Pool", kind: "minor", value: (row) => row.pool },
  { title: "Slots", kind: "number minor", value: (row) => row.slots },
  OWNER,
  CREATED,
  DURATION,
  { title: "Actions", kind: "controls", cell: (row) => killTaskButton(page, row) },
];

/** @param {Job} job */
export const jobAddress = (job) => (job.trial_id ? `/trials/${job.trial_id}` : `/tasks/${job.task_id}`);

/** @type {Column<Job>[]} */
export const JOB_COLUMNS = [
  { title: "Job", kind: "narrow muted", value: (row) => row.id },
  {
    title: "Work",
    kind: "wide",
    value: (row) => row.description,
    cell: (row) =>
      h(
        "div",
        "named",
        link(jobAddress(row), row.description || `Task ${row.task_id}`),
        h("span", { class: "muted", title: row.reason }, row.reason),
      ),
  },
  { title: "State", value: (row) => row.state, cell: (row) => badge(row.wish ? "STOPPING" : row.state) },
  { title: "Slots", kind: "number", value: (row) => row.slots },
  { title: "Priority", kind: "number minor", value: (row) => row.priority },
  { title: "Pool", kind: "minor", value: (row) => (row.slurm_id ? `${row.pool} ${row.slurm_id}` : row.pool) },
  { title: "Host", kind: "minor", value: (row) => row.host },
  OWNER,
  CREATED,
];

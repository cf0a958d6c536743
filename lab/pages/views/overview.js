// The first page: how busy the lab is, and its latest work.
import { h, link, patch } from "../dom.js";
import { count } from "../format.js";
import { experimentColumns, taskColumns } from "../listings.js";
import { card, heading, meter } from "../parts.js";
import { Table } from "../table.js";

const LATEST = 8;

/** @param {string} href @param {string} name @param {Child} figure @param {Child} detail */
const tile = (href, name, figure, detail) =>
  h("a", { href, class: "card tile" }, h("span", "muted", name), h("strong", {}, figure), h("span", "muted", detail));

/** Those that have not ended come first. @template {{ended?: number}} Row @param {Row[]} rows the newest first */
const latest = (rows) => rows.toSorted((first, second) => +!!first.ended - +!!second.ended).slice(0, LATEST);

/** @param {Slot[]} slots @param {Job[]} jobs @param {Experiment[]} experiments @param {Task[]} tasks */
function tilesOf(slots, jobs, experiments, tasks) {
  const used = slots.filter((slot) => slot.job).length;
  // Of Slurm's slots only those in use are known.
  const isCounted = slots.length > 0 && slots.every((slot) => slot.pool === "local");
  const waiting = jobs.filter((job) => job.state !== "RUNNING");
  const wanted = waiting.reduce((sum, job) => sum + job.slots, 0);
  const inState = (/** @type {string} */ state) => experiments.filter((row) => row.state === state).length;
  const trials = count(jobs.filter((job) => job.trial_id && job.state === "RUNNING").length, "trial");
  const running = tasks.filter((task) => task.state === "RUNNING");
  const ofKind = (/** @type {string} */ kind) => count(running.filter((task) => task.kind === kind).length, kind);
  return [
    isCounted
      ? tile("/slots", "Slots in use", [used, h("small", {}, ` of ${slots.length}`)], meter(used / slots.length))
      : tile("/slots", "Slots in use", used, "Slurm allots them"),
    tile("/slots", "Jobs waiting", waiting.length, `for ${count(wanted, "slot")}`),
    tile(
      "/experiments?state=Active",
      "Active experiments",
      inState("ACTIVE"),
      `${trials} running, ${inState("PAUSED")} paused`,
    ),
    tile("/tasks?state=Running", "Running tasks", running.length, `${ofKind("notebook")}, ${ofKind("shell")}`),
  ];
}

/** @param {import("../page.js").Page} page */
export async function show(page) {
  const tiles = h("div", "tiles");
  /** @type {Table<Experiment>} */
  const experimentTable = new Table({
    label: "Latest experiments",
    empty: ["None yet. Start one with ", h("code", {}, "dlrun experiment create CONFIG.yaml"), "."],
  });
  /** @type {Table<Task>} */
  const taskTable = new Table({
    label: "Latest tasks",
    empty: ["None yet. Start one with ", h("code", {}, "dlrun notebook start"), "."],
  });
  const root = h(
    "div",
    "stack",
    heading({ title: "Overview" }),
    tiles,
    card("Experiments", experimentTable.element, link("/experiments", "All experiments")),
    card("Tasks", taskTable.element, link("/tasks", "All tasks")),
  );
  await page.watch(async () => {
    const [{ slots }, { jobs }, { experiments }, { tasks }, recent] = await Promise.all([
      page.get("/slots"),
      page.get("/jobs"),
      page.get("/experiments"),
      page.get("/tasks"),
      page.get("/tasks", { all: true, limit: LATEST }),
    ]);
    patch(tiles, tilesOf(slots, jobs, experiments, tasks));
    experimentTable.show(experimentColumns(page), latest(experiments));
    taskTable.show(
      taskColumns(page),
      latest([...tasks, ...recent.tasks.filter((/** @type {Task} */ task) => task.ended)]),
    );
    page.mount("Overview", root);
  });
}

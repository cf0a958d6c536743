// One task: its log, and the way into a notebook or shell.
import { button, dialog, h, patch } from "../dom.js";
import { duration, moment } from "../format.js";
import { killTaskButton, taskName, taskState } from "../listings.js";
import { Log } from "../log.js";
import { card, facts, heading, problemNote } from "../parts.js";

/** @typedef {import("../page.js").Page} Page */

/** The address holds the notebook's token, so it is fetched only when asked for. @param {Page} page @param {Task} task */
async function offerWayIn(page, { id, kind }) {
  if (kind === "shell") return void dialog("Open the shell", h("pre", {}, `dlrun shell open ${id}`));
  const { url, tunnel } = await page.get(`/tasks/${id}/connection`);
  const href = /^https?:\/\//.test(url) ? url : undefined;
  dialog("Open the notebook", [
    tunnel && [h("p", {}, "If this browser is on another host, first run:"), h("pre", {}, tunnel)],
    h("p", {}, h("a", { href, target: "_blank", rel: "noreferrer" }, "Open JupyterLab in a new tab")),
  ]);
}

/** As a shell would read it back. @param {Task} task */
const commandLine = ({ command = [] }) =>
  command.map((word) => (/^[\w./=:,+@%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");

/** @param {Page} page @param {Task} task */
const summary = (page, task) => [
  heading({
    trail: [["/tasks", "Tasks"]],
    title: taskName(task),
    state: taskState(task),
    about: commandLine(task) !== taskName(task) && h("code", {}, commandLine(task)),
    actions: [
      page.mayChange(task) &&
        task.kind !== "command" &&
        taskState(task) === "RUNNING" &&
        button("Open", () => page.attempt(() => offerWayIn(page, task)), "primary"),
      killTaskButton(page, task),
    ],
  }),
  facts([
    ["Task", task.id],
    ["Kind", task.kind],
    ["Owner", task.owner],
    ["Slots", task.slots],
    ["Pool", task.pool],
    ["Host", task.host],
    ["Waits for", task.reason],
    ["Started", moment(task.started)],
    ["Time", duration(task.seconds)],
    ["Exit status", task.exit_status],
  ]),
  problemNote(task.problem),
];

/** @param {Page} page */
export async function show(page) {
  const route = `/tasks/${page.parts[0]}`;
  const [top, config, log] = [h("div", "stack"), h("div"), new Log(page, route)];
  const root = h("div", "stack", top, log.element, config);
  await page.watch(async () => {
    /** @type {[Task, boolean]} */
    const [task, logIsOver] = await Promise.all([page.get(route), log.update()]);
    patch(top, summary(page, task));
    patch(config, task.config_text && card("Configuration", h("pre", { tabindex: 0 }, task.config_text)));
    page.mount(taskName(task), root);
    return logIsOver && task.ended;
  });
}

// The list of commands, shells and notebooks.
import { h } from "../dom.js";
import { words } from "../format.js";
import { taskColumns, taskName, taskState } from "../listings.js";
import { createFilters, heading } from "../parts.js";
import { Table } from "../table.js";

/** @param {import("../page.js").Page} page */
export async function show(page) {
  /** @type {Table<Task>} */
  const table = new Table({ label: "Tasks", empty: "No task to show." });
  const filters = createFilters(
    page,
    (/** @type {Task} */ row) => [row.id, taskName(row), ...(row.command ?? [])].join(" "),
    { state: (row) => words(taskState(row)), kind: (row) => row.kind, owner: (row) => row.owner },
    (rows) => table.show(taskColumns(page), rows),
  );
  const root = h(
    "div",
    "stack",
    heading({ title: "Tasks" }),
    h("section", "card", h("header", {}, filters.element), table.element),
  );
  await page.watch(async () => {
    filters.show((await page.get("/tasks", { all: true })).tasks);
    page.mount("Tasks", root);
  });
}

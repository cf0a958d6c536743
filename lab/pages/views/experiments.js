// The list of experiments.
import { h } from "../dom.js";
import { words } from "../format.js";
import { experimentColumns } from "../listings.js";
import { createFilters, heading } from "../parts.js";
import { Table } from "../table.js";

/** @param {import("../page.js").Page} page */
export async function show(page) {
  /** @type {Table<Experiment>} */
  const table = new Table({ label: "Experiments", empty: "No experiment to show." });
  const filters = createFilters(
    page,
    (/** @type {Experiment} */ row) => [row.id, row.name, row.description, ...row.labels].join(" "),
    { state: (row) => words(row.state), owner: (row) => row.owner, searcher: (row) => row.searcher },
    (rows) => table.show(experimentColumns(page), rows),
  );
  const archived = h("input", { type: "checkbox", name: "archived", checked: page.query.has("archived") });
  archived.onchange = () => {
    page.remember("archived", archived.checked ? "true" : "");
    page.refresh();
  };
  filters.element.append(h("label", "tick-box", archived, "Archived too"));
  const root = h(
    "div",
    "stack",
    heading({ title: "Experiments" }),
    h("section", "card", h("header", {}, filters.element, table.saveButton("experiments.csv")), table.element),
  );
  await page.watch(async () => {
    filters.show((await page.get("/experiments", { archived: archived.checked })).experiments);
    page.mount("Experiments", root);
  });
}

// The plain --out folders that the server was given, compared as trials are.
import { Comparison } from "../comparison.js";
import { h, patch } from "../dom.js";
import { metric, moment } from "../format.js";
import { CurveFeed } from "../metrics.js";
import { badge, clipped, createFilters, createMenu, heading } from "../parts.js";

/** @typedef {import("../table.js").Column<import("../comparison.js").Entry<Run>>} Column */

const KNOWN_AT_END = ["script", "precision"]; // so their absence is no difference
const HIGHER_IS_BETTER = /accuracy|score|auc|f1/i;

/** The first of `wanted` that is among `names`. @param {string[]} names @param {(string | null)[]} wanted */
const firstOf = (names, ...wanted) => names.find((name) => name === wanted.find((w) => w && names.includes(w)));

/** @param {string} result @returns {{before: Column[], after: Column[]}} */
const columnsFor = (result) => ({
  before: [
    { title: "Run", value: (entry) => entry.label, cell: (entry) => clipped(entry.label, entry.href) },
    { title: "State", value: ({ source }) => source.state, cell: ({ source }) => badge(source.state) },
    {
      key: "result",
      title: result,
      kind: "number strong",
      value: (row) => row.value,
      cell: (row) => metric(row.value),
    },
  ],
  after: [
    {
      title: "Changed",
      kind: "number",
      value: ({ source }) => new Date(1000 * source.modified).toISOString(),
      cell: ({ source }) => moment(source.modified),
    },
  ],
});

/** @param {import("../page.js").Page} page */
export async function show(page) {
  /** @type {Map<string, CurveFeed>} only runs with a colour have their metrics read */
  const feeds = new Map();
  /** @type {Run[]} */
  let runs = [];
  /** @type {string[]} settings that do not change a result */
  let incidental = [];
  const resultMenu = createMenu(page, "result", "Result that ranks the runs", drawAndFollow);
  /** @type {Comparison<Run>} */
  const comparison = new Comparison(page, {
    noun: "run",
    plotTitle: "Settings",
    fileName: "runs.csv",
    controls: resultMenu.element,
    onChoice: follow,
  });
  const filters = createFilters(
    page,
    (/** @type {Run} */ run) => run.name,
    { script: (run) => String(run.settings.script ?? "") },
    (passing) => {
      runs = passing;
      drawAndFollow();
    },
  );

  function draw() {
    const results = [...new Set(runs.flatMap((run) => Object.keys(run.results)))].sort();
    const result = firstOf(results, page.query.get("result"), "test_loss", "validation_loss") ?? results[0] ?? "result";
    const followed = runs.flatMap((run) => feeds.get(run.id) ?? []);
    const metrics = [...new Set(followed.flatMap((feed) => feed.series.map((series) => series.name)))].sort();
    const shown = page.query.get("metric") ?? firstOf(metrics, "validation_loss", "train_loss") ?? metrics[0] ?? "";
    const isUniform = (/** @type {string} */ name) => new Set(runs.flatMap((run) => run.settings[name] ?? [])).size < 2;
    const hidden = [...incidental, ...KNOWN_AT_END.filter(isUniform)];
    resultMenu.show(results, result);
    comparison.show({
      entries: runs.map((run) => ({
        id: run.id,
        label: run.name,
        href: `/runs/${run.id}`,
        settings: new Map(Object.entries(run.settings).filter(([name]) => !hidden.includes(name))),
        value: new Map(Object.entries(run.results)).get(result),
        series: feeds.get(run.id)?.series.filter((series) => series.name === shown) ?? [],
        source: run,
      })),
      valueName: result,
      smallerIsBetter: !HIGHER_IS_BETTER.test(result),
      metric: shown,
      metrics,
      counter: [...new Set(followed.flatMap((feed) => feed.counter ?? []))].join(" or ") || "length",
      ...columnsFor(result),
    });
  }

  /** Asks for a round at once if a run has a colour but no curves. */
  function follow() {
    const unread = comparison.chosen().filter(({ id }) => !feeds.has(id));
    for (const { id } of unread) feeds.set(id, new CurveFeed(page, `/runs/${id}`));
    if (unread.length > 0) page.refresh();
  }

  function drawAndFollow() {
    draw();
    follow();
  }

  const [top, notes] = [h("div"), h("div", "stack")];
  const root = h("div", "stack", top, filters.element, comparison.element, notes);
  await page.watch(async () => {
    /** @type {{folders: string[], runs: Run[], incidental: string[], problems: string[]}} */
    const found = await page.get("/runs");
    const hint = [
      "To see the ",
      h("code", {}, "--out"),
      " folders of scripts here, start ",
      h("code", {}, "dlrun server DIR"),
      ".",
    ];
    patch(top, heading({ title: "Runs", about: found.folders.join(", ") || hint }));
    filters.element.hidden = comparison.element.hidden = found.folders.length === 0;
    page.mount("Runs", root);
    incidental = found.incidental;
    filters.show(found.runs);
    const reads = await Promise.allSettled(comparison.chosen().map(({ id }) => feeds.get(id)?.fetch()));
    page.signal.throwIfAborted();
    const problems = [...found.problems, ...reads.flatMap((read) => ("reason" in read ? read.reason.message : []))];
    patch(
      notes,
      problems.map((problem) => h("p", "callout", problem)),
    );
    draw();
    return found.folders.length === 0;
  });
}

// One plain --out folder.
import { h, patch } from "../dom.js";
import { Files } from "../files.js";
import { brief } from "../format.js";
import { CurveFeed, MetricCharts } from "../metrics.js";
import { messageOf } from "../page.js";
import { card, heading, problemNote, properties } from "../parts.js";

/** @param {import("../page.js").Page} page */
export async function show(page) {
  const route = `/runs/${page.parts[0]}`;
  const [top, values] = [h("div", "stack"), h("div", "stack")];
  const [feed, charts, files] = [new CurveFeed(page, route), new MetricCharts(page.signal), new Files(page, route)];
  const command = h("div");
  const columns = [h("div", "stack", charts.element, files.pictures, command), h("div", "stack", values, files.list)];
  const root = h("div", "stack", top, h("div", "with-aside", columns));
  await page.watch(async () => {
    // Metrics that cannot be read leave the rest worth seeing.
    const curves = feed.fetch().then(() => undefined, messageOf);
    /** @type {[Run, string | undefined, void]} */
    const [run, curveProblem] = await Promise.all([page.get(route), curves, files.update()]);
    patch(
      top,
      heading({ trail: [["/runs", "Runs"]], title: run.name, state: run.state, about: run.folder }),
      problemNote(run.problem),
      problemNote(curveProblem),
    );
    patch(command, run.command && card("Command", h("pre", { class: "wrapped" }, run.command)));
    patch(values, card("Results", properties(run.results, brief)), card("Settings", properties(run.settings)));
    page.mount(run.name, root);
    charts.show(feed.series, feed.counter ?? "", "validation_loss");
    return run.state === "COMPLETED";
  });
}

// The slots with what holds them, and the queue.
import { h, patch } from "../dom.js";
import { JOB_COLUMNS, jobAddress } from "../listings.js";
import { card, heading, meter } from "../parts.js";
import { Table } from "../table.js";

/** @param {Slot} slot */
function box({ number, name, device, job }) {
  const title = h("strong", {}, name ?? device ?? `Slot ${number ?? ""}`);
  if (!job) return h("div", "slot", title, h("span", "muted", "Free"));
  const attributes = { class: "slot held", href: jobAddress(job), title: job.description };
  const work = job.trial_id ? `Trial ${job.trial_id}` : `Task ${job.task_id}`;
  return h("a", attributes, title, h("span", {}, `${work} · ${job.owner}`));
}

/** A card for each host of each pool. @param {Slot[]} slots */
function hostCards(slots) {
  const placeOf = (/** @type {Slot} */ { pool, host }) => (host ? `${pool} pool on ${host}` : `${pool} pool`);
  return [...new Set(slots.map(placeOf))].map((place) => {
    const here = slots.filter((slot) => placeOf(slot) === place);
    const used = here.filter((slot) => slot.job).length;
    const usage = here[0].pool === "local" ? [meter(used / here.length), `${used} of ${here.length}`] : used;
    const title = place[0].toUpperCase() + place.slice(1);
    return card(title, h("div", "slots", here.map(box)), h("span", "muted", usage, " in use"));
  });
}

/** @param {import("../page.js").Page} page */
export async function show(page) {
  const hosts = h("div", "stack");
  /** @type {Table<Job>} */
  const queue = new Table({ label: "Queue", empty: "Nothing runs or waits." });
  const root = h("div", "stack", heading({ title: "Slots" }), hosts, card("Queue", queue.element));
  await page.watch(async () => {
    const [{ slots }, { jobs }] = await Promise.all([page.get("/slots"), page.get("/jobs")]);
    patch(hosts, slots.length > 0 ? hostCards(slots) : h("p", "card empty", "No job holds any of Slurm's slots."));
    queue.show(JOB_COLUMNS, jobs);
    page.mount("Slots", root);
  });
}

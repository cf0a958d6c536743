// The router: shows the view that the address names, and follows links without loading the document again.
import { call, Refusal } from "./api.js";
import { dialog, h, link } from "./dom.js";
import { messageOf, navigate, Page } from "./page.js";

/** @type {[RegExp, string, () => Promise<{show: (page: Page) => Promise<void>}>][]} address, section and view */
const ROUTES = [
  [/^\/$/, "/", () => import("./views/overview.js")],
  [/^\/experiments$/, "/experiments", () => import("./views/experiments.js")],
  [/^\/experiments\/(\d+)(?:\/(rungs|checkpoints|config))?$/, "/experiments", () => import("./views/experiment.js")],
  [/^\/trials\/(\d+)$/, "/experiments", () => import("./views/trial.js")],
  [/^\/tasks$/, "/tasks", () => import("./views/tasks.js")],
  [/^\/tasks\/(\d+)$/, "/tasks", () => import("./views/task.js")],
  [/^\/slots$/, "/slots", () => import("./views/slots.js")],
  [/^\/runs$/, "/runs", () => import("./views/runs.js")],
  [/^\/runs\/([\w.~=-]+)$/, "/runs", () => import("./views/run.js")],
  [/^\/account$/, "", () => import("./views/account.js")],
];

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {User | undefined} */
let user;
let visit = new AbortController();

/** @param {unknown} error */
function showFailure(error) {
  const title = error instanceof Refusal && error.status === 404 ? "Not found" : "This page cannot be shown";
  document.title = `${title} · dlrun`;
  main.replaceChildren(
    h("div", "notice", h("h1", {}, title), h("p", "problem", messageOf(error)), link("/", "Go to the overview")),
  );
  if (!(error instanceof Refusal)) reportError(error);
}

/** @param {Event} [cause] none for the first view */
async function route(cause) {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const path = location.pathname.replace(/(.)\/$/, "$1");
  const [pattern, section, load] = ROUTES.find((entry) => entry[0].test(path)) ?? [];
  for (const entry of document.querySelectorAll(".bar nav a")) {
    entry.setAttribute("aria-current", entry.getAttribute("href") === section ? "page" : "false");
  }
  main.setAttribute("aria-busy", "true");
  try {
    const [view, answer] = await Promise.allSettled([load?.(), user ? { user } : call("GET", "/whoami")]);
    if (answer.status === "rejected") throw answer.reason;
    // After a login has ended modules are not served, and the browser does not say why.
    if (view.status === "rejected") throw await call("GET", "/whoami").then(() => view.reason);
    user = /** @type {User} */ (answer.value.user);
    byId("user").textContent = user.name;
    if (!view.value) throw new Refusal(404, `there is no page ${path}`);
    signal.throwIfAborted();
    await view.value.show(new Page(user, pattern?.exec(path)?.slice(1) ?? [], signal));
  } catch (error) {
    if (!signal.aborted) showFailure(error);
  }
  if (signal.aborted) return;
  main.setAttribute("aria-busy", "false");
  if (cause) main.focus({ preventScroll: true });
}

document.addEventListener("click", (event) => {
  const anchor = event.target instanceof Element ? event.target.closest("a") : null;
  if (!anchor || event.button !== 0 || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  if (anchor.origin !== location.origin || anchor.target || anchor.hasAttribute("download")) return;
  event.preventDefault();
  if (anchor.hash === "#main") main.focus();
  else navigate(anchor.href);
});
addEventListener("popstate", route);

byId("sign-out").onclick = () =>
  call("POST", "/logout").then(
    () => location.assign("/login"),
    (error) => dialog("You are still signed in", h("p", "problem", messageOf(error))),
  );

route();

// What a view gets from the router: its address, the user, and requests and timers that end when it is left.
import { call, Refusal } from "./api.js";
import { dialog, h } from "./dom.js";

const POLL_MILLISECONDS = 1500;
const LONGEST_REST = 10_000;
const REST_FACTOR = 10; // of a poll's own time, so that a large experiment does not keep the server busy

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const trouble = /** @type {HTMLElement} */ (document.getElementById("trouble"));

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

export class Page {
  /** @type {Set<() => Promise<void>>} */
  #polls = new Set();
  /** @type {Map<unknown, string>} why a poll failed the last time */
  #failures = new Map();

  /** @param {User} user @param {string[]} parts what the route's pattern has captured @param {AbortSignal} signal */
  constructor(user, parts, signal) {
    this.user = user;
    this.parts = parts;
    this.signal = signal;
    this.query = new URLSearchParams(location.search);
    trouble.textContent = "";
  }

  /** @param {string} path @param {Record<string, unknown>} [parameters] */
  get(path, parameters) {
    return call("GET", path, parameters, this.signal);
  }

  /** Puts the view in the place of the one before it, unless it is there. @param {string} title @param {Node} root */
  mount(title, root) {
    if (this.signal.aborted) return;
    document.title = `${title} · dlrun`;
    if (root.parentNode === main) return;
    main.replaceChildren(root);
    scrollTo(0, 0);
  }

  /** Keeps a choice in the address, so that it can be reloaded and shared. @param {string} name @param {string} value */
  remember(name, value) {
    if (value) this.query.set(name, value);
    else this.query.delete(name);
    history.replaceState(null, "", `${location.pathname}?${this.query}`.replace(/\?$/, ""));
  }

  /** @param {{owner: string}} thing */
  mayChange(thing) {
    return this.user.admin || this.user.name === thing.owner;
  }

  /**
   * Runs `step` now, and again and again while the tab is visible, until it gives true. Two runs never overlap.
   * A failure of the first run is thrown; later ones are shown, and tried again.
   * @param {() => Promise<unknown>} step
   */
  async watch(step) {
    let timer = 0;
    let queue = Promise.resolve();
    const later = (/** @type {number} */ delay) => {
      timer = setTimeout(() => (document.hidden && !this.signal.aborted ? later(300) : poll()), delay);
    };
    const run = async () => {
      clearTimeout(timer);
      const began = performance.now();
      if (!(await step())) {
        later(Math.min(LONGEST_REST, Math.max(POLL_MILLISECONDS, REST_FACTOR * (performance.now() - began))));
      }
    };
    const poll = () => {
      queue = queue.then(async () => {
        if (this.signal.aborted) return;
        try {
          await run();
          this.#failures.delete(poll);
        } catch (error) {
          if (this.signal.aborted) return;
          if (!(error instanceof Refusal)) reportError(error);
          this.#failures.set(poll, `This page is out of date: ${messageOf(error)}. Trying again…`);
          later(2 * POLL_MILLISECONDS);
        }
        trouble.textContent = [...this.#failures.values()][0] ?? "";
      });
      return queue;
    };
    await run();
    this.#polls.add(poll);
  }

  /** Runs all that is watched, also what has ended. */
  refresh() {
    return Promise.all([...this.#polls].map((poll) => poll()));
  }

  /** Does what the user has asked for, and tells of a refusal. @param {() => Promise<unknown>} action */
  async attempt(action) {
    try {
      await action();
    } catch (error) {
      if (!this.signal.aborted) dialog("That did not work", h("p", "problem", messageOf(error)));
    }
    await this.refresh();
  }
}

/** @param {string} address */
export function navigate(address) {
  history.pushState(null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

// A card that follows the log of a trial or task.
import { button, download, h } from "./dom.js";
import { card } from "./parts.js";

const FIRST_LINES = 300;
const MOST_CHARACTERS = 2 ** 21; // on the page; the download has all
// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's colours and cursor movements begin with ESC
const TERMINAL_CODE = /\x1b\[[0-?]*[ -/]*[@-~]/g;

/** The text as a terminal would leave it: without colours, and of a redrawn line its last state. @param {string} text */
function plain(text) {
  const lastState = (/** @type {string} */ line) => line.split("\r").findLast(Boolean) ?? "";
  return text.replace(TERMINAL_CODE, "").split("\n").map(lastState).join("\n");
}

export class Log {
  #ended = h("span"); // whole lines, a node for each read, so that a selection outlasts new ones
  #open = document.createTextNode("");
  #box = h("pre", { class: "log", tabindex: 0, role: "region", "aria-label": "Log" }, this.#ended, this.#open);
  #earlier = button("Earlier lines", () => {
    this.#lines *= 10;
    this.#startsAnew = true;
    this.#page.refresh();
  });
  #lines = FIRST_LINES;
  #startsAnew = true;
  #offset = 0;
  #characters = 0;
  #rest = ""; // the line that has not ended
  #page;
  #route;

  /** @param {import("./page.js").Page} page @param {string} owner such as /trials/7 */
  constructor(page, owner) {
    this.#page = page;
    this.#route = `${owner}/log`;
    const save = button("Download", () =>
      page.attempt(async () => {
        const { texts } = await this.#read({ offset: 0 }, Infinity);
        download(new Blob(texts, { type: "text/plain" }), `${owner.slice(1).replace("s/", "-")}.log`);
      }),
    );
    this.element = card("Log", this.#box, this.#earlier, save);
    // Until it is in the document the box cannot scroll.
    const observer = new ResizeObserver(() => {
      if (!this.#box.isConnected) return;
      this.#box.scrollTop = this.#box.scrollHeight;
      observer.disconnect();
    });
    observer.observe(this.#box);
  }

  /**
   * Reads to the log's present end. If more than `most` bytes are left, it passes over the earlier ones.
   * @param {{offset?: number, tail?: number}} start
   * @param {number} most
   */
  async #read(start, most) {
    let block = await this.#page.get(this.#route, start);
    const { size } = block;
    const hasSkipped = size - block.next_offset > most;
    if (hasSkipped) block = await this.#page.get(this.#route, { offset: size - most });
    const texts = [block.text];
    while (block.next_offset < size && block.text) {
      block = await this.#page.get(this.#route, { offset: block.next_offset });
      texts.push(block.text);
    }
    return { texts, hasSkipped, offset: block.next_offset, isOver: block.finished };
  }

  /** Adds what is new, and gives whether the log has ended. @returns {Promise<boolean>} */
  async update() {
    const isNew = this.#startsAnew;
    const news = await this.#read(isNew ? { tail: this.#lines } : { offset: this.#offset }, MOST_CHARACTERS / 2);
    const box = this.#box;
    const below = box.scrollHeight - box.scrollTop - box.clientHeight;
    if (isNew || news.hasSkipped) {
      this.#ended.replaceChildren();
      [this.#rest, this.#characters, this.#startsAnew] = ["", 0, false];
    }
    const text = this.#rest + news.texts.join("");
    const cut = text.lastIndexOf("\n") + 1;
    if (isNew) this.#earlier.hidden = news.hasSkipped || text.split("\n").length <= this.#lines;
    if (cut > 0) this.#addLines(plain(text.slice(0, cut)));
    this.#rest = text.slice(cut).slice(-MOST_CHARACTERS / 16);
    this.#open.nodeValue = plain(this.#rest);
    this.#offset = news.offset;
    box.classList.toggle("blank", news.offset === 0);
    if (isNew || below < 8) box.scrollTop = box.scrollHeight - box.clientHeight - (below < 8 ? 0 : below);
    return news.isOver;
  }

  /** @param {string} lines */
  #addLines(lines) {
    this.#ended.append(lines);
    this.#characters += lines.length;
    while (this.#characters > MOST_CHARACTERS && this.#ended.firstChild) {
      this.#characters -= this.#ended.firstChild.nodeValue?.length ?? 0;
      this.#ended.firstChild.remove();
    }
  }
}

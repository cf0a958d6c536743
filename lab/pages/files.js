// Pictures, files and checkpoints.
import { fileAddress } from "./api.js";
import { button, dialog, download, h, link, patch } from "./dom.js";
import { bytes, metric, moment } from "./format.js";
import { card } from "./parts.js";
import { Table } from "./table.js";

/** @typedef {import("./page.js").Page} Page */

const FIRST_PICTURES = 12;

/** @param {string} owner @param {StoredFile} file */
const fileLink = (owner, { path }) =>
  h("a", { href: fileAddress(owner, path), download: "", class: "clipped", title: path }, path);

/** The cards for the folder of a trial or run. */
export class Files {
  #gallery = h("div", "gallery");
  #more = button("Show all", () => {
    this.#most = Infinity;
    this.#page.refresh();
  });
  /** @type {Table<StoredFile>} */
  #table = new Table({ label: "Files", empty: "No files yet.", pageSize: 10 });
  pictures = card("Pictures", this.#gallery, this.#more);
  list = card("Files", this.#table.element);
  #most = FIRST_PICTURES;
  #page;
  #owner;

  /** @param {Page} page @param {string} owner such as /trials/7 */
  constructor(page, owner) {
    this.#page = page;
    this.#owner = owner;
  }

  /** @param {StoredFile} file */
  #figure({ path, modified }) {
    // The query makes the browser fetch a picture again once it has changed.
    const src = `${fileAddress(this.#owner, path)}?version=${modified}`;
    const enlarge = () => dialog(path, h("img", { src, alt: path }));
    const picture = h("button", { type: "button", onclick: enlarge }, h("img", { loading: "lazy", src, alt: path }));
    return h("figure", {}, picture, h("figcaption", {}, path));
  }

  async update() {
    /** @type {{files: StoredFile[]}} */
    const { files } = await this.#page.get(`${this.#owner}/files`);
    const pictures = files.filter((file) => file.is_picture);
    this.pictures.hidden = pictures.length === 0;
    this.#more.hidden = pictures.length <= this.#most;
    patch(
      this.#gallery,
      pictures.slice(0, this.#most).map((file) => this.#figure(file)),
    );
    this.#table.show(
      [
        { title: "Name", kind: "wide", value: (file) => file.path, cell: (file) => fileLink(this.#owner, file) },
        { title: "Size", kind: "number", value: (file) => file.size, cell: (file) => bytes(file.size) },
      ],
      files,
    );
  }
}

/** Downloads a checkpoint's file, or offers its files if there are several. @param {Page} page @param {number} id */
async function fetchCheckpoint(page, id) {
  const owner = `/checkpoints/${id}`;
  /** @type {{files: StoredFile[]}} */
  const { files } = await page.get(owner);
  if (files.length === 1) return download(fileAddress(owner, files[0].path), "");
  const entries = files.map((file) => h("div", {}, h("dt", {}, fileLink(owner, file)), h("dd", {}, bytes(file.size))));
  dialog(`The files of checkpoint ${id}`, files.length > 0 ? h("dl", "properties", entries) : "Its files are gone.");
}

/**
 * @param {Page} page
 * @param {{metric: string, counter?: string}} search
 * @param {boolean} areOfManyTrials
 * @returns {import("./table.js").Column<Checkpoint>[]}
 */
export function checkpointColumns(page, search, areOfManyTrials) {
  /** @type {(import("./table.js").Column<Checkpoint> | false)[]} */
  const columns = [
    areOfManyTrials && { title: "Checkpoint", value: (row) => row.id },
    areOfManyTrials && {
      title: "Trial",
      value: (row) => row.trial_id,
      cell: (row) => link(`/trials/${row.trial_id}`, row.trial_id),
    },
    { key: "length", title: search.counter ?? "Length", kind: "number", value: (row) => row.length },
    { key: "value", title: search.metric, kind: "number", value: (row) => row.value, cell: (row) => metric(row.value) },
    areOfManyTrials && { title: "Size", kind: "number", value: (row) => row.size, cell: (row) => bytes(row.size) },
    areOfManyTrials && {
      title: "Saved",
      kind: "number minor",
      value: (row) => row.created,
      cell: (row) => moment(row.created),
    },
    {
      title: "Download",
      kind: "controls",
      cell: (row) => button("Download", () => page.attempt(() => fetchCheckpoint(page, row.id))),
    },
  ];
  return columns.filter((column) => column !== false);
}

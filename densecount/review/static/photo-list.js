// The list of photos, with their counts and states.

import { createElement, formatQuantity, getElement } from "./dom.js";

const STATE_LABELS = {
  pending: "… counting",
  predicted: "○ unchecked",
  edited: "✎ edited",
  imported: "▪ labelled",
  confirmed: "✓ confirmed",
  error: "⚠ unreadable",
};

const compareNames = new Intl.Collator(undefined, { numeric: true }).compare;

export const formatState = ({ state, is_test: isTest }) => STATE_LABELS[state] + (isTest ? " · test" : "");

export class PhotoList {
  rows = [];
  currentId = null;
  #serverRows = [];
  #items = new Map();

  constructor(onSelect) {
    this.onSelect = onSelect;
    getElement("list-order").onchange = (event) => {
      this.setRows(this.#serverRows);
      event.target.blur(); // the arrow keys pan again
    };
  }

  setRows(serverRows) {
    this.#serverRows = serverRows;
    const isByName = getElement("list-order").value === "name";
    const rows = isByName ? serverRows.toSorted((first, second) => compareNames(first.name, second.name)) : serverRows;
    const isReordered = rows.length !== this.rows.length || rows.some((row, index) => row.id !== this.rows[index].id);
    this.rows = rows;
    for (const row of rows) this.#updateItem(row);
    if (isReordered) {
      getElement("photo-list").replaceChildren(...rows.map((row) => this.#items.get(row.id).element));
      this.setCurrent(this.currentId);
    }
    const confirmedCount = rows.filter((row) => row.state === "confirmed").length;
    getElement("list-summary").textContent = `${formatQuantity(rows.length, "photo")}, ${confirmedCount} confirmed`;
  }

  updateRow({ id, state, count, is_test }) {
    this.setRows(this.#serverRows.map((row) => (row.id === id ? { ...row, state, count, is_test } : row)));
  }

  setCurrent(photoId) {
    this.#items.get(this.currentId)?.button.removeAttribute("aria-current");
    this.currentId = photoId;
    const button = this.#items.get(photoId)?.button;
    button?.setAttribute("aria-current", "true");
    button?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  getNeighbourId(offset) {
    return this.rows[this.rows.findIndex((row) => row.id === this.currentId) + offset]?.id;
  }

  #updateItem(row) {
    if (!this.#items.has(row.id)) {
      const image = createElement("img", { loading: "lazy", alt: "", src: `api/photos/${row.id}/thumbnail` });
      image.onerror = () => image.replaceWith(createElement("span", { className: "no-image" }));
      const [name, badge, count] = ["name", "badge", "count"].map((className) => createElement("span", { className }));
      name.textContent = row.name;
      const button = createElement("button", { title: row.name, onclick: () => this.onSelect(row.id) }, image, name, badge, count);
      this.#items.set(row.id, { element: createElement("li", {}, button), button, badge, count });
    }
    const { badge, count } = this.#items.get(row.id);
    const [stateText, countText] = [formatState(row), row.count?.toLocaleString("en") ?? ""];
    if (badge.textContent !== stateText) [badge.textContent, badge.dataset.state] = [stateText, row.state];
    if (count.textContent !== countText) count.textContent = countText;
  }
}

// The side panel: the count, the legend, the classes and the histogram of sizes.

import { capitalise, createElement, formatQuantity, getElement } from "./dom.js";
import { drawMark, getClassLetter } from "./marks.js";
import { formatState } from "./photo-list.js";

const LEGEND = {
  counted: ["confident", "confident"],
  checked: ["checked", "checked"],
  doubtful: ["doubtful", "doubtful"],
  near_miss: ["near miss", "near misses"],
};

const formatSize = (size) => size.toLocaleString("en", { maximumSignificantDigits: 3 });

export function renderPanel(photo) {
  getElement("photo-name").textContent = photo.name;
  getElement("count").textContent = photo.count.toLocaleString("en");
  getElement("count-unit").textContent = photo.region ? "in the region" : photo.count === 1 ? "object" : "objects";
  getElement("photo-state").textContent = formatState(photo);
  getElement("photo-state").dataset.state = photo.state;
  const uncertainCount = photo.uncertain_ids.length;
  getElement("step").firstChild.textContent = uncertainCount ? `Check ${uncertainCount} in doubt` : "Nothing in doubt";
  getElement("step").disabled = !uncertainCount;
  getElement("confirm").firstChild.textContent = photo.region ? "Confirm region" : "Confirm";
  getElement("confirm").disabled = photo.has_changed_file;
  getElement("origin").textContent = capitalise(photo.origin);
  getElement("recount").hidden = photo.is_from_detector;
  getElement("recount").title = `With ${photo.detector}. Your corrections and labels stay.`;
  getElement("discard").hidden = photo.state !== "edited";
  getElement("clear-examples").hidden = !photo.has_examples;
  getElement("clear-region").hidden = !photo.region;
  getElement("clear-scale").hidden = !photo.scale;
  getElement("warnings").replaceChildren(...photo.warnings.map((text) => createElement("li", {}, `⚠ ${capitalise(text)}`)));
  renderLegend(photo);
  renderHistogram(photo);
}

function renderLegend({ marks }) {
  const items = Object.entries(LEGEND).map(([kind, nouns]) => {
    const canvas = createElement("canvas", { width: 44, height: 44 });
    drawMark(canvas.getContext("2d"), { kind }, 22, 22, 13);
    const count = marks.filter((mark) => mark.kind === kind).length;
    return createElement("li", {}, canvas, formatQuantity(count, ...nouns));
  });
  getElement("legend").replaceChildren(...items);
}

function renderHistogram({ histogram, scale }) {
  const unit = scale ? "mm" : "px";
  const { counts = [], edges = [], median } = histogram ?? {};
  const bars = counts.map((count, index) => {
    const title = `${formatSize(edges[index])} to ${formatSize(edges[index + 1])} ${unit}: ${count}`;
    const bar = createElement("div", { title });
    bar.style.height = count ? `max(2px, ${(100 * count) / Math.max(...counts)}%)` : "0";
    return bar;
  });
  const labels = histogram ? [formatSize(edges[0]), `median ${formatSize(median)} ${unit}`, formatSize(edges.at(-1))] : ["No objects"];
  getElement("sizes-title").textContent = scale ? "Sizes in millimetres" : "Sizes in pixels (Scale gives mm)";
  getElement("histogram").replaceChildren(...bars);
  getElement("histogram").ariaLabel = `Histogram of sizes: ${labels.join(", ")}`;
  getElement("histogram-axis").replaceChildren(...labels.map((label) => createElement("span", {}, label)));
}

export function renderClasses(classes, activeName, { onSelect, onCreate, onRename }) {
  const buttons = classes.map(({ name, count }, index) => {
    const prefix = classes.length > 1 ? `${getClassLetter(index)} · ` : "";
    const properties = { title: name, ariaPressed: String(name === activeName), onclick: () => onSelect(name) };
    const button = createElement("button", properties, prefix, createElement("bdi", {}, name), `: ${count.toLocaleString("en")}`);
    if (classes.length > 1 && index < 9) button.append(" ", createElement("kbd", {}, `${index + 1}`));
    return button;
  });
  if (onRename) buttons.push(createElement("button", { onclick: onRename }, "Rename"));
  getElement("classes").replaceChildren(...buttons, createElement("button", { onclick: onCreate }, "New class"));
}

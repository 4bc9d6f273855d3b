// Toasts, banners, the stage's placeholder and modal prompts.

import { createElement, getElement } from "./dom.js";

let toastTimer;
const errorBanners = new Map();

export function showToast(text, { isPersistent = false } = {}) {
  Object.assign(getElement("toast"), { textContent: text, hidden: !text });
  clearTimeout(toastTimer);
  if (!isPersistent) toastTimer = setTimeout(() => (getElement("toast").hidden = true), 2500 + 50 * text.length);
}

// `actions` maps each button's label to its handler.
function createBanner(text, actions, className) {
  const buttons = Object.entries(actions).map(([label, onclick]) => createElement("button", { onclick }, label));
  return createElement("div", { className }, createElement("span", {}, text), ...buttons);
}

export function showNotices(notices) {
  const container = getElement("notices");
  container.querySelectorAll(".notice:not(.error)").forEach((banner) => banner.remove());
  container.append(...notices.map(({ text, actions }) => createBanner(text, actions, "notice")));
}

// An error stays until it is dismissed, or replaced by another with the same `key`.
export function showError(text, key = "request") {
  clearError(key);
  const banner = createBanner(text, { Dismiss: () => clearError(key) }, "notice error");
  banner.role = "alert";
  errorBanners.set(key, banner);
  getElement("notices").prepend(banner);
}

export function clearError(key = "request") {
  errorBanners.get(key)?.remove();
  errorBanners.delete(key);
}

export function showPlaceholder({ title, text = "", isLoading = false, buttonLabel = "", onClick = null }) {
  const placeholder = getElement("placeholder");
  const [heading, paragraph, button] = placeholder.children;
  placeholder.hidden = false;
  placeholder.classList.toggle("loading", isLoading);
  heading.textContent = title;
  paragraph.textContent = text;
  Object.assign(button, { textContent: buttonLabel, onclick: onClick, hidden: !buttonLabel });
}

export function hidePlaceholder() {
  getElement("placeholder").hidden = true;
}

// Resolves to null if cancelled; otherwise to the field's value if `input` gives its attributes, or else to true.
export function showPrompt({ title, text, acceptLabel, input }) {
  const dialog = getElement("prompt");
  const field = createElement("input", { required: true, ariaLabel: title, hidden: !input, disabled: !input, ...input });
  dialog.querySelector("input").replaceWith(field);
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector("p").textContent = text;
  dialog.querySelector(".primary").textContent = acceptLabel;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? (input ? field.value : true) : null);
  });
}

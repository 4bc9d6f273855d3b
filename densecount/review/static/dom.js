// DOM helpers. Text is only ever set as text nodes, so no file or class name is parsed as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function formatQuantity(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

export const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);

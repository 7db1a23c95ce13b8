// Builders for elements. Recorded text reaches the page only through `append`, which makes text nodes.

"use strict";

const byId = (id) => document.getElementById(id);

/** Give a node its attributes and children. A falsy child is left out, so `shown && child` works. */
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) {
    if (child) node.append(child);
  }
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function button(attributes, onClick, ...children) {
  const node = html("button", { type: "button", ...attributes }, ...children);
  node.addEventListener("click", onClick);
  return node;
}

/** Replace all that a node holds. */
function refill(node, ...children) {
  node.replaceChildren();
  filled(node, {}, children);
}

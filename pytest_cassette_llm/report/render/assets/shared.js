"use strict";
// Recorded text reaches the page only through `append`, which makes text nodes.

const report = JSON.parse(document.getElementById("report").textContent);
const noun = report.tests.some((test) => test.kind === "file") ? "file" : "test";
const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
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

const formatter = (options) => new Intl.NumberFormat("en-US", options).format;
const number = formatter({});
const short = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const percent = formatter({ style: "percent", maximumFractionDigits: 1 });
const signed = formatter({ style: "percent", minimumFractionDigits: 1, signDisplay: "always" });
const cents = formatter({ style: "currency", currency: "USD" });
const fractions = formatter({
  style: "currency",
  currency: "USD",
  minimumSignificantDigits: 2,
  maximumSignificantDigits: 2,
});
const usd = (amount) => (amount && amount < 0.1 ? fractions : cents)(amount);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const extent = (values) => values.reduce(
  ([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

// The pieces that pages are made of.

import { html, svg } from "./dom.js";
import { age } from "./format.js";
import { linkTo } from "./route.js";

const ICONS = {
  health: "M3 12h4l3-8 4 16 3-8h4",
  devices: "M7 7h10v10H7zM10 3v4M14 3v4M10 17v4M14 17v4M3 10h4M3 14h4M17 10h4M17 14h4",
  rejects: "M12 4l9 16H3zM12 10v4M12 17v.1",
  search: "M17 11a6 6 0 1 1-12 0 6 6 0 0 1 12 0zM15.5 15.5L20 20",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  check: "M5 12.5l4.5 4.5L19 7.5",
};

export function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" },
    svg("path", { d: ICONS[name] }),
  );
}

export function brand() {
  return html("div", { class: "brand" }, html("img", { src: "console/icon.svg", alt: "" }), "Penstock");
}

export function button(label, onclick, attributes = {}) {
  return html("button", { type: "button", onclick, ...attributes }, label);
}

export function muted(...content) {
  return html("span", { class: "muted" }, content);
}

/** `tone` is `good`, `warn`, `bad` or nothing. */
export function badge(text, tone = "") {
  return html("span", { class: `badge ${tone}` }, text);
}

export function notice(tone, ...content) {
  return html("div", { class: `notice ${tone}`, role: "alert" }, content);
}

export function behindNotice({ behind }) {
  return behind && notice("warn", `Workers are behind: this may lack the last ${behind} s of writes.`);
}

export function pageHeader(title, summary) {
  return html(
    "header",
    { class: "page-header" },
    html("h1", {}, title),
    html("p", { class: "muted" }, summary),
  );
}

export function card(title, body, ...tools) {
  const header = html("header", {}, html("h2", {}, title), html("div", { class: "tools" }, tools));
  return html("section", { class: "card" }, header, body);
}

export function emptyState(title, ...advice) {
  return html("div", { class: "empty" }, html("strong", {}, title), html("p", {}, advice));
}

export function footnote(...content) {
  return html("p", { class: "footnote" }, content);
}

/** A column is `[heading, item => content, class]`. */
export function table(columns, items) {
  const heading = ([title, , style]) => html("th", { class: style, scope: "col" }, title);
  const row = (item) =>
    html(
      "tr",
      {},
      columns.map(([, content, style]) => html("td", { class: style }, content(item))),
    );
  const head = html("thead", {}, html("tr", {}, columns.map(heading)));
  return html("div", { class: "scroll" }, html("table", {}, head, html("tbody", {}, items.map(row))));
}

/** `share` is from 0 to 1. */
export function meter(share, tone = "") {
  const bar = html("span", { class: tone });
  bar.style.width = `${100 * Math.min(1, share || 0)}%`;
  return html("span", { class: "meter" }, bar);
}

/** `options` are `[value, label]`. */
export function select(label, options, chosen, onchange) {
  const option = ([value, text]) => html("option", { value, selected: value === chosen }, text);
  const attributes = { "aria-label": label, onchange: (event) => onchange(event.target.value) };
  return html("select", attributes, options.map(option));
}

export function searchBox(label, value, oninput) {
  const input = html("input", {
    type: "search",
    value,
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
    autocapitalize: "off",
    oninput: () => oninput(input.value),
  });
  return html("label", { class: "search" }, icon("search"), input);
}

export function deviceLink(device) {
  return html("a", { href: linkTo("device", { id: device }) }, html("bdi", {}, device));
}

/** The server's own text, since a `Date` would lose the nanoseconds. */
export function timestamp(time) {
  return html("time", { title: age(time) }, time);
}

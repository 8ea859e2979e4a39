// What was not stored, and why.

import { html } from "./dom.js";
import { PagedList } from "./region.js";
import { remember } from "./route.js";
import {
  badge,
  deviceLink,
  emptyState,
  muted,
  pageHeader,
  searchBox,
  select,
  table,
  timestamp,
} from "./widgets.js";

const REASONS = [
  "syntax",
  "device",
  "time",
  "limit",
  "request",
  "forbidden",
  "too_large",
  "rate_limited",
  "over_quota",
];

function explanation({ message, raw, record, token }) {
  const source = `${record === null ? "The whole request" : `Record ${record}`}, sent with the ${token ? `token ${token}` : "admin token"}`;
  return [html("div", {}, message), raw && html("pre", {}, raw), html("small", { class: "muted" }, source)];
}

const COLUMNS = [
  ["Arrived", ({ time }) => timestamp(time)],
  ["Device", ({ device }) => (device === null ? muted("Unknown") : deviceLink(device))],
  ["Reason", ({ reason }) => badge(reason, "warn")],
  ["What was wrong", explanation, "prose"],
];

export function rejectsPage({ api, params, signal }) {
  const filter = { device: params.device ?? "", reason: params.reason ?? "" };
  const draw = ({ rejects }) => {
    if (rejects.length) return html("div", { class: "stacks" }, table(COLUMNS, rejects));
    if (filter.device || filter.reason)
      return emptyState("No rejects match", "Try another device or reason.");
    return emptyState("No rejects", "Nothing was rejected in the last 7 days.");
  };
  const list = new PagedList(
    signal,
    (page, signal) => api.get("rejects", { ...page, ...filter }, signal),
    draw,
  );
  const setter = (name) => (value) => {
    filter[name] = value;
    remember(filter);
    list.restart();
  };
  const reasons = [["", "Every reason"], ...REASONS.map((reason) => [reason, reason])];
  const tools = html(
    "header",
    {},
    searchBox("A device's whole id", filter.device, setter("device")),
    select("Reason", reasons, filter.reason, setter("reason")),
  );
  return [
    pageHeader("Rejects", "What was not stored, and why. Each device's newest 100 are kept for 7 days."),
    html("section", { class: "card" }, tools, list.element),
  ];
}

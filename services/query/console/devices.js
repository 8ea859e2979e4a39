// The devices, a page at a time, searched by the start of their ids.

import { now } from "./api.js";
import { html } from "./dom.js";
import { firstEvent } from "./first-event.js";
import { age, MINUTE } from "./format.js";
import { PagedList } from "./region.js";
import { remember } from "./route.js";
import { deviceLink, emptyState, pageHeader, searchBox, table, timestamp } from "./widgets.js";

const RECENT_MS = 5 * MINUTE;

export function lastSeen(time) {
  return html("span", { class: now() - Date.parse(time) < RECENT_MS ? "dot good" : "dot" }, age(time));
}

const COLUMNS = [
  ["Device", ({ device }) => deviceLink(device)],
  ["Last seen", ({ last_seen }) => lastSeen(last_seen), "nowrap"],
  ["Last arrival", ({ last_seen }) => timestamp(last_seen), "wide-only"],
];

export function devicesPage(context) {
  const { api, params } = context;
  let prefix = params.prefix ?? "";
  const draw = ({ devices }) => {
    if (devices.length) return table(COLUMNS, devices);
    if (prefix) return emptyState("No device matches", `No id starts with “${prefix}”. Letter case counts.`);
    return firstEvent(context);
  };
  const read = (page, signal) => api.get("devices", { ...page, prefix }, signal);
  const list = new PagedList(context.signal, read, draw);
  const search = searchBox("Search by the start of an id", prefix, (text) => {
    prefix = text;
    remember({ prefix });
    list.restart();
  });
  return [
    pageHeader("Devices", "Every device that has events, in the order of their ids."),
    html("section", { class: "card" }, html("header", {}, search), list.element),
  ];
}

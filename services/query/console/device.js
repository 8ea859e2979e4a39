// One device: its latest values, charts and live events.

import { Charts } from "./charts.js";
import { lastSeen } from "./devices.js";
import { fill, html } from "./dom.js";
import { clipped, exact, SECOND } from "./format.js";
import { liveEvents } from "./live.js";
import { Region } from "./region.js";
import { linkTo } from "./route.js";
import { badge, behindNotice, card, emptyState, footnote, muted, pageHeader, timestamp } from "./widgets.js";

const REFRESH_MS = 5 * SECOND;
const SERIES_SHOWN = 50;
const FIELDS_SHOWN = 100;
const VALUE_LENGTH_MAX = 500;
/** A longer value gets a row of its own, in smaller type. */
const FIGURE_LENGTH_MAX = 40;

function seriesBlock({ kind, tags, values }) {
  const fields = Object.entries(values);
  const tag = ([name, text]) => badge([muted(name), " ", text]);
  const field = ([name, { time, value }]) => {
    const text = clipped(exact(value), VALUE_LENGTH_MAX);
    const parts = [html("dt", {}, name), html("dd", {}, text), html("dd", {}, timestamp(time))];
    return html("div", { class: text.length > FIGURE_LENGTH_MAX && "long" }, parts);
  };
  return html(
    "div",
    { class: "series" },
    html("div", { class: "labels" }, badge(kind, "accent"), Object.entries(tags).map(tag)),
    html("dl", {}, fields.slice(0, FIELDS_SHOWN).map(field)),
    fields.length > FIELDS_SHOWN && footnote(`The first ${FIELDS_SHOWN} of ${fields.length} fields.`),
  );
}

export function devicePage(context) {
  const { api, params } = context;
  const device = params.id;
  const charts = new Charts(context, device);
  const seen = html("span");
  const draw = async (signal) => {
    const [latest, { devices }] = await Promise.all([
      api.get("latest", { device, limit: SERIES_SHOWN }, signal),
      api.get("devices", { device }, signal),
    ]);
    fill(seen, devices.length ? ["Last seen ", lastSeen(devices[0].last_seen)] : "Never seen");
    charts.offer(latest.series);
    return [
      behindNotice(latest),
      latest.series.length === 0 &&
        emptyState("No events", "This device has sent none, or they were erased."),
      html("div", { class: "scroll tall" }, latest.series.map(seriesBlock)),
      latest.next && footnote(`The first ${SERIES_SHOWN} series. "penstock latest" lists them all.`),
    ];
  };
  const latest = new Region(context.signal);
  latest.load(draw, { everyMs: REFRESH_MS });
  const rejects = html("a", { href: linkTo("rejects", { device }) }, "Its rejects");
  const title = [html("a", { href: linkTo("devices") }, "Devices"), muted(" / "), html("bdi", {}, device)];
  return [
    pageHeader(title, [seen, rejects]),
    card("Latest values", latest.element),
    charts.element,
    liveEvents(context, device),
  ];
}

// How the namespace's pipeline is doing.

import { html } from "./dom.js";
import { firstEvent } from "./first-event.js";
import { age, bytes, count, duration, MINUTE, percent, SECOND } from "./format.js";
import { Region } from "./region.js";
import { linkTo } from "./route.js";
import {
  badge,
  card,
  deviceLink,
  emptyState,
  footnote,
  icon,
  meter,
  muted,
  pageHeader,
  table,
} from "./widgets.js";

const REFRESH_MS = 3 * SECOND;
const PARTITIONS_SHOWN = 16;
const REJECTS_SHOWN = 3;
const PRESSURE_SLOWING = 0.8;
/** Far past the age at which a worker flushes a tail. */
const STALL_MS = 2 * MINUTE;

function toneOf(pressure) {
  if (pressure >= 1) return "bad";
  return pressure > PRESSURE_SLOWING ? "warn" : "";
}

/** Gives a function that counts the partitions whose lag has stood with no new checkpoint for too long. */
function stallCounter() {
  const waits = new Map();
  return (partitions) => {
    for (const { partition, checkpoint, lag } of partitions) {
      if (lag === 0) waits.delete(partition);
      else if (waits.get(partition)?.checkpoint !== checkpoint)
        waits.set(partition, { checkpoint, since: Date.now() });
    }
    return [...waits.values()].filter(({ since }) => Date.now() - since > STALL_MS).length;
  };
}

function judge({ pressure, limited_by }, stalled, behind) {
  const cause = `Pressure is at ${percent(pressure)}, limited by ${limited_by}.`;
  if (pressure >= 1) return ["bad", "Overloaded", `${cause} Writes are being slowed or refused.`];
  if (stalled) {
    const advice = "Check the workers and the store.";
    return ["bad", "Not storing", `Partitions stuck for over ${duration(STALL_MS)}: ${stalled}. ${advice}`];
  }
  if (behind) return ["warn", "Workers are behind", `Reads may lack the last ${behind} s of writes.`];
  if (pressure > PRESSURE_SLOWING)
    return ["warn", "Under pressure", `${cause} Heavy senders are being slowed.`];
  return ["good", "Healthy", "No sender is held back by pressure, and reads are up to date."];
}

function verdict([tone, title, detail]) {
  const words = html("div", {}, html("strong", {}, title), html("p", {}, detail));
  return html("div", { class: `verdict ${tone}` }, icon(tone === "good" ? "check" : "rejects"), words);
}

function tiles({ pressure, limited_by, lag, stored_bytes, partitions }) {
  const tile = (label, figure, note) =>
    html("div", { class: "card tile" }, muted(label), html("strong", {}, figure), muted(note));
  const owners = new Set(partitions.map(({ owner }) => owner).filter(Boolean));
  return html(
    "div",
    { class: "tiles" },
    tile("Pressure", percent(pressure), limited_by ? `Nearest limit: ${limited_by}` : "No limit is near"),
    tile("Lag", count(lag), "Log records not yet stored"),
    tile("Stored", bytes(stored_bytes), "Compressed events"),
    tile(
      "Partitions",
      count(partitions.length),
      owners.size ? `On ${owners.size} worker${owners.size === 1 ? "" : "s"}` : "None written to yet",
    ),
  );
}

function partitionsCard(all) {
  const isCut = all.length > PARTITIONS_SHOWN;
  const shown = isCut ? all.toSorted((a, b) => b.pressure - a.pressure || b.lag - a.lag) : all;
  const bytesMax = Math.max(...all.map((each) => each.stored_bytes));
  const columns = [
    ["Partition", (each) => count(each.partition)],
    ["Last owner", (each) => each.owner ?? muted("None yet"), "nowrap"],
    ["Lag", (each) => count(each.lag), "number"],
    ["Unmerged runs", (each) => count(each.unmerged_runs), "number"],
    ["Pressure", (each) => [percent(each.pressure), meter(each.pressure, toneOf(each.pressure))], "number"],
    ["Stored", (each) => [bytes(each.stored_bytes), meter(each.stored_bytes / bytesMax)], "number"],
  ];
  const note =
    isCut && footnote(`The ${PARTITIONS_SHOWN} of ${count(all.length)} with the most pressure and lag.`);
  return card("Partitions", [table(columns, shown.slice(0, PARTITIONS_SHOWN)), note]);
}

function sendersCard(senders) {
  const columns = [
    ["Token", ({ token }) => html("code", {}, token)],
    ["Namespace", ({ namespace }) => namespace],
    ["Events a second", ({ events_per_second }) => count(events_per_second), "number"],
  ];
  const quiet = emptyState("All quiet", "This process has seen no writes in the last few seconds.");
  return card("Heaviest senders", senders.length ? table(columns, senders) : quiet);
}

function rejectsCard(rejects) {
  const columns = [
    ["Device", ({ device }) => (device === null ? muted("Unknown") : deviceLink(device))],
    ["Reason", ({ reason }) => badge(reason, "warn")],
    ["When", ({ time }) => age(time), "number"],
  ];
  const none = emptyState("No rejects", "Nothing was rejected in the last 7 days.");
  const all = html("a", { href: linkTo("rejects") }, "See all");
  return card("Latest rejects", rejects.length ? table(columns, rejects) : none, all);
}

function consumersCard(consumers) {
  const columns = [
    ["Name", ({ name }) => name],
    ["Records not yet committed", ({ lag }) => count(lag), "number"],
  ];
  return consumers.length > 0 && card("Consumers", table(columns, consumers));
}

export function healthPage(context) {
  const { api } = context;
  const countStalled = stallCounter();
  const draw = async (signal) => {
    const [status, { devices, behind }, { rejects }] = await Promise.all([
      api.get("status", {}, signal),
      api.get("devices", { limit: 1 }, signal),
      api.get("rejects", { limit: REJECTS_SHOWN }, signal),
    ]);
    return [
      devices.length === 0 && !behind && firstEvent(context),
      verdict(judge(status, countStalled(status.partitions), behind)),
      tiles(status),
      html("div", { class: "columns" }, sendersCard(status.heaviest_senders), rejectsCard(rejects)),
      consumersCard(status.consumers),
      partitionsCard(status.partitions),
    ];
  };
  const region = new Region(context.signal);
  region.load(draw, { everyMs: REFRESH_MS });
  return [pageHeader("Pipeline health", "From the senders through the log to the store."), region.element];
}

// A device's newest events, and those that arrive while the page is open.

import { parseExactly } from "./api.js";
import { fill, html } from "./dom.js";
import { clipped, count, exact, SECOND, sentence } from "./format.js";
import { skeleton, sleep } from "./region.js";
import { badge, button, card, emptyState, footnote, muted, notice, table, timestamp } from "./widgets.js";

const EVENTS_AT_START = 10;
const EVENTS_KEPT = 50;
const PAIRS_SHOWN = 40;
const VALUE_LENGTH_MAX = 120;
/** However fast a device sends, the table is drawn no more often than this. */
const DRAW_PAUSE_MS = 200;
const RECONNECT_MS = 3 * SECOND;

function pairs({ values }) {
  const all = Object.entries(values);
  const pair = ([name, value]) => html("span", {}, muted(name), " ", clipped(exact(value), VALUE_LENGTH_MAX));
  const more = all.length > PAIRS_SHOWN && muted(`and ${count(all.length - PAIRS_SHOWN)} more`);
  return html("div", { class: "pairs" }, all.slice(0, PAIRS_SHOWN).map(pair), more);
}

function kindOf({ kind, tags }) {
  const title = Object.entries(tags).map((tag) => tag.join("="));
  return html("span", { title: title.join("\n") }, kind);
}

const COLUMNS = [
  ["Time", ({ time }) => timestamp(time)],
  ["Kind", kindOf, "nowrap"],
  ["Values", pairs, "prose"],
];

export function liveEvents({ api, signal: pageSignal }, device) {
  const state = html("span", { role: "status" });
  const [problem, losses] = [html("div"), html("div")];
  const list = html("div", { class: "stacks scroll tall", "aria-busy": "true" }, skeleton());
  let connection = new AbortController();
  let isPaused = false;

  const draw = (events) => {
    const none = emptyState("No events yet", "They appear here as they arrive.");
    fill(list, events.length ? table(COLUMNS, events) : none).removeAttribute("aria-busy");
  };

  const follow = async (signal) => {
    let events = null;
    let stored = null;
    let dropped = 0;
    for await (const messages of api.stream({ device }, signal)) {
      // Read once subscribed, so that no event falls between the two. One that comes both ways shows once.
      if (!events) {
        ({ events } = await api.get("events", { device, order: "desc", limit: EVENTS_AT_START }, signal));
        stored = new Set(events.map(exact));
        fill(state, badge("Live", "good dot"));
        fill(problem);
        fill(losses);
        draw(events);
      }
      if (messages.length === 0) continue;
      for (const { type, data } of messages) dropped += type === "dropped" ? JSON.parse(data).count : 0;
      const newest = messages.filter(({ type }) => !type).slice(-EVENTS_KEPT);
      const arrived = newest
        .map(({ data }) => parseExactly(data))
        .filter((event) => !stored.delete(exact(event)));
      events = [...arrived.reverse(), ...events].slice(0, EVENTS_KEPT);
      fill(
        losses,
        dropped > 0 && footnote(`${count(dropped)} events came too fast to show. They are stored.`),
      );
      draw(events);
      await sleep(DRAW_PAUSE_MS, signal);
    }
  };

  // A hidden tab hangs up, because a browser allows only six connections to one server.
  const connect = async () => {
    connection.abort();
    connection = new AbortController();
    const signal = AbortSignal.any([pageSignal, connection.signal]);
    if (isPaused || document.hidden) return fill(state, badge("Paused"));
    while (!signal.aborted) {
      const error = await follow(signal).catch((error) => error);
      if (signal.aborted) return;
      const isFinal = error?.status === 403 || error?.status === 404;
      fill(state, isFinal ? badge("Stopped") : badge("Reconnecting", "warn"));
      fill(problem, error?.status > 0 && notice("bad", sentence(error.message)));
      if (list.hasAttribute("aria-busy")) fill(list).removeAttribute("aria-busy");
      if (isFinal) return;
      await sleep(RECONNECT_MS, signal);
    }
  };

  const pause = button("Pause", () => {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume" : "Pause";
    connect();
  });
  document.addEventListener("visibilitychange", connect, { signal: pageSignal });
  connect();
  return card("Live events", [problem, list, losses], state, pause);
}

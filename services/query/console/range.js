// The stretch of time that charts cover: `{ last }` names a preset that ends now, `{ from, to }` is fixed.

import { now } from "./api.js";
import { html } from "./dom.js";
import { DAY, HOUR, MINUTE, SECOND } from "./format.js";
import { button, muted } from "./widgets.js";

const PRESETS = new Map([
  ["15m", 15 * MINUTE],
  ["1h", HOUR],
  ["6h", 6 * HOUR],
  ["24h", DAY],
  ["7d", 7 * DAY],
  ["30d", 30 * DAY],
]);
const STEPS = [
  ...[1, 2, 5, 10, 30].map((size) => size * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((size) => size * MINUTE),
  ...[1, 2, 3, 6, 12].map((size) => size * HOUR),
  ...[1, 2, 7, 14, 30].map((size) => size * DAY),
];

/** The shortest round interval that cuts `span` into at most `count` parts. */
export function stepFor(span, count) {
  return STEPS.find((step) => span / step <= count) ?? Math.ceil(span / count / DAY) * DAY;
}

export function boundsOf(range) {
  const to = now();
  return range.last ? { from: to - PRESETS.get(range.last), to } : range;
}

export function rangeFromParams({ last, from, to }) {
  if (PRESETS.has(last)) return { last };
  return Date.parse(from) < Date.parse(to) ? { from: Date.parse(from), to: Date.parse(to) } : null;
}

export function rangeToParams({ last, from, to }) {
  const spell = (time) => (last ? null : new Date(time).toISOString());
  return { last, from: spell(from), to: spell(to) };
}

/** A range in which an event at `time` shows, however long ago that was. */
export function rangeShowing(time) {
  const reaches = ([, span]) => span >= HOUR && now() - time < span / 2;
  const [last] = [...PRESETS].find(reaches) ?? [];
  const to = (Math.floor(time / HOUR) + 1) * HOUR;
  return last ? { last } : { from: to - 7 * DAY, to };
}

function customForm(range, onChoose) {
  const input = (time) =>
    html("input", {
      type: "datetime-local",
      step: 1,
      required: true,
      value: new Date(time).toISOString().slice(0, 19),
    });
  const bounds = boundsOf(range);
  const [from, to] = [input(bounds.from), input(bounds.to)];
  const read = () => rangeFromParams({ from: `${from.value}Z`, to: `${to.value}Z` });
  const oninput = () => to.setCustomValidity(read() ? "" : "The end must come after the start.");
  const onsubmit = (event) => {
    event.preventDefault();
    onChoose(read());
  };
  const fields = [html("label", {}, "From", from), html("label", {}, "To", to), muted("UTC")];
  return html("form", { class: "custom-range", oninput, onsubmit }, fields, html("button", {}, "Apply"));
}

export function rangePicker(range, onChoose) {
  const choice = (label, chosen, isChosen) =>
    button(label, () => onChoose(chosen()), { "aria-pressed": String(isChosen) });
  const presets = [...PRESETS.keys()].map((last) => choice(last, () => ({ last }), last === range.last));
  const custom = choice("Custom", () => boundsOf(range), !range.last);
  return {
    buttons: html("div", { class: "segments" }, presets, custom),
    form: !range.last && customForm(range, onChoose),
  };
}

// Draws rows of `{ time, count, min, mean, max }` as a line in a band. Places are percentages, so it fits any width.

import { fill, html, svg } from "./dom.js";
import { count, DAY, exact, MINUTE, toFloat } from "./format.js";
import { stepFor } from "./range.js";
import { muted } from "./widgets.js";

const TICKS_MAX = 4;
/** A silence this many times the usual one breaks the line. */
const GAP_FACTOR = 5;
const DRAG_PERCENT_MIN = 2;

/** Round values from at most `low` to at least `high`. */
function valueTicks(low, high) {
  const size = Math.max(Math.abs(low), Math.abs(high));
  // Halved first, since the difference of two floats can overflow.
  const halfSpan = high / 2 - low / 2;
  const isFlat = halfSpan <= size * 1e-12;
  const rough = Math.max(1e-300, isFlat ? size / 10 || 1 : halfSpan / (TICKS_MAX / 2));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= rough);
  const margin = isFlat ? 1 : 0;
  const [first, last] = [Math.floor(low / step) - margin, Math.ceil(high / step) + margin];
  const finite = (value) => Math.min(Number.MAX_VALUE, Math.max(-Number.MAX_VALUE, value));
  return Array.from({ length: last - first + 1 }, (_, index) => finite((first + index) * step));
}

function valueLabel(value) {
  const size = Math.abs(value);
  const notation =
    size >= 1e15 || (size > 0 && size < 1e-5) ? "scientific" : size >= 1e5 ? "compact" : "standard";
  return (value || 0).toLocaleString("en", { notation, maximumSignificantDigits: 13 });
}

function timeTicks(from, to) {
  const step = stepFor(to - from, TICKS_MAX + 1);
  const ticks = [];
  for (let time = Math.ceil(from / step) * step; time <= to; time += step) {
    const text = new Date(time).toISOString();
    const date = text.slice(step > 30 * DAY ? 0 : 5, 10);
    ticks.push([time, time % DAY === 0 ? date : text.slice(11, step < MINUTE ? 19 : 16)]);
  }
  return ticks;
}

function unbrokenStretches(points) {
  const gaps = points.slice(1).map((point, index) => point.x - points[index].x);
  const usual = gaps.toSorted((a, b) => a - b)[gaps.length >> 1];
  const stretches = [];
  for (const [index, point] of points.entries()) {
    if (index === 0 || gaps[index - 1] > GAP_FACTOR * usual) stretches.push([]);
    stretches.at(-1).push(point);
  }
  return stretches;
}

function placed(element, side, percent) {
  element.style[side] = `${percent}%`;
  return element;
}

function readout({ time, count: events, min, mean, max }) {
  const line = (label, text) => html("div", {}, muted(label), html("b", {}, text));
  const spread = () => [
    line("Greatest", exact(max)),
    line("Mean", String(Number(toFloat(mean).toPrecision(9)))),
    line("Least", exact(min)),
  ];
  return [
    html("time", {}, time),
    exact(min) === exact(max) ? line("Value", exact(min)) : spread(),
    line("Values", count(events)),
  ];
}

/** Shows the nearest point's figures under the pointer, and reports a drag as two percentages. */
function followPointer(area, points, onDrag) {
  const [cursor, tip, chosen] = ["cursor", "tip", "chosen"].map((style) => html("div", { class: style }));
  area.append(chosen, cursor, tip);
  let start = null;
  const percentAt = ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    return Math.min(100, Math.max(0, (100 * (clientX - left)) / width));
  };
  const point = (event) => {
    const x = percentAt(event);
    const nearest = points.reduce((best, each) =>
      Math.abs(each.x - x) < Math.abs(best.x - x) ? each : best,
    );
    placed(cursor, "left", nearest.x);
    fill(tip, readout(nearest.row)).classList.toggle("on-left", nearest.x > 50);
    if (start !== null) placed(placed(chosen, "left", Math.min(start, x)), "width", Math.abs(x - start));
  };
  const release = () => {
    start = null;
    placed(chosen, "width", 0);
  };
  area.addEventListener("pointermove", point);
  area.addEventListener("pointercancel", release);
  area.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    start = percentAt(event);
    area.setPointerCapture(event.pointerId);
    point(event);
  });
  area.addEventListener("pointerup", (event) => {
    const end = percentAt(event);
    if (start !== null && Math.abs(end - start) >= DRAG_PERCENT_MIN)
      onDrag(Math.min(start, end), Math.max(start, end));
    release();
  });
}

export function plot(name, rows, { from, to, step }, onZoom) {
  if (rows.length === 0) return html("div", { class: "plot blank" }, "No values in this range");
  const [low, high] = [
    Math.min(...rows.map((row) => toFloat(row.min))),
    Math.max(...rows.map((row) => toFloat(row.max))),
  ];
  const ticks = valueTicks(low, high);
  const xOf = (time) => (100 * (time - from)) / (to - from);
  const yOf = (value) =>
    100 - 100 * ((toFloat(value) / 2 - ticks[0] / 2) / (ticks.at(-1) / 2 - ticks[0] / 2));
  const points = rows.map((row) => ({ row, x: xOf(Date.parse(row.time) + step / 2) }));
  const trace = (stretch, key) =>
    stretch.map(({ x, row }) => `${x.toFixed(2)} ${yOf(row[key]).toFixed(2)}`).join("L");
  const shapes = (stretch) => [
    svg("path", { class: "band", d: `M${trace(stretch, "max")}L${trace(stretch.toReversed(), "min")}Z` }),
    svg("path", { class: stretch.length > 1 ? "line" : "line lone", d: `M${trace(stretch, "mean")}h0` }),
  ];
  const drawing = svg(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${name}, from ${low} to ${high}`,
    },
    ticks.map((tick) => svg("path", { class: "grid", d: `M0 ${yOf(tick)}H100` })),
    unbrokenStretches(points).map(shapes),
  );
  const times = timeTicks(from, to).map(([time, text]) =>
    placed(html("span", { class: "tick" }, text), "left", xOf(time)),
  );
  const area = html("div", { class: "area" }, drawing, times);
  const timeAt = (percent, round) => from + round(((percent / 100) * (to - from)) / step) * step;
  followPointer(area, points, (left, right) =>
    onZoom({ from: timeAt(left, Math.floor), to: timeAt(right, Math.ceil) }),
  );
  const labels = ticks.toReversed().map((tick) => html("span", {}, valueLabel(tick)));
  return html("div", { class: "plot" }, html("div", { class: "axis" }, labels), area);
}

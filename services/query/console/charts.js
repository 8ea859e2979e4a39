// A chart for each of a device's numeric fields. The server does the aggregating, so a long range sends no more points.

import { fill, html } from "./dom.js";
import { clipped, duration, SECOND, toFloat } from "./format.js";
import { plot } from "./plot.js";
import { boundsOf, rangeFromParams, rangePicker, rangeShowing, rangeToParams, stepFor } from "./range.js";
import { Region } from "./region.js";
import { remember } from "./route.js";
import { behindNotice, button, card, emptyState, footnote, muted, select } from "./widgets.js";

const POINTS_MAX = 180;
const CHARTS_AT_ONCE = 12;
const REFRESH_MS = 10 * SECOND;

function quoted(text, quote) {
  return quote + text.replaceAll("\\", "\\\\").replaceAll(quote, `\\${quote}`) + quote;
}

/** The parameters that choose one series out of `all`. */
function filterFor({ kind, tags }, all) {
  const names = new Set(
    all.filter((other) => other.kind === kind).flatMap((other) => Object.keys(other.tags)),
  );
  const test = (name) => (Object.hasOwn(tags, name) ? `= ${quoted(tags[name], '"')}` : "not exists");
  return { kind, where: [...names].map((name) => `tags.${quoted(name, "`")} ${test(name)}`).join(" and ") };
}

function seriesName({ kind, tags }) {
  return [kind, ...Object.entries(tags).map((tag) => tag.join("="))].join(", ");
}

/** Each kind and field whose latest value is a number, and whose name the parameter `fields` can spell. */
function numericFields(series) {
  const found = new Map();
  for (const { kind, values } of series) {
    for (const [field, { value }] of Object.entries(values)) {
      const canBeAsked = !field.includes(",");
      if (canBeAsked && toFloat(value) !== null) found.set(JSON.stringify([kind, field]), { kind, field });
    }
  }
  return [...found.values()];
}

export class Charts {
  #api;
  #device;
  #region;
  #range;
  #series = [];
  #chosen = null;
  #first = 0;
  #tools = html("div", { class: "tools" });
  #form = html("div");

  constructor({ api, params, signal }, device) {
    this.#api = api;
    this.#device = device;
    this.#region = new Region(signal);
    this.#range = rangeFromParams(params);
    this.element = html(
      "div",
      { hidden: true },
      card("Charts", [this.#form, this.#region.element], this.#tools),
    );
  }

  /** Takes the device's latest values, which say what there is to chart. */
  offer(series) {
    const outline = (all) => JSON.stringify([all.map(seriesName), numericFields(all)]);
    if (outline(series) === outline(this.#series)) return;
    this.#series = series;
    this.element.hidden = series.length === 0;
    const times = series.flatMap(({ values }) => Object.values(values).map(({ time }) => Date.parse(time)));
    this.#range ??= rangeShowing(times.reduce((a, b) => Math.max(a, b), -Infinity));
    this.#load();
  }

  #chooseRange = (range) => {
    this.#range = range;
    remember(rangeToParams(range));
    this.#load();
  };

  #chooseSeries = (name) => {
    this.#chosen = this.#series.find((series) => seriesName(series) === name);
    this.#turnTo(0);
  };

  #turnTo(first) {
    this.#first = first;
    this.#load();
  }

  #load() {
    const { buttons, form } = rangePicker(this.#range, this.#chooseRange);
    const options = [
      ["", "All series"],
      ...this.#series.map(seriesName).map((name) => [name, clipped(name, 80)]),
    ];
    const chosen = this.#chosen ? seriesName(this.#chosen) : "";
    fill(
      this.#tools,
      this.#series.length > 1 && select("Series", options, chosen, this.#chooseSeries),
      buttons,
    );
    fill(this.#form, form);
    this.#region.load((signal) => this.#draw(signal), { everyMs: this.#range.last && REFRESH_MS });
  }

  async #draw(signal) {
    const all = numericFields(this.#chosen ? [this.#chosen] : this.#series);
    if (all.length === 0) return emptyState("Nothing to chart", "None of these latest values is a number.");
    const first = this.#first < all.length ? this.#first : 0;
    const shown = all.slice(first, first + CHARTS_AT_ONCE);
    const bounds = boundsOf(this.#range);
    const step = stepFor(bounds.to - bounds.from, POINTS_MAX);
    // Whole intervals, so that those at the ends hold all their events.
    const [from, to] = [Math.floor(bounds.from / step) * step, Math.ceil(bounds.to / step) * step];
    const question = {
      ...rangeToParams({ from, to }),
      ...(this.#chosen && filterFor(this.#chosen, this.#series)),
      device: this.#device,
      fields: [...new Set(shown.map(({ field }) => field))].join(),
      fn: "count,min,mean,max",
      every: `${step / SECOND}s`,
      by: "kind",
    };
    const answer = await this.#api.get("aggregate", question, signal);
    const hasKinds = all.some(({ kind }) => kind !== all[0].kind);
    const chart = ({ kind, field }) => {
      const rows = answer.rows.filter((row) => row.kind === kind && row.field === field && row.mean !== null);
      const caption = html("figcaption", {}, field, hasKinds && muted(` ${kind}`));
      return html("figure", {}, caption, plot(field, rows, { from, to, step }, this.#chooseRange));
    };
    const turn = (label, place) =>
      button(label, () => this.#turnTo(place), { disabled: place < 0 || place >= all.length });
    const pager = html(
      "footer",
      { class: "pager" },
      muted(`Fields ${first + 1} to ${first + shown.length} of ${all.length}`),
      turn("Previous", first - CHARTS_AT_ONCE),
      turn("Next", first + CHARTS_AT_ONCE),
    );
    return [
      behindNotice(answer),
      html("div", { class: "charts" }, shown.map(chart)),
      footnote(
        `The mean of each ${duration(step)}, shaded from least to greatest. Times are in UTC. Drag to zoom.`,
      ),
      all.length > CHARTS_AT_ONCE && pager,
    ];
  }
}

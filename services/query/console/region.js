// Parts of a page that load by themselves, with their loading and error states.

import { fill, html } from "./dom.js";
import { SECOND, sentence } from "./format.js";
import { behindNotice, button, muted, notice } from "./widgets.js";

const PAGE_ITEMS = 50;
const PAGE_REFRESH_MS = 5 * SECOND;
/** Past this, fresh figures matter more than a selection. */
const IN_USE_MS_MAX = 30 * SECOND;
const TYPING_PAUSE_MS = 80;

/** Returns after `ms`, or at once when `signal` aborts. */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal.addEventListener("abort", wake);
  });
}

export function skeleton() {
  return html("div", { class: "skeleton" }, html("span"), html("span"), html("span"));
}

export class Region {
  element = html("div", { class: "region" }, skeleton());
  #pageSignal;
  #current = new AbortController();

  constructor(pageSignal) {
    this.#pageSignal = pageSignal;
  }

  /** Shows what `draw(signal)` gives, in place of any load in progress, and again after each `everyMs`. */
  async load(draw, { everyMs = null, afterMs = 0 } = {}) {
    this.#current.abort();
    this.#current = new AbortController();
    const signal = AbortSignal.any([this.#pageSignal, this.#current.signal]);
    this.element.setAttribute("aria-busy", "true");
    if (afterMs) await sleep(afterMs, signal);
    let lastGood = null;
    while (!signal.aborted) {
      let problem = null;
      try {
        lastGood = await draw(signal);
      } catch (error) {
        const stale = lastGood ? " What follows is out of date." : "";
        const retry = button("Try again", () => this.load(draw, { everyMs }));
        problem = notice("bad", html("span", {}, sentence(error.message), stale), retry);
      }
      if (signal.aborted) return;
      this.#show(problem, lastGood);
      if (!everyMs) return;
      const shown = Date.now();
      const mustWait = () => document.hidden || (this.#isInUse() && Date.now() - shown < IN_USE_MS_MAX);
      do await sleep(everyMs, signal);
      while (!signal.aborted && mustWait());
    }
  }

  /** Drawing again would take away a selection, a drag or the keyboard's focus. */
  #isInUse() {
    const selection = getSelection();
    const isSelected = !selection.isCollapsed && this.element.contains(selection.anchorNode);
    return isSelected || this.element.querySelector(":active, :focus-visible") !== null;
  }

  #show(...content) {
    const scrollers = () => [...this.element.querySelectorAll(".scroll")];
    const places = scrollers().map(({ scrollLeft, scrollTop }) => [scrollLeft, scrollTop]);
    fill(this.element, content).removeAttribute("aria-busy");
    for (const [index, scroller] of scrollers().entries()) scroller.scrollTo(...(places[index] ?? [0, 0]));
  }
}

/** A list that is read a page at a time. It never asks for a total, which would take a scan. */
export class PagedList {
  #region;
  #read;
  #draw;

  /** `read({ limit, cursor }, signal)` gives a page, and `draw(page)` its content. */
  constructor(signal, read, draw) {
    this.#region = new Region(signal);
    this.#read = read;
    this.#draw = draw;
    this.element = this.#region.element;
    this.#turnTo([]);
  }

  /** Goes back to the first page, after a filter has changed. */
  restart() {
    this.#turnTo([], TYPING_PAUSE_MS);
  }

  /** `cursors` are those of the pages from the second to this one. */
  #turnTo(cursors, afterMs = 0) {
    const draw = async (signal) => {
      const page = await this.#read({ limit: PAGE_ITEMS, cursor: cursors.at(-1) }, signal);
      const turn = (label, to, isPossible) => {
        const onclick = () => {
          this.#turnTo(to);
          scrollTo(0, 0);
        };
        return button(label, onclick, { disabled: !isPossible });
      };
      const pager = html(
        "footer",
        { class: "pager" },
        muted(`Page ${cursors.length + 1}`),
        turn("Previous", cursors.slice(0, -1), cursors.length > 0),
        turn("Next", [...cursors, page.next], page.next),
      );
      return [behindNotice(page), this.#draw(page), (cursors.length > 0 || page.next) && pager];
    };
    this.#region.load(draw, { afterMs, everyMs: PAGE_REFRESH_MS });
  }
}

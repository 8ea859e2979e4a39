// Numbers, times and values as text.

import { now } from "./api.js";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const UNITS = [
  [DAY, "d"],
  [HOUR, "h"],
  [MINUTE, "min"],
  [SECOND, "s"],
];

export const count = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;
export const percent = new Intl.NumberFormat("en", { style: "percent" }).format;

export function bytes(size) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, size)) / 3));
  return `${count(size / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

export function duration(ms) {
  const [size, unit] = UNITS.find(([size]) => ms >= size) ?? UNITS.at(-1);
  return `${count(Math.floor(ms / size))} ${unit}`;
}

export function age(time) {
  const ms = now() - Date.parse(time);
  if (Math.abs(ms) < SECOND) return "just now";
  return ms > 0 ? `${duration(ms)} ago` : `in ${duration(-ms)}`;
}

/** A field's value with every digit. Text is quoted, so that `"12"` differs from `12`. */
export function exact(value) {
  return JSON.stringify(value);
}

/** The nearest float, for drawing; `null` for a value that is no number. */
export function toFloat(value) {
  if (typeof value === "number") return value;
  return value?.rawJSON ? Number(value.rawJSON) : null;
}

export function clipped(text, lengthMax) {
  return text.length > lengthMax ? `${text.slice(0, lengthMax)}…` : text;
}

export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
}

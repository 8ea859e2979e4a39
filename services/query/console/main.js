// Starts the console, and shows the page that the URL names inside the frame that all pages share.

import { Api, keepsLargeIntegers } from "./api.js";
import { devicePage } from "./device.js";
import { devicesPage } from "./devices.js";
import { fill, html } from "./dom.js";
import { healthPage } from "./health.js";
import { skeleton } from "./region.js";
import { rejectsPage } from "./rejects.js";
import { currentRoute, linkTo, remember } from "./route.js";
import { forgetToken, openSession, savedToken } from "./session.js";
import { signInPage } from "./sign-in.js";
import { brand, button, icon, muted, notice, select } from "./widgets.js";

const PAGES = new Map([
  ["health", { title: "Health", draw: healthPage }],
  ["devices", { title: "Devices", draw: devicesPage }],
  ["device", { title: "Device", draw: devicePage, under: "devices" }],
  ["rejects", { title: "Rejects", draw: rejectsPage }],
]);

let session = null;
let visit = new AbortController();

function enter(opened) {
  session = opened;
  if (!session.isAdmin) remember({ namespace: null });
  if (session.device && !currentRoute().page) location.replace(linkTo("device", { id: session.device }));
  else show();
}

function leave(error = null) {
  visit.abort();
  session = null;
  // After an outage, reloading the page is enough to get back in.
  if (!error || error.status === 401 || error.status === 403) forgetToken();
  document.title = "Sign in · Penstock";
  fill(document.body, signInPage(enter, error)).querySelector("input").focus();
}

function chosenNamespace(params) {
  if (!session.isAdmin) return null;
  return (
    params.namespace ??
    (session.namespaces.includes("default") ? "default" : (session.namespaces[0] ?? "default"))
  );
}

function scope(namespace, section) {
  if (session.isBound) return [muted("Token for one device"), html("bdi", {}, session.device)];
  if (!session.isAdmin) return [muted("Namespace"), html("span", {}, session.namespace)];
  const options = [...new Set([...session.namespaces, namespace])].map((name) => [name, name]);
  const change = (name) => location.assign(linkTo(section, { namespace: name }));
  return [muted("Namespace"), select("Namespace", options, namespace, change)];
}

function sidebar(sections, section, namespace) {
  const link = (name) =>
    html(
      "a",
      { class: "section", href: linkTo(name), "aria-current": name === section && "page" },
      icon(name),
      PAGES.get(name).title,
    );
  return html(
    "aside",
    {},
    brand(),
    html("div", { class: "scope" }, scope(namespace, section)),
    html("nav", {}, sections.map(link)),
    button([icon("leave"), html("span", {}, "Sign out")], () => leave(), {
      class: "leave",
      "aria-label": "Sign out",
    }),
  );
}

function show() {
  if (!session) return;
  visit.abort();
  visit = new AbortController();
  const { page: asked, params } = currentRoute();
  const sections = session.isBound ? ["devices", "rejects"] : ["health", "devices", "rejects"];
  const name = sections.includes(asked) || (asked === "device" && params.id) ? asked : sections[0];
  const { title, draw, under } = PAGES.get(name);
  const namespace = chosenNamespace(params);
  const api = new Api(session.token, namespace, leave);
  const content = draw({ api, session, namespace, params, signal: visit.signal });
  const rounding =
    !keepsLargeIntegers && notice("warn", "This browser rounds integers beyond 2^53. Update it.");
  document.title = `${under ? params.id : title} · Penstock`;
  fill(
    document.body,
    sidebar(sections, under ?? name, namespace),
    html("main", { class: "page" }, rounding, content),
  );
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
if (savedToken()) {
  fill(document.body, html("main", { class: "sign-in", "aria-busy": "true" }, brand(), skeleton()));
  openSession(savedToken()).then(enter, leave);
} else {
  leave();
}

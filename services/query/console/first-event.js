// What a namespace with no events shows: the command that sends one.

import { queryString } from "./api.js";
import { html } from "./dom.js";
import { button, card } from "./widgets.js";

function shellQuoted(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

export function firstEvent({ session, namespace }) {
  // A bound token supplies the device, and refuses any other.
  const route = session.isBound ? "v1/events" : "v1/devices/pump-1/events";
  const url = new URL(route + queryString({ namespace }), location.href).href;
  const command = [
    `curl --fail-with-body ${shellQuoted(url)}`,
    '-H "Authorization: Bearer $PENSTOCK_TOKEN"',
    `-d '{"temp":21.5,"motor":{"rpm":900}}'`,
  ].join(" \\\n  ");
  const code = html("pre", { class: "scroll" }, command);
  const copy = button("Copy", async () => {
    // Browsers give the clipboard only to HTTPS and loopback pages.
    try {
      await navigator.clipboard.writeText(command);
      copy.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
    }
  });
  const token = session.isBound ? "this device's token" : "the admin token, or to a token of this namespace";
  const advice = html(
    "p",
    {},
    "No events are stored here yet. Set ",
    html("code", {}, "PENSTOCK_TOKEN"),
    ` to ${token} with the scope `,
    html("code", {}, "write"),
    ", then run:",
  );
  const waiting = html("p", { class: "muted waiting" }, "Waiting for the first event…");
  return card("Send your first event", html("div", { class: "padded" }, advice, code, waiting), copy);
}

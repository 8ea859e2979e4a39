// The page that asks for a token.

import { fill, html } from "./dom.js";
import { sentence } from "./format.js";
import { openSession } from "./session.js";
import { brand, notice } from "./widgets.js";

/** `firstError` says why the last session ended, if it did not end by choice. */
export function signInPage(onSession, firstError) {
  const input = html("input", {
    id: "token",
    type: "password",
    required: true,
    autocomplete: "off",
  });
  const submit = html("button", { class: "primary" }, "Sign in");
  const problem = html("div");
  const explain = (error) => fill(problem, error && notice("bad", sentence(error.message)));
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    await openSession(input.value.trim()).then(onSession, explain);
    submit.disabled = false;
  };
  explain(firstError);
  const form = html(
    "form",
    { class: "card", onsubmit },
    html("h1", {}, "Sign in"),
    html("p", { class: "muted" }, "Use the admin token, or one that can read."),
    html("label", { for: "token" }, "Token"),
    input,
    problem,
    submit,
  );
  const hint = html(
    "p",
    { class: "muted" },
    "A new server keeps its admin token in the file ",
    html("code", {}, "admin-token"),
    " of its data folder.",
  );
  return html("main", { class: "sign-in" }, brand(), form, hint);
}

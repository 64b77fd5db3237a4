// The parts that Settings and the set-up build their forms from.

import { html, setText } from "./dom.js";

export const hint = (text) => html("p", { class: "hint" }, text);

export const fields = (...children) => html("div", { class: "fields" }, children);

export const labelled = (text, control) => html("label", {}, text, control);

export const input = (value, attributes = {}) =>
  html("input", { value: value ?? "", autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/** A stored one is never shown, so its field says only that there is one. */
export const secret = (isStored) => input("", { type: "password", autocomplete: "new-password", placeholder: isStored ? "unchanged" : "" });

/** Each of `options` is a name, or a pair of a value and its text. */
export function select(options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const element = html("select", {}, pairs.map(([value, text]) => html("option", { value }, text)));
  if (pairs.some(([value]) => value === chosen)) element.value = chosen;
  return element;
}

/** Checkboxes, with `chosen()` for the names of those that are ticked. Of a long list, the rest are folded away. */
export function picker(title, names, chosen) {
  const boxes = names.map((name) => Object.assign(html("input", { type: "checkbox", value: name }), { checked: chosen.includes(name) }));
  const chips = (some) => html("div", { class: "chips" }, some.map((box) => html("label", {}, box, box.value)));
  const others = names.length > 12 ? boxes.filter(({ checked }) => !checked) : [];
  const element = html(
    "fieldset",
    {},
    html("legend", {}, title),
    chips(boxes.filter((box) => !others.includes(box))),
    others.length > 0 && html("details", {}, html("summary", {}, `${others.length} more`), chips(others)),
  );
  return Object.assign(element, { chosen: () => boxes.filter(({ checked }) => checked).map(({ value }) => value) });
}

/**
 * A form with a button for each of `actions`, which are async functions by the button's text. Enter runs the last.
 * What one returns or throws is shown, and one runs at a time. `run` does the same for any other function.
 */
export function form(parts, actions) {
  const advice = html("p", { role: "status" });
  const entries = Object.entries(actions).filter(([, action]) => action);
  const element = html("form", { class: "form" }, parts);
  async function run(action) {
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    tell("", "Working…");
    await action().then((news) => tell("good", news ?? ""), ({ message }) => tell("bad", sentence(message)));
    element.ariaBusy = "false";
  }
  function tell(tone, text) {
    advice.className = tone;
    setText(advice, text);
  }
  const button = ([text, action], index) =>
    html("button", index === entries.length - 1 ? { class: "primary" } : { type: "button", onclick: () => run(action) }, text);
  element.append(html("div", { class: "controls" }, advice, entries.map(button)));
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    run(entries.at(-1)[1]);
  });
  return Object.assign(element, { run });
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

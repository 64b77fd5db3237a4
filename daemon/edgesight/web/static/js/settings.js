// The chosen camera's thresholds, and the list of all that the page has changed.

import { postEdits } from "./api.js";
import { write } from "./daemon.js";
import { byId, html, setText, setValue } from "./dom.js";
import { listIn, numberIn } from "./format.js";
import { KINDS } from "./shapes.js";
import { mayForget } from "./teaching.js";
import { tomlValue } from "./toml.js";

const CONFLICT = 409;

const form = byId("thresholds");
const inputs = [...form.querySelectorAll("input")];
const begunFrom = new Map(); // for each key that has been typed in, its value at the first keystroke
let camera = null;
let listed = "";

for (const input of inputs) {
  input.addEventListener("input", () => {
    if (!begunFrom.has(input.name)) begunFrom.set(input.name, camera[input.name]);
    byId("save-thresholds").disabled = false;
    report("thresholds-advice", "", "");
  });
}
form.addEventListener("submit", saveThresholds);

export function drawSettings({ edits, can_edit: canEdit }, chosen) {
  if (chosen?.name !== camera?.name) begunFrom.clear();
  camera = chosen;
  byId("settings").hidden = !camera;
  byId("save-thresholds").hidden = !canEdit;
  byId("save-thresholds").disabled = !begunFrom.size;
  form.elements.min_score.placeholder = `the model's ${camera?.threshold ?? "threshold"}`;
  for (const input of inputs) {
    input.disabled = !canEdit;
    if (!begunFrom.has(input.name)) setValue(input, asText(camera?.[input.name]));
  }
  const toList = JSON.stringify([edits, canEdit]);
  if (toList === listed) return;
  listed = toList;
  byId("overrides").hidden = !edits.length;
  byId("overrides").open ||= edits.some(({ set_aside }) => set_aside);
  setText(byId("override-count"), String(edits.length));
  byId("edits").replaceChildren(...edits.map((edit) => row(edit, canEdit)));
}

function asText(value) {
  if (Array.isArray(value)) return value.join(", ");
  if (value && typeof value === "object") return Object.entries(value).map((pair) => pair.join(" = ")).join(", ");
  return String(value ?? "");
}

/** Null for nothing, which stands for the config's value. What isn't a number is left for the daemon to refuse. */
function valueIn({ name, value }) {
  if (name === "labels") return listIn(value) ?? null;
  if (!value.includes("=")) return numberIn(value) ?? null;
  const pairs = listIn(value).map((pair) => pair.split(/=(?=[^=]*$)/));
  return Object.fromEntries(pairs.map(([label, number = ""]) => [label.trim(), numberIn(number) ?? ""]));
}

async function saveThresholds(event) {
  event.preventDefault();
  const changes = [...begunFrom].map(([key, was]) => {
    return { camera: camera.name, key, name: null, was, value: valueIn(form.elements[key]) };
  });
  try {
    await write(postEdits(changes), () => begunFrom.clear());
    report("thresholds-advice", "good", "Saved.");
  } catch ({ message, status }) {
    if (status === CONFLICT) for (const key of begunFrom.keys()) begunFrom.set(key, camera[key]);
    report("thresholds-advice", "bad", message);
  }
}

function row(edit, canEdit) {
  const { camera: cameraName, key, name, was, set_aside: cause } = edit;
  const subject = name === null ? key : `${Object.values(KINDS).find((kind) => kind.key === key)?.word} ${name}`;
  const revert = () =>
    (key !== "states" || mayForget(cameraName, name)) &&
    write(postEdits([{ camera: cameraName, key, name, was, value: null }])).then(
      () => report("edits-advice", "", ""),
      ({ message }) => report("edits-advice", "bad", message),
    );
  const detail = html("small", { class: cause ? "bad" : "" }, cause ? `Set aside: ${cause}` : difference(edit));
  return html(
    "li",
    {},
    html("p", {}, html("b", {}, subject), ` on ${cameraName}`, detail),
    canEdit && html("button", { onclick: revert, "aria-label": `Revert ${subject}` }, "Revert"),
  );
}

function difference({ key, name, was, original, is_removal: isRemoval }) {
  if (isRemoval) return "Removed from the config's";
  if (name !== null) return original ? "In place of the config's" : "Added";
  if (key === "privacy_masks") return `${was.length} added to the config's`;
  if (Object.values(KINDS).some((kind) => kind.key === key)) return `${was.length} in place of the config's ${original.length}`;
  return `${tomlValue(was)} in place of ${original === null ? "the default" : tomlValue(original)}`;
}

function report(id, tone, text) {
  byId(id).className = tone;
  setText(byId(id), text);
}

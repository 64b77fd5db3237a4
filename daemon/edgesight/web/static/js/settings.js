// The chosen camera's thresholds.

import { postEdits } from "./api.js";
import { canSave, whyNotSaved, write } from "./daemon.js";
import { byId, setText, setValue } from "./dom.js";
import { listIn, numberIn } from "./format.js";
import { tomlValue } from "./toml.js";

const CONFLICT = 409;

const form = byId("thresholds");
const inputs = [...form.querySelectorAll("input")];
const begunFrom = new Map(); // for each key that has been typed in, its value at the first keystroke
let camera = null;

for (const input of inputs) {
  input.addEventListener("input", () => {
    if (!begunFrom.has(input.name)) begunFrom.set(input.name, camera[input.name]);
    byId("save-thresholds").disabled = false;
    report("", "");
    drawText();
  });
}
form.addEventListener("submit", saveThresholds);

export function drawSettings(chosen) {
  if (chosen?.name !== camera?.name) begunFrom.clear();
  camera = chosen;
  byId("settings").hidden = !camera;
  byId("save-thresholds").hidden = !canSave();
  byId("save-thresholds").disabled = !begunFrom.size;
  form.elements.min_score.placeholder = `the model's ${camera?.threshold ?? "threshold"}`;
  for (const input of inputs) if (!begunFrom.has(input.name)) setValue(input, asText(camera?.[input.name]));
  drawText();
}

/** Where the page can't save them, it offers them as lines for the config. */
function drawText() {
  const values = [...begunFrom.keys()].map((key) => [key, valueIn(form.elements[key])]);
  const lines = values.filter(([, value]) => value !== null).map(([key, value]) => `${key} = ${tomlValue(value)}\n`);
  byId("thresholds-toml").hidden = canSave() || !lines.length;
  setText(byId("thresholds-toml"), lines.join(""));
  if (!canSave()) report("", lines.length ? whyNotSaved() : "");
}

function asText(value) {
  if (Array.isArray(value)) return value.join(", ");
  if (value && typeof value === "object") return Object.entries(value).map((pair) => pair.join(" = ")).join(", ");
  return String(value ?? "");
}

/** Null for nothing, which stands for the default. What isn't a number is left for the daemon to refuse. */
function valueIn({ name, value }) {
  if (name === "labels") return listIn(value) ?? null;
  if (!value.includes("=")) return numberIn(value) ?? null;
  const pairs = listIn(value).map((pair) => pair.split(/=(?=[^=]*$)/));
  return Object.fromEntries(pairs.map(([label, number = ""]) => [label.trim(), numberIn(number) ?? ""]));
}

async function saveThresholds(event) {
  event.preventDefault();
  if (!canSave()) return;
  const changes = [...begunFrom].map(([key, was]) => {
    return { camera: camera.name, key, name: null, was, value: valueIn(form.elements[key]) };
  });
  try {
    await write(postEdits(changes), () => begunFrom.clear());
    report("good", "Saved.");
  } catch ({ message, status }) {
    if (status === CONFLICT) for (const key of begunFrom.keys()) begunFrom.set(key, camera[key]);
    report("bad", message);
  }
}

function report(tone, text) {
  byId("thresholds-advice").className = tone;
  setText(byId("thresholds-advice"), text);
}

// The chosen camera's labels and thresholds.

import { fetchLabels, postEdits } from "./api.js";
import { canSave, whyNotSaved, write } from "./daemon.js";
import { byId, offer, setText } from "./dom.js";
import { percent } from "./format.js";
import { picker } from "./forms.js";
import { same } from "./shapes.js";
import { tomlValue } from "./toml.js";

const CONFLICT = 409;
const AREAS = ["min_area", "max_area"]; // their sliders go by a box's side, which gives small ones finer steps

const form = byId("thresholds");
const sliders = [...form.querySelectorAll("[type=range]")];
const drafts = new Map(); // by key: { was, value }, where a value of null stands for the default
let camera = null;
let labels = { tracked: [] };
let listed = "";

for (const slider of sliders) {
  const isArea = AREAS.includes(slider.name);
  slider.addEventListener("input", () => {
    set(slider.name, withLabel(slider.name, Number((slider.valueAsNumber ** (isArea ? 2 : 1)).toFixed(5))));
    byId("area").hidden = !isArea;
    byId("area").style.setProperty("--side", slider.value);
  });
  slider.addEventListener("blur", () => (byId("area").hidden = true));
}
byId("threshold-label").addEventListener("change", draw);
byId("settings").addEventListener("toggle", listLabels);
byId("default-thresholds").addEventListener("click", () => sliders.forEach(({ name }) => set(name, null)));
form.addEventListener("submit", save);

export function drawThresholds(chosen) {
  if (chosen?.name !== camera?.name) drafts.clear();
  camera = chosen;
  byId("settings").hidden = !camera;
  if (!camera) return;
  listLabels();
  draw();
}

async function listLabels() {
  const wanted = JSON.stringify([camera?.name, camera?.model, camera?.labels]);
  if (!camera || !byId("settings").open || wanted === listed || drafts.has("labels")) return;
  listed = wanted;
  const answer = await fetchLabels(camera.name).catch(() => null); // the masthead tells of a lost daemon
  if (listed !== wanted) return;
  if (!answer?.all.length) listed = "";
  labels = answer ?? labels;
  const choice = picker("Labels to track", labels.all ?? [], labels.tracked);
  choice.addEventListener("change", () => set("labels", choice.chosen()));
  byId("tracked").replaceChildren(choice);
  offer(byId("threshold-label"), labels.tracked, byId("threshold-label").value);
}

const valueOf = (key) => (drafts.has(key) ? drafts.get(key).value : camera[key]);

const labelFor = (key) => key !== "motion_sensitivity" && byId("threshold-label").value;

/** A key holds one number, or one for each label. */
function withLabel(key, number) {
  const [label, present] = [labelFor(key), valueOf(key)];
  if (!label) return number;
  const others = typeof present === "number" ? Object.fromEntries(labels.tracked.map((each) => [each, present])) : present;
  return { ...others, [label]: number };
}

function set(key, value) {
  drafts.set(key, { was: drafts.has(key) ? drafts.get(key).was : camera[key], value });
  report("", "");
  draw();
}

function draw() {
  for (const slider of sliders) {
    const [key, isArea] = [slider.name, AREAS.includes(slider.name)];
    const value = valueOf(key);
    const isByLabel = value?.constructor === Object;
    const number = isByLabel ? value[labelFor(key)] : value;
    const shown = number ?? (key === "min_score" ? camera.threshold : null) ?? Number(slider.defaultValue);
    const words = isArea ? `${Number((100 * shown).toPrecision(2))}% of the picture` : percent(shown);
    slider.value = isArea ? Math.sqrt(shown) : shown;
    slider.ariaValueText = words;
    setText(slider.previousElementSibling, typeof number === "number" ? words : isByLabel && !labelFor(key) ? "by label" : "default");
  }
  byId("save-thresholds").hidden = !canSave();
  byId("save-thresholds").disabled = !drafts.size;
  // Where the page can't save them, it offers them as lines for the config.
  const lines = [...drafts].filter(([, { value }]) => value !== null).map(([key, { value }]) => `${key} = ${tomlValue(value)}\n`);
  byId("thresholds-toml").hidden = canSave() || !lines.length;
  setText(byId("thresholds-toml"), lines.join(""));
  if (!canSave()) report("", lines.length ? whyNotSaved() : "");
}

async function save(event) {
  event.preventDefault();
  if (!canSave()) return;
  const changes = [...drafts].map(([key, draft]) => ({ camera: camera.name, key, name: null, ...draft }));
  const rebase = () => drafts.forEach((draft, key) => (draft.was = camera[key]));
  try {
    // What was changed again during the save stays a draft.
    await write(postEdits(changes), () => changes.forEach(({ key, value }) => same(valueOf(key), value) && drafts.delete(key)));
    rebase();
    report("good", "Saved.");
  } catch ({ message, status }) {
    if (status === CONFLICT) rebase();
    report("bad", message);
  }
}

function report(tone, text) {
  byId("thresholds-advice").className = tone;
  setText(byId("thresholds-advice"), text);
}

// The selected state's live answer, the buttons that teach it, and its examples.

import { deleteExample, exampleUrl, labelExample, postExample } from "./api.js";
import { daemon, write } from "./daemon.js";
import { confirmed, showFull } from "./dialogs.js";
import { byId, classes, html, redraw, setText } from "./dom.js";
import { editor } from "./editor.js";
import { clock, percent } from "./format.js";
import { hold, resume, watched } from "./live.js";
import { isUnsaved } from "./shapes.js";

const REFUSAL_MS = 8000;

let drawnButtons = "";
let figures = new Map();
let refusal = null; // { message, shape, until }
let isSending = false;

/** What the daemon knows of the teaching of a state, if it is one that is taught here. */
const teachingOf = (camera, name) => daemon.state.taught.find((each) => each.camera === camera && each.name === name);

export function drawTeaching() {
  const { selected: shape, config } = editor;
  const taught = shape?.kind === "state" && !isUnsaved(shape) && teachingOf(config.name, shape.name);
  byId("teaching").hidden = !taught;
  if (!taught) return;
  const { state, lost } = daemon;
  const { online, states } = state.stats.cameras[config.name] ?? {};
  const answer = online && !lost ? states?.[shape.name] : undefined;
  const target = { camera: config.name, name: shape.name };
  setText(byId("answer"), answer ?? "no answer yet");
  drawButtons(target, shape.options.classes, taught.examples, state.can_edit);
  drawExamples(target, shape, taught, state.can_edit);
  const trouble = (refusal?.shape === shape.id && Date.now() < refusal.until && refusal.message) || taught.problem;
  byId("progress").className = trouble ? "bad" : "hint";
  setText(byId("progress"), trouble || progress(taught));
  setText(byId("example-count"), String(taught.examples.length));
}

/** For the dialog of a state's event: a button for each answer that its picture could be an example of. */
export function lessonsFrom({ camera, state: name, picture, crop }) {
  if (!(crop && daemon.state.can_edit && teachingOf(camera, name))) return [];
  const [, { classes: labels }] = daemon.state.cameras.find((each) => each.name === camera).states.find(([each]) => each === name);
  return labels.map((label) => [`This was ${label}`, () => write(labelExample({ camera, name, picture, label }))]);
}

function progress({ stage, accuracy, warnings = [] }) {
  if (stage === "untaught") return "Tap what it is now. It starts to answer once two of them have an example.";
  if (stage === "training") return "Learning from the examples…";
  const score = typeof accuracy === "number" ? ` It gets ${percent(accuracy)} of unseen examples right.` : "";
  return `Learnt. If it is wrong, tap what is right.${score}${warnings.length ? ` Note: ${warnings[0]}.` : ""}`;
}

function drawButtons(target, labels, examples, canEdit) {
  const counts = labels.map((label) => examples.filter((each) => each.label === label).length);
  const wanted = JSON.stringify([target, labels, counts, canEdit]);
  if (wanted === drawnButtons) return;
  drawnButtons = wanted;
  const button = (label, index) =>
    html(
      "button",
      { "data-key": index, "aria-label": `This is ${label}`, onclick: () => teach(target, label) },
      `This is ${label}`,
      html("small", {}, String(counts[index])),
    );
  redraw(byId("lessons"), canEdit ? labels.map(button) : []);
}

/** Figures that stay are kept, so that their pictures load once. */
function drawExamples(target, { points, options }, { examples, suspects = {} }, canEdit) {
  const earlier = figures;
  const entries = examples.toReversed().map(({ file, label, time }) => {
    const doubt = options.classes.includes(label) ? suspects[file] && `looks ${suspects[file]}` : "unused";
    const key = JSON.stringify([target, file, label, points, doubt, canEdit, options.classes]);
    return [key, earlier.get(key) ?? figure({ ...target, file }, { label, time, doubt }, { points, options }, canEdit)];
  });
  figures = new Map(entries);
  if ([...figures.keys()].join() !== [...earlier.keys()].join()) byId("examples").replaceChildren(...figures.values());
}

function figure(example, { label, time, doubt }, { points, options }, canEdit) {
  const remove = async () => (await confirmed(`Delete this example of ${label}?`, "Delete example")) && send(() => deleteExample(example));
  const others = canEdit ? options.classes.filter((each) => each !== label) : [];
  const actions = others.map((other) => [`This was ${other}`, () => write(labelExample({ ...example, label: other }))]);
  const enlarge = () => showFull({ picture: exampleUrl({ ...example, large: 1 }), caption: `${label} · ${clock(time)}`, actions });
  const image = html("img", { loading: "lazy", alt: "", src: exampleUrl({ ...example, box: points }) });
  return html(
    "li",
    {},
    html("button", { class: "enlarge", "aria-label": `Enlarge this example of ${label}`, onclick: enlarge }, image),
    html("span", { class: classes(doubt && "warn") }, doubt ? `${label} (${doubt})` : label),
    html("small", {}, clock(time)),
    canEdit && html("button", { class: "remove", "aria-label": `Remove this example of ${label}`, onclick: remove }, "×"),
  );
}

/** The picture holds still until the daemon has taken it, so that the example is what was on the screen. */
async function teach(target, label) {
  const { serial, isDelayed } = watched();
  if (isSending) return;
  isSending = true;
  hold();
  await send(() => {
    if (!serial || isDelayed) throw new Error("There is no live picture to learn from.");
    return postExample(serial, { ...target, label });
  });
  resume();
  isSending = false;
}

async function send(request) {
  try {
    await write(request());
    refusal = null;
  } catch ({ message }) {
    refusal = { message, shape: editor.selected?.id, until: Date.now() + REFUSAL_MS };
  }
  drawTeaching();
}

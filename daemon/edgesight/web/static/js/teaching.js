// The selected state's live answer, the buttons that teach it, and its examples.

import { deleteExample, exampleUrl, postExample } from "./api.js";
import { daemon, write } from "./daemon.js";
import { byId, classes, html, redraw, setText } from "./dom.js";
import { editor } from "./editor.js";
import { percent } from "./format.js";
import { hold, resume, watched } from "./live.js";
import { isUnsaved } from "./shapes.js";

let drawnButtons = "";
let figures = new Map();
let refusal = "";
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
  const trouble = refusal || taught.problem;
  byId("progress").className = trouble ? "bad" : "hint";
  setText(byId("progress"), trouble || progress(taught));
  setText(byId("example-count"), String(taught.examples.length));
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
  const entries = examples.toReversed().map(({ file, label }) => {
    const doubt = options.classes.includes(label) ? suspects[file] && `looks ${suspects[file]}` : "unused";
    const key = JSON.stringify([target, file, points, doubt, canEdit]);
    return [key, earlier.get(key) ?? figure({ ...target, file }, label, doubt, points, canEdit)];
  });
  figures = new Map(entries);
  if ([...figures.keys()].join() !== [...earlier.keys()].join()) byId("examples").replaceChildren(...figures.values());
}

function figure(example, label, doubt, points, canEdit) {
  const remove = () => send(() => deleteExample(example));
  return html(
    "li",
    {},
    html("img", { loading: "lazy", alt: "", src: exampleUrl({ ...example, box: points }) }),
    html("span", { class: classes(doubt && "warn") }, doubt ? `${label} (${doubt})` : label),
    canEdit && html("button", { "aria-label": `Remove this example of ${label}`, onclick: remove }, "×"),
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
    refusal = "";
  } catch ({ message }) {
    refusal = message;
  }
  drawTeaching();
}

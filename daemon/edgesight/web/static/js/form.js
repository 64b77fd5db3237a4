// The selected shape's name and options, its TOML, and the buttons that save, delete and copy it.

import { canSave, whyNotSaved } from "./daemon.js";
import { byId, setText, setValue } from "./dom.js";
import { amend, change, discard, editor } from "./editor.js";
import { listIn, numberIn } from "./format.js";
import { toPixels } from "./overlay.js";
import { canRemoveCorner, removeCorner } from "./reshaping.js";
import { deleteShape, saveShape } from "./saving.js";
import { faultOf, isUnsaved, same, versionOf, wasChangedElsewhere } from "./shapes.js";
import { tomlFor } from "./toml.js";

const HEADINGS = ["right", "down", "left", "up"];

const withOption = ({ options }, key, value) => ({ options: withKey(options, key, value) });

const direction = (way) => ({
  read: ({ options }) => options.names?.[way] ?? "",
  write(shape, text) {
    const names = withKey(shape.options.names, way, text || undefined);
    return withOption(shape, "names", Object.keys(names).length ? names : undefined);
  },
});

/** By the input's id: its text for a shape, and the changes that a text makes. */
const FIELDS = {
  name: { read: ({ name }) => name ?? "", write: (_, name) => ({ name }) },
  labels: {
    read: ({ options }) => options.labels?.join(", ") ?? "",
    write: (shape, text) => withOption(shape, "labels", listIn(text)),
  },
  classes: {
    read: ({ options }) => options.classes?.join(", ") ?? "",
    write: (shape, text) => withOption(shape, "classes", listIn(text.normalize()) ?? []),
  },
  dwell: {
    read: ({ options }) => String(options.dwell ?? ""),
    write: (shape, text) => withOption(shape, "dwell", numberIn(text)),
  },
  left_to_right: direction("left_to_right"),
  right_to_left: direction("right_to_left"),
};

let outcome = null; // of the last save, for as long as that shape stays as it was
let isSending = false;

for (const [id, { write }] of Object.entries(FIELDS)) {
  byId(id).addEventListener("input", ({ target }) => {
    amend(write(editor.selected, target.value.trim()), `${id} ${editor.selected.id}`);
  });
  byId(id).addEventListener("keydown", ({ key }) => key === "Enter" && canSave() && byId("save").click());
}
byId("discard").addEventListener("click", discard);
byId("flip").addEventListener("click", () => amend({ points: editor.selected.points.toReversed() }));
byId("remove-corner").addEventListener("click", () => removeCorner(editor.corner));
byId("save").addEventListener("click", () => send(saveShape));
byId("delete").addEventListener("click", () => send(deleteShape));
byId("copy").addEventListener("click", () => {
  byId("source").open = true;
  getSelection().selectAllChildren(byId("toml"));
  // navigator.clipboard exists only under HTTPS and on localhost.
  setText(byId("copy"), document.execCommand("copy") ? "Copied" : "Press Ctrl-C");
});
document.addEventListener("copy", copyWhole);

export function drawForm({ config, selected: shape, shapes, corner }) {
  byId("shape").hidden = !shape;
  if (!shape) return;
  for (const element of byId("shape").querySelectorAll("[data-kinds]")) {
    element.hidden = !element.dataset.kinds.split(" ").includes(shape.kind);
  }
  for (const [id, { read, write }] of Object.entries(FIELDS)) {
    // Text that means the same, such as "car," for "car", is still being typed.
    if (read({ ...shape, ...write(shape, byId(id).value.trim()) }) !== read(shape)) setValue(byId(id), read(shape));
  }
  if (shape.kind === "line") drawHeadings(shape);
  const toml = tomlFor(config, shape, shapes);
  const [fault, canEdit] = [faultOf(shape, shapes), canSave()];
  byId("remove-corner").hidden = corner === null || !canRemoveCorner(shape);
  // These two keep their places, so that a double tap on one can't land on the other.
  byId("discard").disabled = !isUnsaved(shape);
  byId("delete").hidden = !canEdit || !shape.saved;
  byId("delete").disabled = isSending || isUnsaved(shape);
  byId("save").hidden = !canEdit;
  byId("save").disabled = Boolean(fault) || isSending || !isUnsaved(shape);
  byId("copy").disabled = toml.shapes.some((each) => faultOf(each, shapes));
  byId("copy").classList.toggle("primary", !canEdit);
  byId("naming-classes").hidden = !shape.options.examples;
  byId("source").open ||= !canEdit;
  setText(byId("discard"), shape.saved ? "Discard changes" : "Discard");
  if (byId("toml").textContent !== toml.text) setText(byId("copy"), "Copy TOML");
  setText(byId("toml"), toml.text);
  setText(byId("pasting"), toml.advice);
  const [tone, text] = adviceFor(shape, fault, canEdit);
  byId("advice").className = tone;
  setText(byId("advice"), text);
}

/** Each direction's field says which way that is on the screen, and has the picture's arrow beside it. */
function drawHeadings({ points }) {
  const [[x0, y0], [x1, y1]] = points.map(toPixels);
  ["left_to_right", "right_to_left"].forEach((way, index) => {
    const turns = Math.atan2(y1 - y0, x1 - x0) / (2 * Math.PI) + 0.25 + index / 2;
    const caption = byId(way).previousElementSibling;
    caption.style.setProperty("--heading", `${turns}turn`);
    setText(caption, `Going ${HEADINGS.at(Math.round(4 * turns) % 4)} is`);
  });
}

function adviceFor(shape, fault, canEdit) {
  if (fault) return ["bad", fault];
  if (isSending) return ["", "Saving…"];
  if (outcome?.id === shape.id && same(outcome.version, versionOf(shape))) {
    return outcome.isSave && !isUnsaved(shape) ? ["good", "Saved."] : outcome.advice; // only the reply may have been lost
  }
  if (wasChangedElsewhere(shape)) return ["warn", "It was changed elsewhere meanwhile. Discard yours to see how."];
  return ["", canEdit ? "" : whyNotSaved()];
}

async function send(action) {
  const shape = editor.selected;
  const wasOnButton = document.activeElement.matches("#shape button"); // which is about to be disabled
  isSending = true;
  drawForm(editor);
  const advice = await action(shape).then(
    () => ["good", "Saved."],
    ({ message }) => ["bad", message],
  );
  const present = editor.shapes.find(({ id }) => id === shape.id); // the daemon may have respelt a label
  const version = versionOf(present && !isUnsaved(present) ? present : shape);
  [isSending, outcome] = [false, { id: shape.id, version, advice, isSave: action === saveShape }];
  drawForm(editor);
  if (wasOnButton) (byId("shapes").querySelector("[aria-pressed=true]") ?? byId("undo")).focus({ preventScroll: true });
}

/** A selection loses its last newline, so the text is given outright, with one at each end. */
function copyWhole(event) {
  const selection = getSelection();
  if (!editor.selected || selection.anchorNode !== byId("toml")) return;
  const { text, shapes: copied } = tomlFor(editor.config, editor.selected, editor.shapes);
  event.clipboardData.setData("text/plain", `\n${text}`);
  event.preventDefault();
  change({ shapes: editor.shapes.map((shape) => (copied.includes(shape) ? { ...shape, sent: versionOf(shape) } : shape)) });
}

function withKey(table, key, value) {
  return Object.fromEntries(Object.entries({ ...table, [key]: value }).filter(([, each]) => each !== undefined));
}

// What is being edited: the shapes, the selection and the tool. Views subscribe, and gestures call `change`.

import { inStorage } from "./dom.js";
import { KINDS, isUnsaved, mergeShapes, newShape, revived } from "./shapes.js";

const MAX_UNDO_STEPS = 200;
const IDLE = { tool: null, sketch: null, corner: null };

const shapesByCamera = storedDrafts(); // drafts outlast a look at another camera, and a reload
const listeners = [];
let lastGroup = null;

/** `config` is the camera's entry in the daemon's state, and `corner` the index of the one last touched. */
export const editor = { config: { name: null }, shapes: [], selected: null, undos: [], redos: [], ...IDLE };

addEventListener("pagehide", () => {
  const drafts = [...shapesByCamera].map(([camera, shapes]) => [camera, shapes.filter(isUnsaved)]);
  inStorage((storage) => (storage.drafts = JSON.stringify(drafts)));
});

function storedDrafts() {
  const drafts = inStorage((storage) => JSON.parse(storage.drafts)) ?? [];
  return new Map(drafts.map(([camera, shapes]) => [camera, revived(shapes)]));
}

export function onChange(listener) {
  listeners.push(listener);
}

export function change(changes) {
  Object.assign(editor, changes);
  editor.selected = editor.shapes.find(({ id }) => id === editor.selected?.id) ?? null;
  shapesByCamera.set(editor.config.name, editor.shapes);
  for (const listener of listeners) listener(editor);
}

/** A change that can be undone. Those that follow each other with the same `group` are undone together. */
export function step(changes, group = null) {
  if (group === null || group !== lastGroup) editor.undos = [...editor.undos, snapshot()].slice(-MAX_UNDO_STEPS);
  lastGroup = group;
  change({ ...changes, redos: [] });
}

export const undo = () => restore("undos", "redos");

export const redo = () => restore("redos", "undos");

function restore(from, to) {
  const earlier = editor[from].at(-1);
  if (!earlier) return;
  lastGroup = null;
  const stacks = { [from]: editor[from].slice(0, -1), [to]: [...editor[to], snapshot()] };
  const shapes = mergeShapes(earlier.shapes, editor.config);
  change({ ...IDLE, ...earlier, ...stacks, shapes, tool: earlier.sketch?.kind ?? null });
}

function snapshot() {
  const { shapes, selected, sketch } = editor;
  return { shapes, selected, sketch: sketch && { ...sketch, cursor: null } };
}

/** Follows the chosen camera's entry in the daemon's state, if there is one. */
export function editCamera(config = { name: null }) {
  if (JSON.stringify(config) === JSON.stringify(editor.config)) return;
  const shapes = mergeShapes(shapesByCamera.get(config.name) ?? [], config);
  change({ config, shapes, ...(config.name !== editor.config.name && { ...IDLE, undos: [], redos: [] }) });
}

export function chooseTool(tool) {
  const changes = { ...IDLE, tool, sketch: tool in KINDS ? { kind: tool, points: [] } : null, selected: null };
  if (editor.sketch?.points.length) step(changes);
  else change(changes);
}

export function select(shape, corner = null) {
  change({ ...IDLE, selected: shape, corner });
}

export function addShape(kind, points, group) {
  const shape = newShape(kind, points, editor.shapes);
  step({ ...IDLE, shapes: [...editor.shapes, shape], selected: shape }, group);
}

/** The shapes, with these changes to one of them. */
export const withChanges = ({ id }, changes) =>
  editor.shapes.map((shape) => (shape.id === id ? { ...shape, ...changes } : shape));

export const without = ({ id }) => editor.shapes.filter((shape) => shape.id !== id);

export function amend(changes, group) {
  step({ shapes: withChanges(editor.selected, changes) }, group);
}

/** A draft goes, and any other shape goes back to the version in force. */
export function discard() {
  const { selected } = editor;
  const shapes = selected.saved ? withChanges(selected, { ...selected.saved, base: selected.saved }) : without(selected);
  step({ shapes, corner: null });
}

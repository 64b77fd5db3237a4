// What is being edited: the shapes, the selection and the tool. Views subscribe, and gestures call `change`.

import { mergeShapes, newShape } from "./shapes.js";

const shapesByCamera = new Map(); // drafts outlast a look at another camera
const listeners = [];
let configured = "";

export const editor = { camera: null, shapes: [], selected: null, tool: null, sketch: null };

export function onChange(listener) {
  listeners.push(listener);
}

export function change(changes) {
  Object.assign(editor, changes);
  shapesByCamera.set(editor.camera, editor.shapes);
  for (const listener of listeners) listener(editor);
}

/** Follows the chosen camera's entry in the daemon's state, if there is one. */
export function editCamera(camera = { name: null, zones: [], lines: [], masks: [] }) {
  if (JSON.stringify(camera) === configured) return;
  configured = JSON.stringify(camera);
  const shapes = mergeShapes(shapesByCamera.get(camera.name) ?? [], camera);
  const idle = camera.name !== editor.camera && { tool: null, sketch: null };
  change({ camera: camera.name, shapes, selected: shapes.includes(editor.selected) ? editor.selected : null, ...idle });
}

export function chooseTool(tool) {
  const sketch = tool && tool !== "outline" ? { kind: tool, points: [] } : null;
  change({ tool, sketch, selected: null });
}

export function select(shape) {
  change({ selected: shape, tool: null, sketch: null });
}

export function addShape(kind, points) {
  const shape = newShape(kind, points, editor.shapes);
  change({ shapes: [...editor.shapes, shape], selected: shape, tool: null, sketch: null });
}

export function amend(changes) {
  Object.assign(editor.selected, changes);
  change();
}

/** A draft goes, and a configured shape goes back to how the config has it. */
export function discard() {
  const { shapes, selected } = editor;
  if (selected.saved) amend({ points: selected.saved });
  else change({ shapes: shapes.filter((shape) => shape !== selected), selected: null });
}

// Sends a shape to the daemon. Each change names the value that it replaces, so none is overwritten unseen.

import { postEdits } from "./api.js";
import { write } from "./daemon.js";
import { change, editor, withChanges, without } from "./editor.js";
import { KINDS, same, toConfig, versionOf } from "./shapes.js";

const CONFLICT = 409;

export async function saveShape(shape) {
  const version = versionOf(shape);
  change({ shapes: withChanges(shape, { sent: version }) });
  await send(shape, version, () => {
    change({ shapes: withChanges(shape, { saved: version, base: version }), undos: [], redos: [] });
  });
}

/** Undo brings it back as a draft. */
export async function deleteShape(shape) {
  const draft = { ...shape, saved: null, base: null, sent: null };
  await send(shape, null, () => {
    const shapes = without(shape);
    change({ shapes, undos: [{ shapes: [...shapes, draft], selected: draft, sketch: null }], redos: [] });
  });
}

async function send(shape, version, whenSaved) {
  const { config } = editor;
  const { key, named } = KINDS[shape.kind];
  const wanted = named ? tableChange(shape, version) : listChange(config[key], shape, version);
  try {
    const request = postEdits([{ camera: config.name, key, ...wanted }]);
    await write(request, () => editor.config.name === config.name && whenSaved());
  } catch (error) {
    // The user has now been told, so the next try replaces the version that the page knows by then.
    const { saved } = editor.shapes.find(({ id }) => id === shape.id) ?? {};
    if (error.status === CONFLICT) change({ shapes: withChanges(shape, { base: saved }) });
    throw error;
  }
}

function tableChange({ kind, base }, version) {
  const [was, value] = [base, version].map((each) => (each ? toConfig(kind, each) : null));
  return { name: (base ?? version).name, new_name: version?.name, was, value };
}

function listChange(polygons, { saved }, version) {
  const index = polygons.findIndex((points) => same(points, saved?.points));
  const added = version ? [version.points] : [];
  return { name: null, was: polygons, value: index < 0 ? [...polygons, ...added] : polygons.toSpliced(index, 1, ...added) };
}

// A new shape, from clicks on its corners or from one drag.

import { addShape, change, editor, step } from "./editor.js";
import { pixelsApart, snapped } from "./overlay.js";
import { KINDS, rounded } from "./shapes.js";

const SAME_SPOT_PIXELS = 12;

const spanning = (kind, [x0, y0], [x1, y1]) =>
  (KINDS[kind].hasTwoPoints ? [[x0, y0], [x1, y1]] : [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]).map(snapped).map(rounded);

export const canFinish = ({ kind, points }) => points.length >= (KINDS[kind].hasTwoPoints ? 2 : 3);

/** With no point set yet, it places a shape in the middle, for the arrow keys to move. */
export function finishSketch(group) {
  const { kind, points } = editor.sketch;
  if (!points.length) addShape(kind, spanning(kind, [0.35, 0.65], [0.65, 0.35]));
  else if (canFinish(editor.sketch)) addShape(kind, points, group);
}

export function hoverSketch(cursor) {
  amendSketch({ cursor });
}

export function sketchGesture(from) {
  const { kind, points } = editor.sketch;
  const tap = () => addPoint(from);
  if (points.length) return { tap, drag: hoverSketch, drop: addPoint };
  return {
    tap,
    drag: (to) => amendSketch({ points: spanning(kind, from, to), cursor: null }),
    drop(to) {
      amendSketch({ points: [] });
      if (pixelsApart(from, to) < SAME_SPOT_PIXELS) tap();
      else addShape(kind, spanning(kind, from, to));
    },
    cancel: () => amendSketch({ points }),
  };
}

/** A click on the first or last corner closes the shape, so a double click does too. */
function addPoint(point) {
  const { kind, points } = editor.sketch;
  const closes = points.length && [points[0], points.at(-1)].some((end) => pixelsApart(end, point) < SAME_SPOT_PIXELS);
  const group = {};
  if (!closes) step({ sketch: { ...editor.sketch, points: [...points, rounded(snapped(point))] } }, group);
  if (closes || KINDS[kind].hasTwoPoints) finishSketch(group);
}

function amendSketch(changes) {
  change({ sketch: { ...editor.sketch, ...changes } });
}

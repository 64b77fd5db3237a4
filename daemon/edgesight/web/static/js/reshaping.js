// Changes to a finished shape: the whole of it, a corner, or a new corner midway along a side.

import { amend, discard, editor, select, step, withChanges } from "./editor.js";
import { snapped } from "./overlay.js";
import { midwayAfter, shifted } from "./shapes.js";
import { pan } from "./zoom.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STEP = 0.01;
const FINE_STEP = 0.001;

export function reshapeGesture(target, [x0, y0]) {
  const shape = editor.shapes.find(({ id }) => id === Number(target.closest("[data-shape]")?.dataset.shape));
  if (!shape) return { tap: () => select(null), drag: (to) => pan([x0, y0], to) };
  const { corner, midway } = target.closest(".handle")?.dataset ?? {};
  const [move, group] = [moverOf(target, shape.points), {}];
  const setPoints = (points) => step({ shapes: withChanges(shape, { points }), selected: shape, corner: null }, group);
  return {
    tap: () => (midway ? setPoints(move([0, 0])) : select(shape, corner ? Number(corner) : null)),
    drag: ([x, y]) => setPoints(move([x - x0, y - y0]).map((point, index) => (String(index) === corner ? snapped(point) : point))),
    cancel: () => editor.selected?.id === shape.id && setPoints(shape.points),
  };
}

export const canRemoveCorner = ({ points }) => points.length > 3;

export function removeCorner(index) {
  const shape = editor.selected;
  if (canRemoveCorner(shape)) step({ shapes: withChanges(shape, { points: shape.points.toSpliced(index, 1) }), corner: null });
}

/** True if the key meant something to the focused part of the selected shape. */
export function reshapeByKey({ key, target, shiftKey }) {
  const { points } = editor.selected;
  const { corner, midway } = target.dataset;
  if (midway) {
    if (key !== "Enter" && key !== " ") return false;
    amend({ points: moverOf(target, points)([0, 0]) });
  } else if (key in ARROWS) {
    amend({ points: moverOf(target, points)(ARROWS[key].map((sign) => sign * (shiftKey ? FINE_STEP : STEP))) });
  } else if (corner && (key === "Delete" || key === "Backspace")) {
    removeCorner(Number(corner));
  } else if (key === "Delete") {
    discard();
  } else {
    return false;
  }
  return true;
}

/** A function from an offset to the shape's new points. */
function moverOf(target, points) {
  const { corner, midway } = target.closest(".handle")?.dataset ?? {};
  if (corner) return (offset) => points.with(corner, ...shifted([points[corner]], offset));
  if (midway) return (offset) => points.toSpliced(+midway + 1, 0, ...shifted([midwayAfter(points, +midway)], offset));
  return (offset) => shifted(points, offset);
}

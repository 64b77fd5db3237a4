// Mouse, touch and keys, turned into gestures: { tap, drag, drop, cancel }, any of which may be left out.

import { byId } from "./dom.js";
import { chooseTool, editor, redo, undo } from "./editor.js";
import { outlineAt } from "./outline.js";
import { pixelsApart, pointUnder } from "./overlay.js";
import { reshapeByKey, reshapeGesture } from "./reshaping.js";
import { finishSketch, hoverSketch, sketchGesture } from "./sketching.js";

const DRAG_PIXELS = 5;

const layer = byId("markings");
let press = null;

layer.addEventListener("pointerdown", (event) => {
  if (event.button !== 0 || !event.isPrimary) return;
  const from = pointUnder(event);
  press = { from, gesture: gestureFor(event, from), tool: editor.tool, dragged: false };
  layer.setPointerCapture(event.pointerId); // the shape under the pointer is about to be drawn anew
});

layer.addEventListener("pointermove", (event) => {
  if (!event.isPrimary) return;
  const point = pointUnder(event);
  if (isPressed()) {
    press.dragged ||= pixelsApart(press.from, point) > DRAG_PIXELS;
    if (press.dragged) press.gesture.drag?.(point);
  } else if (editor.sketch) {
    hoverSketch(point);
  }
});

layer.addEventListener("pointerup", (event) => release(event, press?.dragged ? "drop" : "tap"));
layer.addEventListener("pointercancel", (event) => release(event, "cancel"));

// Or Chromium takes a quick stroke for a fling, and spends the next tap on stopping it.
layer.addEventListener("touchstart", (event) => layer.matches(".busy") && event.preventDefault(), { passive: false });

document.addEventListener("keydown", (event) => {
  if (!layer.getClientRects().length || event.target.closest("form, dialog")) return;
  const isTyping = event.target.matches("input:not([type]), select");
  const obeyed = event.ctrlKey || event.metaKey ? obeyUndo(event) : !(event.altKey || isTyping) && obey(event);
  if (obeyed) event.preventDefault();
});

/** The browser's own undo would act on the name's field, wherever the focus is. */
function obeyUndo({ key, shiftKey }) {
  const letter = key.toLowerCase();
  if (!"zy".includes(letter)) return false;
  if (letter === "y" || shiftKey) redo();
  else undo();
  return true;
}

/** A key, or a reload of the config, can take the tool away in the middle of a gesture. */
const isPressed = () => press && press.tool === editor.tool;

function release(event, ending) {
  if (!event.isPrimary) return;
  if (isPressed()) press.gesture[ending]?.(pointUnder(event));
  press = null;
}

function gestureFor({ target, shiftKey }, from) {
  if (editor.tool === "outline") return { tap: () => outlineAt(from, shiftKey) };
  return editor.sketch ? sketchGesture(from) : reshapeGesture(target, from);
}

function obey(event) {
  const { key, target } = event;
  const tool = [...byId("tools").children].find((button) => button.getAttribute("aria-keyshortcuts") === key);
  const isOnPicture = layer.contains(target);
  if (tool && !tool.hidden) tool.click();
  else if (key === "Escape") chooseTool(null);
  else if (!isOnPicture) return false;
  else if (editor.tool === "outline" && key === "Enter") outlineAt([0.5, 0.5]);
  else if (editor.sketch && key === "Enter") finishSketch();
  else if (key === "Backspace" && !target.dataset.corner) undo();
  else return editor.selected !== null && reshapeByKey(event);
  return true;
}

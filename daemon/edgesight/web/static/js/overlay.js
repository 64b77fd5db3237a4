// The picture as it lies on the screen. Overlays are drawn in its pixels, so that text and strokes stay crisp.

import { byId, classes, svg } from "./dom.js";

const SNAP_PIXELS = 8;

const stage = byId("stage");
const ruler = document.createElement("canvas").getContext("2d");
let width = 0;
let height = 0;
let fontSize = 0;

export function onResize(callback) {
  new ResizeObserver(([{ contentRect }]) => {
    const font = getComputedStyle(byId("findings"));
    ({ width, height } = contentRect);
    fontSize = parseFloat(font.fontSize);
    ruler.font = `${font.fontWeight} ${font.fontSize} ${font.fontFamily}`;
    callback();
  }).observe(stage);
}

export const clamp = (value, lowest, highest) => Math.max(Math.min(value, highest), lowest);

export const toPixels = ([x, y]) => [x * width, y * height];

export const fromPixels = ([x, y]) => [x / width, y / height];

export const pixelsApart = ([ax, ay], [bx, by]) => Math.hypot(...toPixels([ax - bx, ay - by]));

export function pointUnder({ clientX, clientY }) {
  const { left, top } = stage.getBoundingClientRect();
  return [clamp((clientX - left) / width, 0, 1), clamp((clientY - top) / height, 0, 1)];
}

/** A point near the picture's edge goes onto it, since feet at the very edge would be outside a zone that stops short. */
export const snapped = (point) =>
  point.map((value, axis) => (Math.min(value, 1 - value) * [width, height][axis] < SNAP_PIXELS ? Math.round(value) : value));

export const pathThrough = (points) => `M${points.map(toPixels).join("L")}`;

export function rectangle([x0, y0, x1, y1], name = "") {
  const [[x, y], [width, height]] = [toPixels([x0, y0]), toPixels([x1 - x0, y1 - y0])];
  return svg("rect", { class: name, x, y, width, height, rx: 3 });
}

export function circle(point, r, name) {
  const [cx, cy] = toPixels(point);
  return svg("circle", { class: name, cx, cy, r });
}

/**
 * Where a label goes, in pixels: `row` rows below `point`, or above it if negative, or beside it in the
 * direction `toward`. It is moved as need be to stay on the picture.
 */
export function placeOfTag(text, point, { row = -1, centred = false, toward } = {}) {
  const [wide, tall] = [ruler.measureText(text).width + fontSize, 1.6 * fontSize];
  const [left, top] = toPixels(point);
  const [x, y] = toward
    ? [left + ((toward[0] - 1) * wide) / 2, top + ((toward[1] - 1) * tall) / 2]
    : [centred ? left - wide / 2 : left - 1, top + row * (tall + 3)];
  return { x: clamp(x, 2, width - wide - 2), y: clamp(y, 2, height - tall - 2), wide, tall };
}

export function tag(text, point, { quiet = false, ...placement } = {}) {
  const { x, y, wide, tall } = placeOfTag(text, point, placement);
  return svg(
    "g",
    { class: classes("tag", quiet && "quiet") },
    svg("rect", { x, y, width: wide, height: tall, rx: 5 }),
    svg("text", { x: x + fontSize / 2, y: y + tall / 2 }, text),
  );
}

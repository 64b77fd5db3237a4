// Draws zones, lines and motion masks, and the handles of the selected one.

import { byId, classes, redraw, svg } from "./dom.js";
import { circle, pathThrough, tag, toPixels } from "./overlay.js";
import { centreOf, isUnsaved, midwayAfter, title } from "./shapes.js";

const layer = byId("markings");
let occupied = [];

/** `sketch` is the shape being drawn, if any. */
export function drawMarkings({ shapes, selected, sketch, tool }) {
  const others = shapes.filter((shape) => shape !== selected);
  redraw(layer, [
    ...others.map((shape) => figure(shape, shapes.indexOf(shape))),
    ...(selected ? [figure(selected, shapes.indexOf(selected), handles(selected))] : []),
    ...(sketch?.points.length ? [unfinished(sketch)] : []),
  ]);
  layer.setAttribute("class", classes(tool && "armed", (tool || selected) && "busy"));
  showOccupied(occupied);
}

export function showOccupied(zoneNames) {
  occupied = zoneNames;
  for (const zone of layer.querySelectorAll(".zone")) {
    zone.classList.toggle("occupied", occupied.includes(zone.dataset.name));
  }
}

function figure(shape, index, grips) {
  const { kind, points } = shape;
  const [start, end] = points;
  const attributes = {
    class: classes("shape", kind, grips && "selected", isUnsaved(shape) && "unsaved"),
    "data-shape": index,
    "data-name": title(shape),
    ...(grips && focusable("shape", `${title(shape)}: the arrow keys move it`)),
  };
  const anchor = kind === "line" ? centreOf([start, start, start, end]) : centreOf(points);
  return svg(
    "g",
    attributes,
    body(shape),
    kind === "line" && bearings(start, end),
    tag(title(shape), anchor, { row: -0.4, centred: true, quiet: true }),
    grips,
  );
}

function body({ kind, points }) {
  return svg("path", { class: "body", d: pathThrough(points) + (kind === "line" ? "" : "Z") });
}

/** An arrow from start to end, and which side is left and which is right for someone who follows it. */
function bearings(start, end) {
  const [[x0, y0], [x1, y1]] = [toPixels(start), toPixels(end)];
  const heading = Math.atan2(y1 - y0, x1 - x0);
  const [x, y] = toPixels(centreOf([start, end, end]));
  const side = (letter, reach) =>
    svg("text", { class: "side", x: x + reach * Math.sin(heading), y: y - reach * Math.cos(heading) }, letter);
  const transform = `translate(${x} ${y}) rotate(${(heading * 180) / Math.PI})`;
  return [
    svg("path", { class: "grip", d: pathThrough([start, end]) }),
    svg("path", { class: "arrow", d: "M8 0L-6 7V-7Z", transform }),
    side("L", 18),
    side("R", -18),
  ];
}

function handles({ kind, points }) {
  const corners = points.map((point, index) => handle("corner", point, index, `Point ${index + 1}`));
  if (kind === "line") return corners;
  const midways = points.map((_, index) => handle("midway", midwayAfter(points, index), index, "Add a point"));
  return [...midways, ...corners];
}

function handle(role, point, index, label) {
  return svg(
    "g",
    { class: `handle ${role}`, [`data-${role}`]: index, ...focusable(`${role}${index}`, label) },
    circle(point, role === "corner" ? 18 : 12, "reach"),
    circle(point, role === "corner" ? 6 : 4, "knob"),
  );
}

const focusable = (key, label) => ({ "data-key": key, tabindex: 0, role: "button", "aria-label": label });

function unfinished({ kind, points, cursor }) {
  return svg(
    "g",
    { class: `shape selected unsaved ${kind}` },
    body({ kind, points: cursor ? [...points, cursor] : points }),
    points.map((point) => svg("g", { class: "handle" }, circle(point, 5, "knob"))),
  );
}

// Draws the shapes with their live counts, and the handles of the selected one.

import { byId, classes, redraw, svg } from "./dom.js";
import { editor } from "./editor.js";
import { circle, clamp, fromPixels, pathThrough, rectangle, tag, toPixels } from "./overlay.js";
import { KINDS, boxOf, centreOf, isUnsaved, midwayAfter, same, title } from "./shapes.js";

const ARROW_PIXELS = 16;
const REACH_PIXELS = 18;

const layer = byId("markings");
let counts = null; // rows of [zone, label, count], or null while they aren't known
let figures = {}; // the lines' `totals` and the states' `answers`, by name

/** `sketch` is the shape being drawn, if any. */
export function drawMarkings({ shapes, selected, sketch, tool, corner }) {
  redraw(layer, [
    ...shapes.filter((shape) => shape !== selected).map((shape) => figure(shape)),
    ...(selected ? [figure(selected, handles(selected, corner))] : []),
    ...(sketch?.points.length ? [unfinished(sketch)] : []),
  ]);
  layer.setAttribute("class", classes(tool && "armed", (tool || selected) && "busy"));
}

export function showCounts(fresh = null) {
  if (same(fresh, counts)) return;
  counts = fresh;
  drawMarkings(editor);
}

export function showFigures(fresh) {
  if (same(fresh, figures)) return;
  figures = fresh;
  drawMarkings(editor);
}

function figure(shape, grips) {
  const { id, kind, points, saved } = shape;
  const inside = kind === "zone" && saved && counts?.filter(([zone]) => zone === saved.name);
  const count = inside ? inside.reduce((sum, [, , number]) => sum + number, 0) : null;
  const attributes = {
    class: classes("shape", kind, grips && "selected", isUnsaved(shape) && "unsaved", count && "occupied"),
    "data-shape": id,
    ...(grips && focusable("shape", `${title(shape)}: the arrow keys move it`)),
  };
  const news = (kind === "state" && saved ? figures.answers?.[saved.name] : count) ?? null;
  const label = news === null ? title(shape) : `${title(shape)} · ${news}`;
  return svg(
    "g",
    attributes,
    body(shape),
    kind === "line" && crossings(shape),
    nameTag(label, shape, Boolean(grips)),
    grips,
  );
}

/** A zone's lies at its lower edge, where it hides nothing that stands in the zone. */
function nameTag(label, { kind, points }, hasHandles) {
  const box = boxOf(points);
  if (kind === "state") return tag(label, box, { quiet: true });
  if (kind === "zone") return tag(label, [centreOf(points)[0], box[3]], { row: hasHandles ? -1.3 : -0.2, centred: true, quiet: true });
  return tag(label, kind === "line" ? along(points, 0.12) : centreOf(points), { row: -0.4, centred: true, quiet: true });
}

function body({ kind, points }) {
  if (kind === "state") return rectangle(boxOf(points), "body");
  return svg("path", { class: "body", d: pathThrough(points) + (kind === "line" ? "" : "Z") });
}

const along = ([[x0, y0], [x1, y1]], share) => [x0 + share * (x1 - x0), y0 + share * (y1 - y0)];

/** An arrow across the line for each direction, with its name and total at its tip. */
function crossings({ points, options, saved }) {
  const [[x0, y0], [x1, y1]] = points.map(toPixels);
  const toTheRight = Math.atan2(y1 - y0, x1 - x0) + Math.PI / 2;
  const arrow = (way, share, heading) => {
    const [x, y] = toPixels(along(points, share));
    const [dx, dy] = [Math.cos(heading), Math.sin(heading)];
    const transform = `translate(${x} ${y}) rotate(${(heading * 180) / Math.PI})`;
    const total = saved && figures.totals?.[saved.name]?.[way];
    const words = [options.names?.[way] ?? way.replaceAll("_", " "), total ?? ""].join(" ").trim();
    const tip = fromPixels([x + dx * (ARROW_PIXELS + 4), y + dy * (ARROW_PIXELS + 4)]);
    return svg(
      "g",
      { class: `crossing ${way}` },
      svg("path", { class: "arrow", d: `M${-ARROW_PIXELS} 0H${ARROW_PIXELS}m-6-5l6 5-6 5`, transform }),
      tag(words, tip, { toward: [dx, dy], quiet: true }),
    );
  };
  return [
    svg("path", { class: "grip", d: pathThrough(points) }),
    arrow("left_to_right", 0.45, toTheRight),
    arrow("right_to_left", 0.7, toTheRight + Math.PI),
  ];
}

function handles({ kind, points }, chosen) {
  // On a small shape they shrink, so that its middle can still be dragged.
  const [x0, y0, x1, y1] = boxOf(points);
  const reach = kind === "line" ? REACH_PIXELS : clamp(Math.min(...toPixels([x1 - x0, y1 - y0])) / 3, 5, REACH_PIXELS);
  const corners = points.map((point, index) => handle("corner", point, reach, index, `Point ${index + 1}`, index === chosen));
  if (KINDS[kind].hasTwoPoints) return corners;
  const midways = points.map((_, index) => handle("midway", midwayAfter(points, index), (2 * reach) / 3, index, "Add a point"));
  return [...midways, ...corners];
}

function handle(role, point, reach, index, label, isChosen) {
  return svg(
    "g",
    { class: classes("handle", role, isChosen && "chosen"), [`data-${role}`]: index, ...focusable(`${role}${index}`, label) },
    circle(point, reach, "reach"),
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

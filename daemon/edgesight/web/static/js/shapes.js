// A camera's shapes: those in force, and the user's drafts. None is ever changed in place, so that undo can keep them.
//
// A shape is { id, kind, name, points, options }, and of those, the last three are its "version". It also has
// `saved`, the version in force, if any; `base`, the one in force when the user began to change it; and `sent`,
// the one last copied or saved, by which it is recognised when the daemon reports it.

const MAX_POINTS = 256;

/** `key` is the camera's config key. A kind that is `named` has a table each; the others share one list. */
export const KINDS = {
  mask: { key: "motion_masks", word: "motion mask" },
  ignore: { key: "ignore", word: "ignored place" },
  privacy: { key: "privacy_masks", word: "privacy mask" },
  zone: { key: "zones", word: "zone", named: true },
  line: { key: "lines", word: "line", named: true, hasTwoPoints: true },
  state: { key: "states", word: "state", named: true, hasTwoPoints: true },
};

let lastId = 0;

const inOrder = (_, value) => (value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort()) : value);

export const same = (a, b) => JSON.stringify(a ?? null, inOrder) === JSON.stringify(b ?? null, inOrder);

/** A state's box is the same whichever two corners it was drawn by. */
export const versionOf = ({ kind, name, points, options }) =>
  kind === "state" ? fromConfig(kind, [name, { box: boxOf(points), ...options }]) : { name, points, options };

export const isUnsaved = (shape) => !same(versionOf(shape), shape.saved);

export const wasChangedElsewhere = (shape) => isUnsaved(shape) && !same(shape.base, shape.saved);

export const title = ({ kind, name }) => (KINDS[kind].named ? name : KINDS[kind].word);

/** A version as the config holds it. */
export function toConfig(kind, { points, options }) {
  if (kind === "zone") return { polygon: points, ...options };
  if (kind === "line") return { start: points[0], end: points[1], ...options };
  return kind === "state" ? { box: boxOf(points), ...options } : points;
}

export const boxOf = (points) => [Math.min, Math.max].flatMap((pick) => [0, 1].map((axis) => pick(...points.map((point) => point[axis]))));

function fromConfig(kind, entry) {
  if (!KINDS[kind].named) return { points: entry, options: {} };
  const [name, { polygon, start, end, box, ...options }] = entry;
  return { name, points: polygon ?? (box ? [box.slice(0, 2), box.slice(2)] : [start, end]), options };
}

/** The camera's shapes, with the drafts and unsaved changes among `earlier` kept. */
export function mergeShapes(earlier, camera) {
  const configured = Object.entries(KINDS).flatMap(([kind, { key }]) =>
    (camera[key] ?? []).map((entry, index, all) => ({ kind, saved: fromConfig(kind, entry), place: `${kind} ${index} of ${all.length}` })),
  );
  const unmatched = new Set(earlier);
  for (const known of [({ saved }) => saved, ({ sent }) => sent, (shape) => !shape.saved && shape]) {
    for (const fresh of configured.filter(({ shape }) => !shape)) {
      fresh.shape = [...unmatched].find((shape) => shape.kind === fresh.kind && isOne(known(shape), fresh.saved));
      unmatched.delete(fresh.shape);
    }
  }
  // A mask has no name, so one that was moved elsewhere is known by its place in the list.
  for (const fresh of configured.filter(({ shape, kind }) => !shape && !KINDS[kind].named)) {
    fresh.shape = [...unmatched].find(({ saved, place }) => saved && place === fresh.place);
    unmatched.delete(fresh.shape);
  }
  const drafts = [...unmatched].filter(isUnsaved).map((shape) => ({ ...shape, saved: null }));
  return [...configured.map(updated), ...drafts];
}

const isOne = (a, b) => a && (b.name === undefined ? same(a.points, b.points) : a.name === b.name);

function updated({ kind, saved, place, shape }) {
  const hasChanges = shape && isUnsaved(shape) && !same(versionOf(shape), saved);
  if (!hasChanges) return { id: shape?.id ?? ++lastId, kind, ...saved, saved, place, base: saved };
  return { ...shape, saved, place, base: same(shape.sent, saved) ? saved : shape.base };
}

/** Shapes that an earlier load of the page stored. */
export const revived = (shapes) => shapes.map((shape) => ({ ...shape, id: ++lastId }));

export function newShape(kind, points, others) {
  let number = 1;
  while (others.some(({ name }) => name === `${kind}${number}`)) number += 1;
  const name = KINDS[kind].named ? `${kind}${number}` : undefined;
  const folder = crypto.getRandomValues(new Uint32Array(1))[0].toString(16).padStart(8, "0");
  const options = kind === "state" ? { classes: ["open", "closed"], examples: folder } : {};
  return { id: ++lastId, kind, name, points, options, saved: null, base: null };
}

/** Why the daemon would refuse the shape, or "". It alone can judge the labels. */
export function faultOf(shape, all) {
  const { kind, name, points, options } = shape;
  if (kind === "line" && same(...points)) return "A line's ends must lie apart.";
  if (kind === "state" && points[0].some((value, axis) => value === points[1][axis])) return "The box encloses nothing.";
  if (options.classes?.length < 2) return "Name at least two, such as open, closed.";
  if (!KINDS[kind].hasTwoPoints && isFlat(points)) return "The corners lie on one line, so they enclose nothing.";
  if (points.length > MAX_POINTS) return `A shape has at most ${MAX_POINTS} corners.`;
  if (!KINDS[kind].named) return "";
  if (!name) return "Give it a name.";
  if (/[/+#]|(?! )[\p{C}\p{Z}]/u.test(name)) return "A name can't hold / + # or invisible characters.";
  if (typeof options.dwell === "string" || options.dwell < 0.1) return "The dwell time is in seconds, from 0.1.";
  const [oneWay, otherWay] = Object.values(options.names ?? {});
  if (oneWay && oneWay === otherWay) return "The two directions need different names.";
  const isTaken = all.some((other) => other !== shape && other.kind === kind && [other.name, other.saved?.name].includes(name));
  return isTaken ? `Another ${kind} has that name.` : "";
}

function isFlat([[x0, y0], ...others]) {
  const spokes = others.map(([x, y]) => [x - x0, y - y0]);
  return spokes.every(([ax, ay]) => spokes.every(([bx, by]) => Math.abs(ax * by - ay * bx) < 1e-9));
}

export const rounded = (point) => point.map((value) => Math.round(1000 * value) / 1000);

/** The points moved together, as far as they all stay on the picture. */
export function shifted(points, offset) {
  const [dx, dy] = offset.map((wanted, axis) => {
    const values = points.map((point) => point[axis]);
    return Math.max(Math.min(wanted, 1 - Math.max(...values)), -Math.min(...values));
  });
  return points.map(([x, y]) => rounded([x + dx, y + dy]));
}

export const centreOf = (points) =>
  [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);

export const midwayAfter = (points, index) => rounded(centreOf([points[index], points[(index + 1) % points.length]]));

// A camera's zones, lines and motion masks: those in the config, and the user's drafts.
// A shape is { kind, name, points, labels, saved }, where `saved` holds its points in the config, if any.

const MAX_POINTS = 256;

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

export const isUnsaved = (shape) => !same(shape.points, shape.saved);

export const title = (shape) => (shape.kind === "mask" ? "motion mask" : shape.name);

/** The config's shapes, with the drafts among `earlier` kept until the config has caught up with them. */
export function mergeShapes(earlier, camera) {
  const configured = [
    ...camera.masks.map((saved) => ({ kind: "mask", saved })),
    ...camera.zones.map(({ name, labels, polygon }) => ({ kind: "zone", name, labels, saved: polygon })),
    ...camera.lines.map(({ name, labels, start, end }) => ({ kind: "line", name, labels, saved: [start, end] })),
  ];
  const unmatched = new Set(earlier);
  const merged = configured.map((fresh) => {
    const shape = [...unmatched].find((candidate) => isVersionOf(candidate, fresh)) ?? { points: null, saved: null };
    unmatched.delete(shape);
    return Object.assign(shape, fresh, { points: isUnsaved(shape) ? shape.points : fresh.saved });
  });
  return [...merged, ...[...unmatched].filter(isUnsaved).map((shape) => Object.assign(shape, { saved: null }))];
}

function isVersionOf(shape, fresh) {
  if (shape.kind !== fresh.kind) return false;
  const hasItsPoints = same(shape.points, fresh.saved);
  if (shape.kind === "mask") return hasItsPoints || same(shape.saved, fresh.saved);
  return shape.saved ? shape.name === fresh.name : hasItsPoints;
}

export function newShape(kind, points, others) {
  let number = 1;
  while (others.some(({ name }) => name === `${kind}${number}`)) number += 1;
  return { kind, name: `${kind}${number}`, points, saved: null };
}

/** Why `edgesight check` would refuse the shape, or "". */
export function faultOf(shape, all) {
  const { kind, name, points } = shape;
  if (kind === "line" && same(...points)) return "A line's ends must lie apart.";
  if (kind !== "line" && isFlat(points)) return "The corners lie on one line, so they enclose nothing.";
  if (points.length > MAX_POINTS) return `A shape has at most ${MAX_POINTS} corners.`;
  if (kind === "mask" || shape.saved) return "";
  if (!name) return "Give it a name.";
  if (/[/+#]|(?! )[\p{C}\p{Z}]/u.test(name)) return "A name can't hold / + # or invisible characters.";
  const isTaken = all.some((other) => other !== shape && other.kind === kind && other.name === name);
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

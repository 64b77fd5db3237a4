// Draws what the daemon believes: boxes, tracks, poses, segments and classes, and where it looked.

import { byId, classes, svg } from "./dom.js";
import { percent } from "./format.js";
import { circle, onResize, pathThrough, rectangle, tag } from "./overlay.js";

const PALETTE = ["#fdba74", "#a5b4fc", "#bef264", "#f9a8d4", "#67e8f9", "#fcd34d", "#d8b4fe", "#86efac"];
const TRAIL_SECONDS = 4;
const LINGER_MS = 600; // the model skips many frames, so its regions would flicker
const FAINTEST_KEYPOINT = 0.2;
// Pairs among COCO's 17 keypoints.
const BONES = [
  [0, 1], [0, 2], [1, 3], [2, 4], [5, 6], [5, 7], [7, 9], [6, 8], [8, 10],
  [5, 11], [6, 12], [11, 12], [11, 13], [13, 15], [12, 14], [14, 16],
];

let shown = null;
let trails = new Map();
let look = { regions: [], at: 0 };

onResize(draw);

export function showFindings(view) {
  shown = view;
  trails = extendTrails(view?.result);
  const hasLapsed = performance.now() - look.at > LINGER_MS;
  if (!view || view.regions.length || hasLapsed) look = { regions: view?.regions ?? [], at: performance.now() };
  draw();
}

function draw() {
  const { result, outline, motion = [] } = shown ?? {};
  const { detections = [], poses = [], segments = [], classes: answers = [] } = result ?? {};
  const objects = [...detections.map(detection), ...poses.map(pose), ...segments.map(segment), ...answers.map(answer)];
  byId("findings").replaceChildren(
    svg("g", { class: "attention motion" }, motion.map((box) => rectangle(box))),
    svg("g", { class: "attention region" }, look.regions.map((box) => rectangle(box))),
    svg("g", { class: "objects" }, objects.reverse()), // the best on top
    svg("g", { class: "outline" }, (outline?.segments ?? []).map(area)),
  );
}

function extendTrails(result) {
  const tracked = (result?.detections ?? []).filter(({ track }) => track);
  return new Map(
    tracked.map(({ track, box }) => {
      const isRecent = ({ at }) => at < result.position && at > result.position - TRAIL_SECONDS;
      return [track, [...(trails.get(track) ?? []).filter(isRecent), { at: result.position, point: foot(box) }]];
    }),
  );
}

const foot = ([x0, , x1, y1]) => [(x0 + x1) / 2, y1];

const colour = (classId) => ({ "--colour": PALETTE[classId % PALETTE.length] });

function detection({ label, class_id, score, box, track, keypoints, polygons }) {
  const trail = trails.get(track)?.map(({ point }) => point);
  return svg(
    "g",
    { class: classes("detection", !track && "unconfirmed"), ...colour(class_id) },
    trail && [svg("path", { class: "trail", d: pathThrough(trail) }), circle(foot(box), 3.5, "foot")],
    polygons && area({ polygons }),
    keypoints && skeleton(keypoints),
    rectangle(box, "box"),
    tag(`${label} ${percent(score)}`, box, { quiet: !track }),
  );
}

function pose({ keypoints }, rank) {
  return svg("g", colour(rank), skeleton(keypoints));
}

function skeleton(keypoints) {
  const joints = keypoints.map(({ x, y, score }) => score >= FAINTEST_KEYPOINT && [x, y]);
  const pairs = joints.length === 17 ? BONES : [];
  const bones = pairs.map((ends) => ends.map((index) => joints[index])).filter((ends) => ends.every(Boolean));
  return [
    ...bones.map((ends) => svg("path", { class: "bone", d: pathThrough(ends) })),
    ...joints.filter(Boolean).map((point) => circle(point, 3, "joint")),
  ];
}

function segment(found) {
  return svg("g", colour(found.class_id), area(found), tag(found.label, found.box));
}

function area({ polygons }) {
  return svg("path", { class: "segment", d: polygons.map((points) => `${pathThrough(points)}Z`).join("") });
}

function answer({ label, class_id, score }, rank) {
  return svg("g", colour(class_id), tag(`${label} ${percent(score)}`, [0.012, 0.02], { row: rank, quiet: rank > 0 }));
}

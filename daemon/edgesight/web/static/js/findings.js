// Draws what the daemon believes: boxes, tracks, poses, segments and classes, where it looked, and near misses.

import { byId, classes, svg } from "./dom.js";
import { percent } from "./format.js";
import { circle, fromPixels, onResize, pathThrough, placeOfTag, rectangle, tag } from "./overlay.js";

const PALETTE = ["#fdba74", "#a5b4fc", "#bef264", "#f9a8d4", "#67e8f9", "#fcd34d", "#d8b4fe", "#86efac"];
const TRAIL_SECONDS = 4;
const LINGER_MS = 600; // the model skips many frames, so its regions would flicker
const CROWD = 4; // from this many boxes, a label that would cover another box or label is left out
const CORNER = [0.012, 0.02];
const FAINTEST_KEYPOINT = 0.2;
// Pairs among COCO's 17 keypoints.
const BONES = [
  [0, 1], [0, 2], [1, 3], [2, 4], [5, 6], [5, 7], [7, 9], [6, 8], [8, 10],
  [5, 11], [6, 12], [11, 12], [11, 13], [13, 15], [12, 14], [14, 16],
];

let shown = null;
let outline = null;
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

/** The clicks and the segments of the Outline tool, or null. */
export function showOutline(fresh) {
  outline = fresh;
  draw();
}

function draw() {
  const { result, motion = [], near_misses: misses = [] } = shown ?? {};
  const { detections = [], poses = [], segments = [], classes: answers = [] } = result ?? {};
  const labelled = withRoomForLabels(detections);
  const boxes = detections.map((found) => detection(found, labelled.includes(found)));
  const objects = [...boxes, ...poses.map(pose), ...segments.map(segment), ...answers.map(answer)];
  const bestClass = !answers.length && misses.find(({ box }) => !box);
  const summary = labelled.length < detections.length && census(detections);
  byId("findings").replaceChildren(
    svg("g", { class: "attention motion" }, motion.map((box) => rectangle(box))),
    svg("g", { class: "attention region" }, look.regions.map((box) => rectangle(box))),
    svg("g", { class: "attention miss" }, misses.filter(({ box }) => box).map(nearMiss)),
    svg("g", { class: "objects" }, objects.reverse(), summary, bestClass && nearMiss(bestClass)), // the best on top
    svg("g", { class: "outline" }, outline?.segments.map(area), outline?.areMatches && outline.segments.map(({ label, box }) => tag(label, box)), outline?.clicks.map(click)),
  );
}

const labelOf = ({ label, score }) => `${label} ${percent(score)}`;

const overlap = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

function withRoomForLabels(detections) {
  if (detections.length < CROWD) return detections;
  const taken = detections.map(({ box }) => box);
  return detections.filter((found) => {
    const { x, y, wide, tall } = placeOfTag(labelOf(found), found.box);
    const place = [...fromPixels([x, y]), ...fromPixels([x + wide, y + tall])];
    return !taken.some((box) => box !== found.box && overlap(box, place)) && taken.push(place);
  });
}

function census(detections) {
  const labels = detections.map(({ label }) => label);
  const words = [...new Set(labels)].map((label) => `${labels.filter((each) => each === label).length} ${label}`);
  return svg("g", { class: "census" }, tag(words.join(", "), CORNER, { row: 0, quiet: true }));
}

function nearMiss(miss) {
  const cause = miss.key === "unconfirmed" ? "not confirmed" : `left out by ${miss.key}`;
  const words = `${miss.score ? labelOf(miss) : miss.label}, ${cause}`;
  const place = miss.box ? tag(words, miss.box, { quiet: true }) : tag(words, CORNER, { row: 0, quiet: true });
  return svg("g", { class: "near-miss" }, miss.box && rectangle(miss.box, "box"), place);
}

const click = ({ point, isInside }) => circle(point, 6, isInside ? "inside" : "outside");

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

function detection(found, isLabelled) {
  const { class_id, box, track, keypoints, polygons } = found;
  const trail = trails.get(track)?.map(({ point }) => point);
  return svg(
    "g",
    { class: classes("detection", !track && "unconfirmed"), ...colour(class_id) },
    trail && [svg("path", { class: "trail", d: pathThrough(trail) }), circle(foot(box), 3.5, "foot")],
    polygons && area({ polygons }),
    keypoints && skeleton(keypoints),
    rectangle(box, "box"),
    isLabelled && tag(labelOf(found), box, { quiet: !track }),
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

function answer(found, rank) {
  return svg("g", colour(found.class_id), tag(labelOf(found), CORNER, { row: rank, quiet: rank > 0 }));
}

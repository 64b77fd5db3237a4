// Clicks or words ask the promptable model for an object, while the picture holds still. It can then be followed.

import { fetchOutline, sleep } from "./api.js";
import { byId, setText } from "./dom.js";
import { onChange } from "./editor.js";
import { showOutline } from "./findings.js";
import { percent } from "./format.js";
import { hold, resume, watched } from "./live.js";

const MAX_CLICKS = 8;
const BUSY = 423;
const RETRY_MS = 500;
const GRID = 15;

const ruler = document.createElement("canvas").getContext("2d");
let prompt = null; // { serial, clicks, segments } while a picture is held

onChange(({ tool }) => tool !== "outline" && letGo());
byId("unclick").addEventListener("click", () => setClicks(prompt.clicks.slice(0, -1)));
byId("find").addEventListener("click", find);
byId("words").addEventListener("keydown", ({ key }) => key === "Enter" && find());
byId("follow").addEventListener("click", follow);

export function outlineAt(point, subtracts = false) {
  const { serial } = watched();
  if (!serial) return;
  if (prompt?.areMatches && (subtracts || byId("subtract").checked)) return dropMatchAt(point);
  if (prompt?.serial !== serial || !prompt.clicks.length) prompt = { serial, clicks: [], segments: [] };
  const isInside = !(subtracts || byId("subtract").checked) || !prompt.clicks.length;
  if (prompt.clicks.length === MAX_CLICKS) return say(`An outline takes at most ${MAX_CLICKS} taps.`);
  hold();
  setClicks([...prompt.clicks, { point, isInside }]);
}

function dropMatchAt(point) {
  prompt.segments = prompt.segments.filter((segment) => !covers(segment, point));
  show(prompt);
  say(`${prompt.segments.length} left.`);
}

function covers({ polygons }, [x, y]) {
  const path = new Path2D(polygons.map((points) => `M${points.join("L")}Z`).join(""));
  return ruler.isPointInPath(path, x, y, "evenodd");
}

/** The point that lies deepest in an outline. A box alone may be taken for another thing that fills it better. */
function pointOn(segment) {
  const [x0, y0, x1, y1] = segment.box;
  const shares = Array.from({ length: GRID }, (_, index) => (index + 0.5) / GRID);
  const grid = shares.flatMap((across) => shares.map((down) => [x0 + across * (x1 - x0), y0 + down * (y1 - y0)]));
  const [inside, outside] = [true, false].map((wanted) => grid.filter((point) => covers(segment, point) === wanted));
  const depth = ([x, y]) => Math.min(x - x0, x1 - x, y - y0, y1 - y, ...outside.map(([u, v]) => Math.hypot(u - x, v - y)));
  return inside.toSorted((a, b) => depth(b) - depth(a))[0] ?? segment.polygons[0][0];
}

function setClicks(clicks) {
  if (!clicks.length) {
    letGo();
    return say("Tap an object to outline it.");
  }
  prompt.clicks = clicks;
  byId("unclick").disabled = false;
  byId("follow").disabled = true;
  showOutline(prompt);
  if (!prompt.isAsking) ask(prompt);
}

/** Clicks that come meanwhile go with the next request. */
async function ask(own) {
  own.isAsking = true;
  say("Outlining… The first tap on a picture takes longest.");
  let answered = null;
  while (own === prompt && answered !== own.clicks) {
    const { clicks } = own;
    const points = (wanted) => clicks.filter(({ isInside }) => isInside === wanted).map(({ point }) => point);
    if (await answer(own, { inside: points(true), outside: points(false) })) answered = clicks;
  }
  own.isAsking = false;
  if (own !== prompt) return;
  show(own);
  const [segment] = own.segments;
  const verdict = segment ? `It covers ${percent(segment.area)} of the picture.` : "Nothing there to outline.";
  say(`${verdict} Tap again to add or subtract.`);
}

async function find() {
  const words = byId("words").value.trim();
  const own = words && begin();
  if (!own) return;
  say(`Looking for “${words}”… New words take several seconds.`);
  if (!(await answer(own, { words }))) return;
  show(Object.assign(own, { areMatches: true }));
  say(own.segments.length ? `Found ${own.segments.length}. To drop one, choose Subtract and tap it.` : `Nothing looks like “${words}”.`);
}

/** The picture goes live, and each outline is asked for when the one before has come. */
async function follow() {
  const boxes = prompt.segments.map(({ box }) => box);
  const { segments } = prompt;
  const own = begin();
  showOutline(Object.assign(own, { segments }));
  say("Starting to follow… The first time takes minutes, while the model is built.");
  if (!(await answer(own, { follow: boxes, on: segments.map(pointOn) }))) return;
  resume();
  for (let began = performance.now(); await answer(own, { camera: watched().camera }); began = performance.now()) {
    showOutline(own);
    const seconds = ((performance.now() - began) / 1000).toFixed(1);
    say(`${own.segments.length ? "Following" : "Out of sight"}. The outline is ${seconds} s behind the picture.`);
    await sleep(RETRY_MS); // so that another viewer's tap gets a turn
    while (document.hidden && own === prompt) await sleep(RETRY_MS);
  }
}

/** A new question about the picture on the screen. */
function begin() {
  const { serial } = watched();
  if (!serial) return null;
  hold();
  byId("unclick").disabled = byId("follow").disabled = true;
  prompt = { serial, clicks: [], segments: [] };
  showOutline(prompt);
  return prompt;
}

/** False if it failed, or the viewer has moved on. */
async function answer(own, question) {
  while (own === prompt) {
    try {
      own.segments = (await fetchOutline(own.serial, question)).segments;
      return own === prompt;
    } catch ({ status, message }) {
      if (status === BUSY) await sleep(RETRY_MS / 2);
      else if (own === prompt) letGo(), say(message);
    }
  }
  return false;
}

function show(own) {
  showOutline(own);
  byId("follow").disabled = !own.segments.length;
}

function letGo() {
  if (!prompt) return;
  prompt = null;
  byId("unclick").disabled = byId("follow").disabled = true;
  byId("add").checked = true;
  showOutline(null);
  resume();
}

const say = (text) => setText(byId("guide-text"), text);

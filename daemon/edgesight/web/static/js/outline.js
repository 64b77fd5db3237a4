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

let prompt = null; // { serial, clicks, segments } while a picture is held

onChange(({ tool }) => tool !== "outline" && letGo());
byId("unclick").addEventListener("click", () => setClicks(prompt.clicks.slice(0, -1)));
byId("find").addEventListener("click", find);
byId("words").addEventListener("keydown", ({ key }) => key === "Enter" && find());
byId("follow").addEventListener("click", follow);

export function outlineAt(point, subtracts = false) {
  const { serial } = watched();
  if (!serial) return;
  if (prompt?.serial !== serial || !prompt.clicks.length) prompt = { serial, clicks: [], segments: [] };
  const isInside = !(subtracts || byId("subtract").checked) || !prompt.clicks.length;
  if (prompt.clicks.length === MAX_CLICKS) return say(`An outline takes at most ${MAX_CLICKS} taps.`);
  hold();
  setClicks([...prompt.clicks, { point, isInside }]);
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
  show(own);
  say(own.segments.length ? `Found ${own.segments.length}.` : `Nothing looks like “${words}”.`);
}

/** The picture goes live, and each outline is asked for when the one before has come. */
async function follow() {
  const boxes = prompt.segments.map(({ box }) => box);
  const { segments } = prompt;
  const own = begin();
  showOutline(Object.assign(own, { segments }));
  say("Starting to follow… The first time takes minutes, while the model is built.");
  if (!(await answer(own, { follow: boxes }))) return;
  resume();
  for (let began = performance.now(); await answer(own, { camera: watched().camera }); began = performance.now()) {
    showOutline(own);
    const seconds = ((performance.now() - began) / 1000).toFixed(1);
    say(`${own.segments.length ? "Following" : "Out of sight"}. The outline is ${seconds} s behind the picture.`);
    await sleep(RETRY_MS); // so that another viewer's tap gets a turn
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

// Clicks ask the promptable model for an object: each adds to it or takes from it. The picture holds still meanwhile.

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

export function outlineAt(point, subtracts = false) {
  const { serial } = watched();
  if (!serial) return;
  if (prompt?.serial !== serial) prompt = { serial, clicks: [], segments: [] };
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
    try {
      own.segments = (await fetchOutline(own.serial, { inside: points(true), outside: points(false) })).segments;
      answered = clicks;
    } catch ({ status, message }) {
      if (status === BUSY) await sleep(RETRY_MS);
      else if (own === prompt) return letGo(), say(message);
    }
  }
  own.isAsking = false;
  if (own !== prompt) return;
  showOutline(own);
  const [segment] = own.segments;
  const verdict = segment ? `It covers ${percent(segment.area)} of the picture.` : "Nothing there to outline.";
  say(`${verdict} Tap again to add or subtract.`);
}

function letGo() {
  if (!prompt) return;
  prompt = null;
  byId("unclick").disabled = true;
  byId("add").checked = true;
  showOutline(null);
  resume();
}

const say = (text) => setText(byId("guide-text"), text);

// The chosen camera's pictures. The next is asked for only once the last is drawn, so a slow link skips frames.

import { fetchView, keepCalling, sleep } from "./api.js";
import { daemon } from "./daemon.js";
import { byId, paint, setText, wipe } from "./dom.js";
import { showFindings } from "./findings.js";
import { duration } from "./format.js";
import { showCounts } from "./markings.js";

const MIN_PAUSE_MS = 30;
const RETRY_MS = 2000;
const TICK_MS = 200;
const OLD_SECONDS = 2.2;

let watch = { camera: null };
let tellDelay = () => {};

setInterval(markAge, TICK_MS);

export const watched = () => watch;

/** The listener is called when the picture on the screen becomes overdue, or stops being so. */
export function onDelay(listener) {
  tellDelay = listener;
}

export function watchCamera(camera) {
  const own = (watch = { camera, serial: null, held: false, trouble: "", failure: "", isDelayed: false });
  show(null);
  if (camera !== null) keepCalling(() => advance(own), MIN_PAUSE_MS, () => own === watch);
}

/** `trouble` is why the camera has no pictures, and `lost` why the daemon can't be asked. */
export function setTrouble(trouble = "", lost = "") {
  Object.assign(watch, { trouble, lost });
  if (trouble) show(null);
  else explain();
}

/** Keeps the present picture on the screen until `resume`. */
export function hold() {
  watch.held = true;
}

export function resume() {
  if (watch.held) Object.assign(watch, { held: false, resumedAt: performance.now() });
}

async function advance(own) {
  if (own.held || own.trouble || daemon.needsLogin) return;
  try {
    const view = await fetchView(own.camera, own.serial);
    own.failure = "";
    if (view && own === watch && !own.held && !own.trouble) show(view);
  } catch (error) {
    own.failure = error.message;
  }
  explain();
  if (own.failure) await sleep(RETRY_MS);
}

function show(view) {
  watch.serial = view?.serial;
  watch.takenAt = view && performance.now() - 1000 * view.age;
  if (view) {
    byId("frame").style.setProperty("--aspect", view.bitmap.width / view.bitmap.height);
    paint(byId("picture"), view.bitmap);
  } else {
    wipe(byId("picture"));
  }
  showFindings(view);
  showCounts(view?.counts);
  explain();
}

function explain() {
  const waiting = watch.serial ? "" : "Waiting for a picture…";
  setText(byId("notice"), watch.lost || watch.trouble || watch.failure || waiting);
}

/** By this page's own clock, so that it works when the daemon says nothing. */
function markAge() {
  const { camera, takenAt, resumedAt = 0, held } = watch;
  const secondsSince = (moment) => (takenAt ? (performance.now() - moment) / 1000 : 0);
  const age = secondsSince(takenAt);
  const words = held ? "Held still" : age > OLD_SECONDS ? `This picture is ${duration(age)} old` : "";
  setText(byId("age"), words);
  const { fps, watch: isFolder } = daemon.state?.cameras.find(({ name }) => name === camera) ?? {};
  const waited = secondsSince(Math.max(takenAt, resumedAt));
  const isDelayed = !held && !isFolder && !document.hidden && waited > OLD_SECONDS + (fps ? 1 / fps : 0);
  byId("stage").classList.toggle("stale", isDelayed);
  if (isDelayed === Boolean(watch.isDelayed)) return;
  watch.isDelayed = isDelayed;
  tellDelay();
}

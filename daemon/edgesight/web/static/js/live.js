// The chosen camera's pictures. The next is asked for only once the last is drawn, so a slow link skips frames.

import { fetchView, keepCalling, sleep } from "./api.js";
import { byId, paint, setText, wipe } from "./dom.js";
import { showFindings } from "./findings.js";
import { showOccupied } from "./markings.js";

const MIN_PAUSE_MS = 30;
const RETRY_MS = 2000;

let watch = { camera: null };

export const watched = () => watch;

export function watchCamera(camera) {
  const own = (watch = { camera, serial: null, held: false, trouble: "", failure: "" });
  show(null);
  if (camera !== null) keepCalling(() => advance(own), MIN_PAUSE_MS, () => own === watch);
}

/** Why the camera has no pictures, or "" if it should have. */
export function setTrouble(trouble) {
  watch.trouble = trouble;
  if (trouble) show(null);
  else explain();
}

/** Keeps one picture on the screen until `resume`. */
export function hold(view) {
  watch.held = true;
  if (view) show(view);
}

export function resume() {
  watch.held = false;
}

async function advance(own) {
  if (own.held || own.trouble) return;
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
  if (view) {
    byId("stage").style.setProperty("--aspect", view.bitmap.width / view.bitmap.height);
    paint(byId("picture"), view.bitmap);
  } else {
    wipe(byId("picture"));
  }
  showFindings(view);
  showOccupied((view?.result?.detections ?? []).flatMap(({ zones }) => zones));
  explain();
}

function explain() {
  setText(byId("notice"), watch.trouble || watch.failure || (watch.serial ? "" : "Waiting for a picture…"));
}

// One word for the state of each part, which the strip, the picture, the cards and the verdict all use.

import { daemon } from "./daemon.js";
import { watched } from "./live.js";

const TONES = { off: "", starting: "", ok: "good", degraded: "warn", failed: "bad" };
const MAX_DELAY_SECONDS = 2;

/** One part of the daemon's health: its state, its cause, and the class that colours it. */
export function partOf(kind, name) {
  const part = daemon.state.stats.health.parts.find((each) => each.kind === kind && each.name === name);
  return { ...part, tone: TONES[part?.state ?? "starting"] };
}

/** While the daemon doesn't answer, nothing is known of any part. */
export const unlessLost = (status) => (daemon.lost ? { ...status, word: "Unknown", tone: "" } : status);

/** { word, tone, cause, notice }. With a `notice`, the camera has no picture to show. */
export const cameraStatus = (name) => unlessLost(reported(name));

function reported(name) {
  const { stats, cameras, delays } = daemon.state;
  const [camera, part] = [stats.cameras[name], partOf("camera", name)];
  const { model: modelName, watch: isFolder } = cameras.find((each) => each.name === name);
  const model = stats.models[modelName];
  const absent = (word, notice) => ({ ...part, word, notice });
  if (!camera) return absent("Reloading", `${name} is reloading.`);
  if (!camera.enabled) return absent("Off", `${name} is switched off.`);
  if (camera.ended && !part.cause) return absent("Ended", `${name} has ended.`);
  if (model?.problem && !model.backend) {
    return { ...absent("No model", `The model ${modelName} isn't running: ${model.reason}`), tone: "bad" };
  }
  if (!camera.online && part.cause) return absent("Offline", `${name} is offline: ${part.cause}`);
  if (!camera.online) {
    return absent("Starting", model && !model.backend ? `Waiting for ${modelName}: ${model.reason}` : `${name} is starting.`);
  }
  if (isFolder) return { ...part, word: "Watching" };
  const watch = watched();
  if (camera.dozing && watch.camera !== name) return { ...part, word: "Dozing" };
  if (delays[name] > MAX_DELAY_SECONDS || (watch.camera === name && watch.isDelayed)) {
    return { word: "Delayed", tone: "warn", cause: part.cause ?? "Its next picture is overdue." };
  }
  return { ...part, word: "Live" };
}

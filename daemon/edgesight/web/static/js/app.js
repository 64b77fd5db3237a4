// Follows the daemon's state, and hands each part of the page its share.

import { fetchState, keepCalling } from "./api.js";
import { chosenCamera, drawCameras } from "./cameras.js";
import { byId, setText } from "./dom.js";
import { drawDrawers, offerOutlines } from "./drawers.js";
import { editCamera, editor, onChange } from "./editor.js";
import { drawEvents } from "./events.js";
import { drawHealth, showVerdict } from "./health.js";
import "./input.js";
import { setTrouble, watchCamera, watched } from "./live.js";
import { drawMarkings } from "./markings.js";
import { onResize } from "./overlay.js";

const STATE_MS = 1000;

let state = null;

onChange(drawMarkings);
onChange(drawDrawers);
onResize(() => drawMarkings(editor));
addEventListener("hashchange", () => state && draw());
keepCalling(refresh, STATE_MS);

async function refresh() {
  const fresh = await fetchState().catch(() => null);
  document.body.classList.toggle("disconnected", !fresh);
  if (!fresh) return showVerdict("No answer", "bad");
  state = fresh;
  draw();
}

function draw() {
  const camera = chosenCamera(state.cameras);
  const name = camera?.name ?? null;
  if (name !== watched().camera) watchCamera(name);
  setTrouble(troubleWith(camera, state.stats));
  editCamera(camera);
  offerOutlines(Boolean(state.outliner));
  drawCameras(state, camera);
  drawEvents(state.events);
  drawHealth(state.stats);
  setText(byId("device"), state.stats.device);
  document.title = `${state.stats.device} · edgesight`;
}

function troubleWith(camera, stats) {
  if (!camera) return "No camera is configured.";
  const { enabled = true, online, problem, ended } = stats.cameras[camera.name] ?? {};
  const model = stats.models[camera.model];
  if (!enabled) return `${camera.name} is switched off.`;
  if (model && !model.backend) return `The model ${camera.model} isn't running: ${model.reason}`;
  if (online) return "";
  return problem ? `${camera.name} is offline: ${problem}` : `${camera.name} ${ended ? "has ended" : "is starting"}.`;
}

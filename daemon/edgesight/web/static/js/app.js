// Follows the daemon's state, and hands each part of the page its share.

import { chosenCamera, drawCameras } from "./cameras.js";
import { daemon, followDaemon, onDaemon } from "./daemon.js";
import { byId, setText } from "./dom.js";
import { drawDrawers, offerTools } from "./drawers.js";
import { editCamera, editor, onChange } from "./editor.js";
import { followEvents } from "./events.js";
import { drawForm } from "./form.js";
import { drawHealth, drawVerdict } from "./health.js";
import "./input.js";
import { onDelay, setTrouble, watchCamera, watched } from "./live.js";
import { drawMarkings, showFigures } from "./markings.js";
import { onResize } from "./overlay.js";
import { drawSettings } from "./settings.js";
import { cameraStatus } from "./status.js";
import { drawTeaching } from "./teaching.js";
import { followVersions } from "./versions.js";

onChange(drawMarkings);
onChange(drawDrawers);
onChange(drawForm);
onChange(drawTeaching);
onResize(() => drawMarkings(editor));
onDaemon(draw);
onDelay(draw);
addEventListener("hashchange", draw);
byId("login").addEventListener("click", () => location.reload());
followDaemon();

function draw() {
  const { state, lost } = daemon;
  document.body.classList.toggle("disconnected", Boolean(lost));
  drawVerdict(daemon);
  if (!state) return;
  const camera = chosenCamera(state.cameras);
  const name = camera?.name ?? null;
  if (name !== watched().camera) watchCamera(name);
  setTrouble(camera ? cameraStatus(name).notice : "No camera is configured.", lost?.message);
  editCamera(camera);
  offerTools(state);
  showFigures(lost ? {} : { totals: state.totals[name], answers: state.stats.cameras[name]?.states });
  drawForm(editor);
  drawTeaching();
  drawCameras(state.cameras, camera);
  drawSettings(camera);
  followVersions(state);
  followEvents(state);
  drawHealth(state);
  setText(byId("device"), state.stats.device);
  document.title = `${state.stats.device} · edgesight`;
}

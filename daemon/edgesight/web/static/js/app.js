// Follows the daemon's state and the address, and hands each part of the page its share.

import { address, linkTo } from "./address.js";
import { chosenCamera, drawCameras } from "./cameras.js";
import { canSave, daemon, followDaemon, onDaemon } from "./daemon.js";
import { drawDrawers, offerTools } from "./drawers.js";
import { editCamera, editor, onChange } from "./editor.js";
import { followEvents } from "./events.js";
import { drawForm } from "./form.js";
import { drawHealth } from "./health.js";
import "./input.js";
import { onDelay, setTrouble, watchCamera, watched } from "./live.js";
import { drawMarkings, showFigures } from "./markings.js";
import { drawMasthead } from "./masthead.js";
import { onResize } from "./overlay.js";
import { followSettings } from "./settings.js";
import { followSetup, setupShowsPicture } from "./setup.js";
import { cameraStatus } from "./status.js";
import { drawTeaching } from "./teaching.js";
import { drawThresholds } from "./thresholds.js";
import { followVersions } from "./versions.js";
import { followVisits } from "./visits.js";

onChange(drawMarkings);
onChange(drawDrawers);
onChange(drawForm);
onChange(drawTeaching);
onResize(() => drawMarkings(editor));
onDaemon(draw);
onDelay(draw);
addEventListener("hashchange", draw);
drawView();
followDaemon();

function draw() {
  const { state, lost } = daemon;
  document.body.classList.toggle("disconnected", Boolean(lost));
  drawMasthead(daemon);
  if (!state) return;
  const { view } = address();
  if (view === "live" && !state.cameras.length && canSave()) return location.replace(linkTo({ view: "setup" }));
  drawView();
  drawCamera(state, lost, view === "live" || setupShowsPicture());
  if (view === "live") followEvents(state), drawHealth(state);
  followVisits(state);
  followSettings(state);
  followSetup(state);
  followVersions(state);
}

function drawView() {
  const { view } = address();
  document.body.dataset.view = view;
  for (const part of document.querySelectorAll("[data-views]")) {
    part.hidden = !part.dataset.views.split(" ").includes(view) && !(part.matches(".viewer") && setupShowsPicture());
  }
  for (const link of document.querySelectorAll("[data-leads-to]")) link.ariaCurrent = link.dataset.leadsTo === view ? "page" : null;
}

/** Out of view no camera is watched, so the daemon has nothing to encode. */
function drawCamera(state, lost, isInView) {
  const camera = isInView ? chosenCamera(state.cameras) : undefined;
  const name = camera?.name ?? null;
  if (name !== watched().camera) watchCamera(name);
  setTrouble(camera ? cameraStatus(name).notice : "No camera is configured.", lost?.message);
  editCamera(camera);
  offerTools(state);
  showFigures(lost ? {} : { totals: state.totals[name], answers: state.stats.cameras[name]?.states });
  drawForm(editor);
  drawTeaching();
  drawCameras(state, camera);
  drawThresholds(camera);
}

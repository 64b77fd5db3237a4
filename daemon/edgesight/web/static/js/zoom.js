// The picture at full screen, or enlarged to work on something small.

import { byId, setText } from "./dom.js";
import { editor } from "./editor.js";
import { toPixels } from "./overlay.js";
import { centreOf } from "./shapes.js";

const ZOOMS = [1, 2, 4];

const [frame, stage] = [byId("frame"), byId("stage")];
let zoom = 1;

byId("full-screen").hidden = !document.fullscreenEnabled;
byId("full-screen").addEventListener("click", () => frame.parentElement.requestFullscreen());
byId("zoom").addEventListener("click", () => {
  zoom = ZOOMS[(ZOOMS.indexOf(zoom) + 1) % ZOOMS.length];
  frame.style.setProperty("--zoom", zoom);
  setText(byId("zoom"), zoom === 1 ? "Zoom" : `Zoom ${zoom}×`);
  const [x, y] = editor.selected ? centreOf(editor.selected.points) : [0.5, 0.5];
  frame.scrollTo(x * stage.offsetWidth - frame.clientWidth / 2, y * stage.offsetHeight - frame.clientHeight / 2);
});

/** Keeps the picture's point `from` under the pointer, which is now over `to`. */
export const pan = (from, to) => frame.scrollBy(...toPixels([from[0] - to[0], from[1] - to[1]]));

// A click asks the promptable model for the object under it. The picture holds still while the answer shows.

import { fetchOutline } from "./api.js";
import { byId, setText } from "./dom.js";
import { editor, onChange } from "./editor.js";
import { percent } from "./format.js";
import { hold, resume, watched } from "./live.js";

let isBusy = false;

onChange(({ tool }) => tool !== "outline" && resume());

export async function outlineAt(point) {
  if (isBusy) return;
  const watch = watched();
  const isWanted = () => editor.tool === "outline" && watched() === watch;
  const say = (text) => isWanted() && setText(byId("guide-text"), text);
  isBusy = true;
  hold();
  say("Outlining… The first click on a picture takes longest.");
  try {
    const view = await fetchOutline(watch.camera, watch.serial, point);
    const [segment] = view.outline.segments;
    if (isWanted()) hold(view);
    const verdict = segment ? `It covers ${percent(segment.area)} of the picture.` : "Nothing there to outline.";
    say(`${verdict} Click again, or close to go back to the live view.`);
  } catch (error) {
    say(error.message);
    resume();
  }
  isBusy = false;
}

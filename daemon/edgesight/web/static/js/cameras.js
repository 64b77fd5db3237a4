// The strip of cameras. Their previews are fetched in turn, so the cost doesn't grow with their number.

import { fetchPreview, keepCalling } from "./api.js";
import { byId, html, paint, setText, wipe } from "./dom.js";
import { cameraStatus } from "./format.js";

const PREVIEW_MS = 500;

const strip = byId("cameras");
let buttons = new Map();
let turn = 0;

keepCalling(refreshPreview, PREVIEW_MS);

/** The choice lives in the address, so that it can be bookmarked. */
export function chosenCamera(cameras) {
  const name = new URLSearchParams(location.hash.slice(1)).get("camera");
  return cameras.find((camera) => camera.name === name) ?? cameras[0];
}

export function drawCameras({ cameras, stats }, chosen) {
  const names = cameras.map(({ name }) => name);
  if (names.join("/") !== [...buttons.keys()].join("/")) {
    buttons = new Map(names.map((name) => [name, buttons.get(name) ?? button(name)]));
    strip.replaceChildren(...buttons.values());
  }
  strip.hidden = names.length < 2;
  for (const [name, element] of buttons) {
    const { word, tone } = cameraStatus(stats, name);
    const status = element.querySelector(".status");
    element.setAttribute("aria-current", name === chosen.name);
    status.className = `status ${tone}`;
    setText(status, word);
  }
}

function button(name) {
  const choose = ({ currentTarget }) => {
    currentTarget.scrollIntoView({ block: "nearest", inline: "center" });
    location.hash = new URLSearchParams({ camera: name });
  };
  return html(
    "button",
    { onclick: choose },
    html("canvas", { "aria-hidden": true }),
    html("span", {}, html("b", {}, name), html("span", { class: "status" })),
  );
}

async function refreshPreview() {
  if (strip.hidden) return;
  const [name, element] = [...buttons][turn++ % buttons.size];
  const bitmap = await fetchPreview(name).catch(() => null); // the masthead tells of a lost daemon
  if (bitmap) paint(element.firstChild, bitmap);
  else wipe(element.firstChild);
}

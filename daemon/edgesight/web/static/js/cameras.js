// The strip of cameras. Their previews are fetched in turn, so the cost doesn't grow with their number.

import { fetchPreview, keepCalling } from "./api.js";
import { daemon } from "./daemon.js";
import { byId, html, paint, setText, wipe } from "./dom.js";
import { cameraStatus } from "./status.js";

const PREVIEW_MS = 500;

const strip = byId("cameras");
let buttons = new Map();
let turn = 0;
let scrolledTo = null;

keepCalling(refreshPreview, PREVIEW_MS);

/** The choice lives in the address, so that it can be bookmarked. */
export function chosenCamera(cameras) {
  const name = new URLSearchParams(location.hash.slice(1)).get("camera");
  return cameras.find((camera) => camera.name === name) ?? cameras[0];
}

export function drawCameras(cameras, chosen) {
  const names = cameras.map(({ name }) => name);
  if (names.join("/") !== [...buttons.keys()].join("/")) {
    buttons = new Map(names.map((name) => [name, buttons.get(name) ?? button(name)]));
    strip.replaceChildren(...buttons.values());
  }
  strip.hidden = names.length < 2;
  for (const [name, element] of buttons) {
    const { word, tone } = cameraStatus(name);
    const status = element.querySelector(".status");
    element.setAttribute("aria-current", name === chosen.name);
    status.className = `status ${tone}`;
    setText(status, word);
  }
  if (strip.hidden || chosen.name === scrolledTo) return;
  scrolledTo = chosen.name;
  const { offsetLeft, offsetWidth } = buttons.get(chosen.name);
  strip.scrollLeft = offsetLeft - (strip.clientWidth - offsetWidth) / 2;
}

function button(name) {
  const choose = () => (location.hash = new URLSearchParams({ camera: name }));
  return html(
    "button",
    { onclick: choose },
    html("canvas", { "aria-hidden": true }),
    html("span", {}, html("b", {}, name), html("span", { class: "status" })),
  );
}

async function refreshPreview() {
  if (strip.hidden || daemon.lost) return;
  const [name, element] = [...buttons][turn++ % buttons.size];
  const bitmap = await fetchPreview(name).catch(() => null); // the masthead tells of a lost daemon
  if (bitmap) paint(element.firstChild, bitmap);
  else wipe(element.firstChild);
}

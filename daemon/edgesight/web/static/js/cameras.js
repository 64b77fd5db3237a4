// The cameras, as a grid of all or a strip above one. Their pictures come in turn, so the cost doesn't grow with them.

import { address, goTo } from "./address.js";
import { fetchPreview, fetchView, keepCalling } from "./api.js";
import { daemon } from "./daemon.js";
import { byId, html, paint, setText, wipe } from "./dom.js";
import { command } from "./masthead.js";
import { cameraStatus } from "./status.js";

const TURN_MS = 250;

const list = byId("cameras");
let tiles = new Map();
let turn = 0;
let scrolledTo = null;

keepCalling(refreshPicture, TURN_MS);
byId("enabled").addEventListener("change", ({ target }) => {
  command({ camera: chosenCamera(daemon.state.cameras).name, enabled: target.checked });
});

/** None while the grid is shown, which is where there are several and the address names none of them. */
export function chosenCamera(cameras) {
  return cameras.find(({ name }) => name === address().camera) ?? (cameras.length === 1 ? cameras[0] : undefined);
}

export function drawCameras({ cameras, switches, can_edit: canEdit }, chosen) {
  const names = cameras.map(({ name }) => name);
  if (names.join("/") !== [...tiles.keys()].join("/")) {
    tiles = new Map(names.map((name) => [name, tiles.get(name) ?? tile(name)]));
    list.replaceChildren(byId("all-cameras"), ...tiles.values());
  }
  list.hidden = names.length < 2 || address().view !== "live";
  list.className = chosen ? "strip" : "grid";
  byId("chosen").hidden = names.length > 1 && !chosen;
  Object.assign(byId("enabled"), { checked: Boolean(chosen && switches[chosen.name]), disabled: !(canEdit && chosen) });
  for (const [name, element] of tiles) {
    const { word, tone } = cameraStatus(name);
    const status = element.querySelector(".status");
    element.firstChild.setAttribute("aria-current", name === chosen?.name);
    Object.assign(element.lastChild, { checked: switches[name], disabled: !canEdit });
    status.className = `status ${tone}`;
    setText(status, word);
  }
  if (list.hidden || !chosen || chosen.name === scrolledTo) return;
  scrolledTo = chosen.name;
  const { offsetLeft, offsetWidth } = tiles.get(chosen.name);
  list.scrollLeft = offsetLeft - (list.clientWidth - offsetWidth) / 2;
}

function tile(name) {
  const caption = html("span", {}, html("b", { title: name }, name), html("span", { class: "status" }));
  const onchange = ({ target }) => command({ camera: name, enabled: target.checked });
  return html(
    "div",
    { class: "tile" },
    html("button", { onclick: () => goTo({ camera: name }) }, html("canvas", { "aria-hidden": true }), caption),
    html("input", { type: "checkbox", role: "switch", "aria-label": `${name} is on`, onchange }),
  );
}

async function refreshPicture() {
  if (list.hidden || daemon.lost || !tiles.size) return;
  const isGrid = list.className === "grid";
  const [name, element] = [...tiles][turn++ % tiles.size];
  const request = isGrid && !cameraStatus(name).notice ? fetchView(name).then((view) => view?.bitmap) : fetchPreview(name);
  const bitmap = await request.catch(() => null); // the masthead tells of a lost daemon
  if (bitmap) paint(element.querySelector("canvas"), bitmap);
  else wipe(element.querySelector("canvas"));
}

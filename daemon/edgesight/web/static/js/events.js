// The list of recent events, newest first.

import { snapshotUrl } from "./api.js";
import { byId, html } from "./dom.js";
import { clock, duration, percent } from "./format.js";

const DEEDS = {
  start: ({ arrived }) => (arrived === false ? "was already there" : "appeared"),
  end: ({ reason }) => (reason === "gone" ? "went out of sight" : `is no longer tracked (${reason})`),
  enter: ({ zone }) => `entered ${zone}`,
  dwell: ({ zone, duration: seconds }) => `has been in ${zone} for ${duration(seconds)}`,
  leave: ({ zone, duration: seconds }) => `left ${zone}${seconds >= 1 ? ` after ${duration(seconds)}` : ""}`,
  state: ({ state, previous }) => `is the state of ${state}, which was ${previous}`,
  cross: ({ line }) => `crossed ${line}`,
  refine: ({ refine, classes }) =>
    classes?.length ? `is ${classes[0].label} (${percent(classes[0].score)})` : `was examined by ${refine}`,
};

const rows = new Map();

/** Rows that stay are left in place, so that their snapshots load once and the scroll holds. */
export function drawEvents(events) {
  for (const [serial, element] of rows) {
    if (events.some((event) => event.serial === serial)) continue;
    element.remove();
    rows.delete(serial);
  }
  for (const event of events.filter(({ serial }) => !rows.has(serial)).reverse()) {
    rows.set(event.serial, row(event));
    byId("events").prepend(rows.get(event.serial));
  }
}

function row(event) {
  const { type, label, camera, time, track, direction, name, snapshot, picture } = event;
  const details = [clock(time), camera, name ?? direction?.replaceAll("_", " ")].filter(Boolean);
  const link = picture && [" · ", html("a", { href: `pictures/${picture}`, target: "_blank" }, "picture")];
  return html(
    "li",
    { class: type, title: `Track ${track}` },
    snapshot ? html("img", { loading: "lazy", alt: "", src: snapshotUrl(snapshot) }) : html("span", { class: "blank" }),
    html("p", {}, html("b", {}, label), ` ${DEEDS[type](event)}`, html("small", {}, details.join(" · "), link)),
  );
}

// The list of recent events, newest first, with its filters and each event's full picture.

import { fetchEvents, pictureUrl, snapshotUrl } from "./api.js";
import { showFull } from "./dialogs.js";
import { arrange, byId, html, offer, setText } from "./dom.js";
import { clock, duration, percent } from "./format.js";
import { lessonsFrom } from "./teaching.js";

const PAGE_SIZE = 40;
const FIRST_RETRY_MS = 1000;
const MAX_RETRY_MS = 120_000;
const DEEDS = {
  start: ({ arrived }) => (arrived === false ? "was already there" : "appeared"),
  end: ({ reason }) => (reason === "gone" ? "went out of sight" : `is no longer tracked (${reason})`),
  enter: ({ zone }) => `entered ${zone}`,
  dwell: ({ zone, duration: seconds }) => `has been in ${zone} for ${duration(seconds)}`,
  leave: ({ zone, duration: seconds }) => `left ${zone}${seconds >= 1 ? ` after ${duration(seconds)}` : ""}`,
  state: ({ state, previous }) => `is the state of ${state}, which was ${previous}`,
  alert: ({ alert }) => `raised the alert ${alert}`,
  cross: ({ line }) => `crossed ${line}`,
  refine: ({ refine, classes }) =>
    classes?.length ? `is ${classes[0].label} (${percent(classes[0].score)})` : `was examined by ${refine}`,
};

const filters = { camera: byId("event-camera"), label: byId("event-label") };
let rows = new Map();
let count = PAGE_SIZE;
let serial = null;
let asked = "";

for (const select of Object.values(filters)) select.addEventListener("change", () => showCount(PAGE_SIZE));
byId("older").addEventListener("click", () => showCount(count + PAGE_SIZE));

/** Fetches the list when it has changed. The times are worded anew, since today becomes yesterday. */
export function followEvents(state) {
  serial = state.events_serial;
  for (const { element, event } of rows.values()) setText(element.querySelector("time"), clock(event.time));
  refresh();
}

function showCount(wanted) {
  count = wanted;
  refresh();
}

async function refresh() {
  const chosen = Object.entries(filters).filter(([, { value }]) => value);
  const query = { count, ...Object.fromEntries(chosen.map(([key, { value }]) => [key, value])) };
  const own = JSON.stringify([serial, query]);
  if (own === asked) return;
  asked = own;
  const answer = await fetchEvents(query).catch(() => null);
  if (asked !== own) return;
  if (answer) draw(answer, chosen.length > 0);
  else asked = "";
}

/** Rows that stay are left in place, so that their pictures load once and the scroll holds. */
function draw({ events, has_more: hasMore, cameras, labels }, isFiltered) {
  const earlier = rows;
  rows = new Map(events.map((event) => [event.serial, { event, element: earlier.get(event.serial)?.element ?? row(event) }]));
  arrange(byId("events"), [...rows.values()].map(({ element }) => element));
  offer(filters.camera, cameras, filters.camera.value);
  offer(filters.label, labels, filters.label.value);
  byId("older").hidden = !hasMore;
  byId("event-filters").hidden = !(cameras.length || isFiltered);
  const hint = "Nothing yet. Arrivals, zone visits and line crossings will show here.";
  setText(byId("no-events"), events.length ? "" : isFiltered ? "No recent event is of that kind." : hint);
}

function row(event) {
  const { type, label, camera, time, direction, name, picture, clip } = event;
  const details = [camera, name ?? direction?.replaceAll("_", " "), clip && "clip"].filter(Boolean);
  const deed = DEEDS[type]?.(event) ?? type;
  const when = html("small", {}, html("time", {}, clock(time)), ` · ${details.join(" · ")}`);
  const parts = [thumbnail(event), html("p", {}, html("b", {}, label), ` ${deed}`, when)];
  const open = () => {
    const caption = [`${label} ${deed}`, clock(time), ...details].join(" · ");
    showFull({ picture: pictureUrl(picture), clip: clip && pictureUrl(clip), caption, actions: lessonsFrom(event) });
  };
  return html("li", { class: type }, picture || clip ? html("button", { onclick: open }, parts) : html("div", {}, parts));
}

/** One that fails to load is tried again, ever less often. */
function thumbnail({ serial: key, snapshot, crop }) {
  if (!snapshot && !crop) return html("span", { class: "blank" });
  const sources = [snapshot && snapshotUrl(snapshot), crop && pictureUrl(crop)].filter(Boolean);
  const image = html("img", { loading: "lazy", alt: "", src: sources[0] });
  let failures = 0;
  image.addEventListener("error", () => {
    const wait = Math.min(FIRST_RETRY_MS * 2 ** failures++, MAX_RETRY_MS);
    setTimeout(() => rows.has(key) && (image.src = `${sources[failures % sources.length]}?try=${failures}`), wait);
  });
  return image;
}

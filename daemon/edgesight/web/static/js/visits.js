// Visits: a day of the history, as a chart by the hour and a card for each visit.

import { address, goTo, withValues } from "./address.js";
import { fetchVisits, pictureUrl } from "./api.js";
import { showFull } from "./dialogs.js";
import { arrange, byId, html, offer, setText } from "./dom.js";
import { duration, percent } from "./format.js";

const PAGE_SIZE = 30;
const REFRESH_MS = 60_000; // the time watched grows with no event
const WATCHED_THROUGHOUT = 0.97;
const STEPS = {
  start: ({ arrived }) => arrived === false && "was already there, so not counted",
  enter: ({ zone }) => zone,
  cross: ({ line, name, direction }) => `${line}: ${name ?? direction.replaceAll("_", " ")}`,
  alert: ({ alert }) => `alert ${alert}`,
  state: ({ state }) => state,
  refine: ({ classes }) => classes?.[0].label,
};

const filters = Object.fromEntries(["day", "camera", "zone", "label"].map((key) => [key, byId(`visit-${key}`)]));
let cards = new Map();
let count = PAGE_SIZE;
let asked = "";

for (const [key, control] of Object.entries(filters)) {
  control.addEventListener("change", () => {
    count = PAGE_SIZE;
    goTo({ ...address(), [key]: control.value });
  });
}
byId("more-visits").addEventListener("click", () => (count += PAGE_SIZE));

export async function followVisits({ cameras, events_serial: serial }) {
  const { view, day, camera, zone, label } = address();
  const own = JSON.stringify([address(), count, serial, Math.floor(Date.now() / REFRESH_MS)]);
  if (view !== "visits" || own === asked) return;
  asked = own;
  const answer = await fetchVisits(withValues({ day, camera, zone, label, count })).catch((error) => error);
  if (asked !== own) return;
  if (answer instanceof Error) {
    asked = "";
    return setText(byId("no-visits"), answer.message);
  }
  const zones = cameras.filter(({ name }) => !camera || name === camera).flatMap(({ zones }) => zones.map(([name]) => name));
  offer(filters.camera, cameras.map(({ name }) => name), camera);
  offer(filters.zone, [...new Set(zones)], zone);
  offer(filters.label, answer.labels, label);
  if (document.activeElement !== filters.day) filters.day.value = answer.day;
  byId("csv").href = `api/report.csv?day=${answer.day}`;
  drawChart(answer.hours);
  drawCards(answer);
}

function drawChart(hours) {
  const most = Math.max(1, ...hours.flatMap(({ visits, crossings }) => [visits, crossings]));
  const column = ({ name, visits, crossings, watched }) => {
    const gap = watched !== null && watched < WATCHED_THROUGHOUT ? 1 - watched : 0;
    const words = `${name}:00, ${visits} visits, ${crossings} crossings${gap ? `, watched ${percent(watched)} of the time` : ""}`;
    const bars = Object.entries({ gap, visits: visits / most, crossings: crossings / most });
    return html(
      "li",
      { title: words, "aria-label": words },
      html("div", {}, bars.map(([kind, share]) => html("i", { class: kind, "--share": share }))),
      html("span", {}, name),
    );
  };
  byId("chart").replaceChildren(...hours.map(column));
  for (const key of ["visits", "crossings"]) {
    setText(byId(`total-${key}`), String(hours.reduce((sum, hour) => sum + hour[key], 0)));
  }
  setText(byId("chart-top"), String(most));
}

/** Cards that stay are kept, so that their pictures load once and the focus holds. */
function drawCards({ visits, has_more: hasMore }) {
  const earlier = cards;
  cards = new Map(visits.map((visit) => [JSON.stringify(visit), earlier.get(JSON.stringify(visit)) ?? card(visit)]));
  arrange(byId("visits"), [...cards.values()]);
  byId("more-visits").hidden = !hasMore;
  setText(byId("no-visits"), visits.length ? "" : "No such visit on this day.");
}

function card({ camera, track, label, clock, duration: seconds, picture, clip, steps }) {
  const stay = track && (seconds === null ? "still there" : duration(seconds).replace(" ", "\u00a0"));
  const facts = [clock, camera, stay].filter(Boolean).join(" · ");
  const places = [...new Set(steps.map((step) => STEPS[step.type]?.(step)).filter(Boolean))].join(", ");
  const image = picture && html("img", { loading: "lazy", alt: "", src: pictureUrl(picture), onerror: () => image.remove() });
  const parts = [
    (picture || clip) && html("span", { class: "photo" }, image, clip && html("span", { class: "badge" }, "▶ Clip")),
    html("p", {}, html("b", {}, label), html("small", {}, facts), html("small", {}, places)),
  ];
  const open = () => showFull({ picture: pictureUrl(picture), clip: clip && pictureUrl(clip), caption: `${label} · ${facts}` });
  return html("li", { class: "card" }, picture || clip ? html("button", { onclick: open }, parts) : html("div", {}, parts));
}

// A card for each camera and model, the broker and the device, and one verdict over them all.

import { byId, html, setText } from "./dom.js";
import { cameraStatus, count, duration, milliseconds } from "./format.js";

export function drawHealth(stats) {
  const cards = [
    ...Object.entries(stats.cameras).map(cameraCard),
    ...Object.entries(stats.models).map(modelCard),
    brokerCard(stats),
    deviceCard(stats),
  ];
  const isBeingCopied = byId("health").contains(getSelection().anchorNode) && !getSelection().isCollapsed;
  if (!isBeingCopied) byId("health").replaceChildren(...cards);
  const troubles = cards.filter((element) => element.querySelector(".bad")).length;
  if (troubles) showVerdict(troubles === 1 ? "1 problem" : `${troubles} problems`, "warn");
  else showVerdict("All is well", "good");
}

export function showVerdict(text, tone) {
  byId("verdict").className = `status ${tone}`;
  setText(byId("verdict"), text);
}

function cameraCard([name, camera]) {
  return card(
    ["Camera", name],
    cameraStatus(camera),
    figures({ fps: camera.fps.toFixed(1), frames: count(camera.frames), dropped: count(camera.drops) }),
    camera.online && stages(camera.stage_ms),
    problem(camera),
  );
}

function modelCard([name, model]) {
  return card(
    ["Model", name],
    model.backend ? { word: model.backend, tone: "good" } : { word: "No backend", tone: "bad" },
    figures({
      latency: milliseconds(model.latency_ms),
      inferences: count(model.inferences),
      failures: count(model.failures),
      ...(model.served && { served: count(model.served) }),
    }),
    html("p", { class: "reason" }, `Why: ${model.reason}`),
  );
}

function brokerCard({ mqtt, outbox }) {
  return card(
    ["MQTT", "broker"],
    mqtt.connected ? { word: "Connected", tone: "good" } : { word: "Not connected", tone: "bad" },
    figures({ "events in the outbox": count(outbox.depth), lost: count(outbox.dropped) }),
    html("p", { class: "reason" }, `Other messages dropped: ${count(mqtt.dropped_messages)}`),
    problem(mqtt),
    problem(outbox),
  );
}

function deviceCard({ device, version, uptime, memory_mb, temperatures }) {
  const heat = Object.entries(temperatures).map(([sensor, celsius]) => [sensor, `${Math.round(celsius)} °C`]);
  return card(
    ["Device", device],
    null,
    figures({ running: duration(uptime), memory: `${Math.round(memory_mb)} MB`, ...Object.fromEntries(heat) }),
    html("p", { class: "reason" }, `edgesight ${version}${heat.length ? "" : " · no temperature sensor found"}`),
  );
}

function card([kind, name], status, ...parts) {
  const heading = html("h3", {}, html("small", {}, kind), name);
  const state = status && html("span", { class: `status ${status.tone}` }, status.word);
  return html("article", { class: "card" }, html("header", {}, heading, state), parts);
}

function figures(byName) {
  const figure = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html("dl", { class: "figures" }, Object.entries(byName).map(figure));
}

function stages(msByStage) {
  const longest = Math.max(...Object.values(msByStage)) || 1;
  const cells = Object.entries(msByStage).flatMap(([stage, ms]) => [
    html("span", {}, stage),
    html("span", { class: "bar", "--share": ms / longest }),
    html("span", { class: "time" }, milliseconds(ms)),
  ]);
  return html("div", { class: "stages" }, cells);
}

const problem = (part) => part.problem && html("p", { class: "bad" }, part.problem);

// A card for each camera and model, the broker and the device.

import { byId, html, update } from "./dom.js";
import { count, duration, milliseconds } from "./format.js";
import { cameraStatus, partOf, unlessLost } from "./status.js";

export function drawHealth({ stats, cameras }) {
  update(byId("health"), [
    ...cameras.map((camera) => cameraCard(camera, stats.cameras[camera.name])),
    ...Object.keys(stats.models).map((name) => modelCard(stats, name)),
    brokerCard(stats),
    deviceCard(stats),
  ]);
}

function cameraCard({ name, models }, camera) {
  const status = cameraStatus(name);
  const usage = html("p", { class: "reason" }, `${models.length > 1 ? "Models" : "Model"}: ${models.join(", ")}`);
  if (!camera) return card(["Camera", name], status, usage);
  return card(
    ["Camera", name],
    status,
    figures({
      fps: camera.fps.toFixed(1),
      frames: count(camera.frames),
      dropped: count(camera.drops + camera.skipped),
      ...("dozed" in camera && { dozed: count(camera.dozed) }),
      ...("lag" in camera && { lag: `${camera.lag.toFixed(1)} s` }),
    }),
    usage,
    camera.online && stages(camera.stage_ms),
    ...Object.entries(camera.filtered ?? {}).map(filtered),
    problem(status),
  );
}

function filtered([key, countByLabel]) {
  const commonest = Object.entries(countByLabel).sort(([, a], [, b]) => b - a).slice(0, 4);
  const words = commonest.map(([label]) => label).join(", "); // the counts are of detections, and would read as visitors
  return html("p", { class: "reason" }, `${key === "unconfirmed" ? "Glimpsed, but not confirmed" : `At times left out by ${key}`}: ${words}`);
}

function modelCard(stats, name) {
  const model = stats.models[name];
  const part = partOf("model", name);
  return card(
    ["Model", name],
    unlessLost({ ...part, word: model.backend ?? (part.cause ? "No backend" : "Starting") }),
    figures({
      latency: milliseconds(model.latency_ms),
      inferences: count(model.inferences),
      failures: count(model.failures),
      ...(model.served && { served: count(model.served) }),
    }),
    html("p", { class: part.cause ? part.tone : "reason" }, `Why: ${model.reason}`),
    ...(model.warnings ?? []).map((warning) => html("p", { class: "reason" }, `Note: ${warning}`)),
  );
}

function brokerCard(stats) {
  const { mqtt, outbox } = stats;
  const part = partOf("broker");
  return card(
    ["MQTT", "broker"],
    unlessLost({ ...part, word: mqtt.connected ? "Connected" : mqtt.enabled ? "Not connected" : "Off" }),
    figures({ "events in the outbox": count(outbox.depth), lost: count(outbox.dropped) }),
    html("p", { class: "reason" }, `Other messages dropped: ${count(mqtt.dropped_messages)}`),
    problem(part),
    problem(partOf("outbox")),
  );
}

function deviceCard(stats) {
  const { device, version, uptime, memory_mb, temperatures } = stats;
  const heat = Object.entries(temperatures).map(([sensor, celsius]) => [sensor, `${Math.round(celsius)} °C`]);
  return card(
    ["Device", device],
    null,
    figures({ running: duration(uptime), memory: `${Math.round(memory_mb)} MB`, ...Object.fromEntries(heat) }),
    html("p", { class: "reason" }, `edgesight ${version}${heat.length ? "" : " · no temperature sensor found"}`),
    problem(partOf("pictures")),
    problem(partOf("alerts")),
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

const problem = (part) => part.cause && html("p", { class: part.tone }, part.cause);

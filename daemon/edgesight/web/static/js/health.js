// A card for each camera and model, the broker and the device, and one verdict over them all.

import { byId, html, setText, update } from "./dom.js";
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

/** Also the banner, for what concerns the whole page: a lost daemon, a refused reload, or edits set aside. */
export function drawVerdict({ state, lost, needsLogin }) {
  const [text, tone] = lost ? [lost.word, "bad"] : verdictOn(state);
  byId("verdict").className = `status ${tone}`;
  setText(byId("verdict"), text);
  const news = lost ? (needsLogin || !state ? lost.message : "") : (partOf("config").cause ?? "");
  byId("banner").hidden = !news;
  byId("login").hidden = !needsLogin;
  setText(byId("banner-text"), news.charAt(0).toUpperCase() + news.slice(1));
}

function verdictOn({ stats, cameras }) {
  const statuses = cameras.map(({ name }) => cameraStatus(name));
  const others = stats.health.parts.filter(({ kind }) => kind !== "camera");
  const troubles = [...statuses, ...others].filter(({ cause }) => cause).length;
  if (statuses.some(({ word }) => word === "Reloading")) return ["Reloading", ""];
  if (troubles) return [troubles === 1 ? "1 problem" : `${troubles} problems`, "warn"];
  return stats.health.state === "starting" ? ["Starting", ""] : ["All is well", "good"];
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
  const words = commonest.map(([label, number]) => `${label} (${count(number)})`).join(", ");
  return html("p", { class: "reason" }, `${key === "unconfirmed" ? "Not confirmed" : `Left out by ${key}`}: ${words}`);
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

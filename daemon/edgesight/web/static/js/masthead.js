// What concerns the whole device: the verdict and its problems, the banner, and the mode.

import { address } from "./address.js";
import { postCommand } from "./api.js";
import { canSave, write } from "./daemon.js";
import { byId, html, setText, update } from "./dom.js";
import { duration } from "./format.js";
import { sentence } from "./forms.js";
import { cameraStatus, partOf } from "./status.js";

const REFUSAL_MS = 8000;

const modes = byId("mode");
let refusal = { message: "", until: 0 };

byId("verdict").addEventListener("click", () => byId("problems").showModal());
byId("login").addEventListener("click", () => location.reload());
modes.addEventListener("change", () => command({ mode: modes.value }));

/** If the daemon refuses it, the banner says why, and the next state puts its control back. */
export function command(wanted) {
  write(postCommand(wanted)).catch(({ message }) => (refusal = { message, until: Date.now() + REFUSAL_MS }));
}

export function drawMasthead({ state, lost, needsLogin }) {
  const problems = lost ? [{ kind: "daemon", cause: lost.message }] : problemsIn(state);
  const [text, tone] = lost ? [lost.word, "bad"] : verdictOn(state, problems.length);
  byId("verdict").className = `status ${tone}`;
  setText(byId("verdict"), text);
  update(byId("problem-list"), problems.length ? problems.map((each) => row(each, state)) : [html("li", {}, "Nothing is wrong.")]);
  const refused = Date.now() < refusal.until && refusal.message;
  const news = lost ? (needsLogin || !state ? lost.message : "") : refused || (partOf("config").cause ?? "");
  byId("banner").hidden = !news;
  byId("login").hidden = !needsLogin;
  setText(byId("banner-text"), sentence(news));
  if (!state) return;
  byId("invitation").hidden = !(state.tells_nobody && !state.stats.mqtt.connected && canSave() && address().view === "live");
  setText(byId("device"), state.stats.device);
  document.title = `${state.stats.device} · edgesight`;
  update(modes, state.modes.map((mode) => html("option", {}, mode)));
  modes.hidden = !state.modes.length;
  modes.disabled = !state.can_edit;
  if (modes.value !== state.mode) modes.value = state.mode;
}

function problemsIn({ stats, cameras }) {
  const ofCameras = cameras.map(({ name }) => ({ ...cameraStatus(name), kind: "camera", name }));
  return [...ofCameras, ...stats.health.parts.filter(({ kind }) => kind !== "camera")].filter(({ cause }) => cause);
}

function verdictOn({ stats, cameras }, problems) {
  if (cameras.some(({ name }) => cameraStatus(name).word === "Reloading")) return ["Reloading", ""];
  if (problems) return [problems === 1 ? "1 problem" : `${problems} problems`, "warn"];
  return stats.health.state === "starting" ? ["Starting", ""] : ["All is well", "good"];
}

function row({ kind, name, cause }, state) {
  const seconds = state?.troubled_for[`${kind}/${name ?? ""}`];
  const since = seconds !== undefined && html("small", {}, ` for ${duration(seconds)}`);
  return html("li", {}, html("b", {}, sentence(`${kind} ${name ?? ""}`)), since, html("p", {}, sentence(cause)));
}

// Settings: the cameras, the alerts, the broker, the password and backups, each behind a line that opens its form.

import { address, linkTo } from "./address.js";
import { alertForm } from "./alert-form.js";
import { fetchSetup, fetchState, postLogout, postPassword, postSetup, sendBackup } from "./api.js";
import { cameraForm } from "./camera-form.js";
import { canSave, daemon, write } from "./daemon.js";
import { brokerFields, keepingFields } from "./destinations.js";
import { confirmed } from "./dialogs.js";
import { byId, html, setText } from "./dom.js";
import { fields, form, hint, input, labelled, secret, select } from "./forms.js";
import { same } from "./shapes.js";

const MIN_PASSWORD = 8;
const TURNS = [["0", "Not turned"], ["90", "90° clockwise"], ["180", "Upside down"], ["270", "90° anticlockwise"]];

const sections = byId("sections");
let drawn = "";
let shown = null; // the answer that the rows were made from

byId("logout").addEventListener("click", () => postLogout().finally(() => location.reload()));

/** While a form is open, a change made elsewhere waits, so that nothing typed is lost. */
export async function followSettings(state) {
  const isShown = address().view === "settings";
  const wanted = isShown ? JSON.stringify([state.config_serial, canSave()]) : "";
  byId("logout").hidden = !state.has_login;
  if (wanted === drawn || (isShown && isBeingUsed())) return;
  drawn = wanted;
  if (!(isShown && canSave())) {
    const cause = state.can_edit ? `${state.unwritable}.` : "With edit = true under [web], this page could change the settings.";
    sections.replaceChildren(...(isShown ? [hint(cause)] : []));
    shown = null;
    return setText(byId("saved"), "");
  }
  const setup = await fetchSetup().catch(() => null); // the masthead tells of a lost daemon
  if (!setup || isBeingUsed()) drawn = "";
  else if (drawn === wanted && !same(setup, shown)) draw(setup);
}

const isBeingUsed = () => Boolean(sections.querySelector("details[open]"));

function draw(setup) {
  shown = setup;
  const { cameras, alerts, mqtt, pictures } = setup;
  const adding = html("a", { class: "row", href: linkTo({ view: "setup" }) }, "Add a camera");
  const alertRow = (alert) => row(alert.name, [alert.camera, alert.zone ?? alert.line, ...alert.notify].filter(Boolean).join(" · "), () => alertForm(setup, alert, saved));
  sections.replaceChildren(
    section("Cameras", ...cameras.map((camera) => row(camera.name, camera.place, () => cameraSettings(setup, camera))), adding),
    section("Alerts", ...alerts.map(alertRow), cameras.length > 0 && row("Add an alert", "", () => alertForm(setup, null, saved))),
    section(
      "This board",
      row("Broker", mqtt.enabled ? mqtt.host : "none", () => patchForm(brokerFields(mqtt))),
      row("Pictures", pictures ? (pictures.clips ? "with clips" : "kept") : "not kept", () => patchForm(keepingFields(pictures))),
      row("Location", setup.location?.join(", ") ?? "for sunrise and sunset", () => patchForm(locationFields(setup))),
      setup.has_password && row("Password", "", passwordForm),
      row("Backup", "", backupForm),
    ),
  );
}

function saved(setup, news = "Saved.") {
  draw(setup);
  setText(byId("saved"), news);
  byId("saved").focus();
}

const section = (title, ...rows) => html("section", { class: "card" }, html("h2", {}, title), rows);

/** Its form is built when it opens, and dropped when it closes. */
function row(title, detail, build) {
  const summary = html("summary", {}, html("b", {}, title), html("span", {}, detail));
  const ontoggle = ({ target }) => {
    setText(byId("saved"), "");
    if (target.open) target.append(build());
    else summary.nextSibling?.remove();
  };
  return html("details", { class: "panel", ontoggle }, summary);
}

const patchForm = ({ parts, test, patch }) => form(parts, { Test: test, Save: async () => saved(await postSetup("", patch())) });

function cameraSettings(setup, camera) {
  const name = input(camera.name, { required: "", maxlength: 64 });
  const model = select([...new Set([camera.model, ...setup.models])], camera.model);
  const rotate = select(TURNS, String(camera.rotate));
  async function save() {
    const keys = { ...(model.value !== camera.model && { model: model.value }), ...(+rotate.value !== camera.rotate && { rotate: +rotate.value }) };
    if (Object.keys(keys).length) await postSetup("", { cameras: { [camera.name]: keys } });
    saved(await postSetup("camera", { name: name.value, was: camera.name }));
  }
  async function remove() {
    if (!(await confirmed(`Remove ${camera.name}, with its zones and alerts? Its totals are kept for 90 days.`, "Remove"))) return;
    const alerts = setup.alerts.filter((alert) => alert.camera === camera.name).map((alert) => [alert.name, null]);
    saved(await postSetup("", { cameras: { [camera.name]: null }, ...(alerts.length && { alerts: Object.fromEntries(alerts) }) }));
  }
  async function changeSource() {
    element.replaceWith(cameraForm(setup, camera.name, () => fetchSetup().then(saved)));
  }
  const parts = fields(labelled("Name", name), labelled("Model", model), labelled("Picture", rotate));
  const element = form([parts], { "Remove camera": remove, "Change address or login": changeSource, Save: save });
  return element;
}

function locationFields({ location: place }) {
  const both = [0, 1].map((index) => input(place?.[index], { type: "number", step: "any" }));
  const patch = () => ({ device: { location: both.some(({ value }) => value) ? both.map(({ valueAsNumber }) => valueAsNumber || 0) : null } });
  return { parts: [fields(labelled("Latitude", both[0]), labelled("Longitude", both[1]))], patch };
}

function passwordForm() {
  const [old, fresh] = [input("", { type: "password", autocomplete: "current-password", required: "" }), secret(false)];
  Object.assign(fresh, { required: true, minLength: MIN_PASSWORD });
  async function save() {
    await postPassword({ old: old.value, new: fresh.value });
    saved(await fetchSetup(), "Saved. Every other browser is logged out.");
  }
  return form([fields(labelled("Present password", old), labelled("New password", fresh))], { "Change password": save });
}

function backupForm() {
  const file = html("input", { type: "file", accept: ".zip", required: "" });
  async function restore() {
    if (!(await confirmed(`Replace the config and the totals of ${daemon.state.stats.device} with this backup's?`, "Restore"))) return;
    await write(sendBackup(file.files[0]).then(fetchState));
    saved(await fetchSetup(), "Restored.");
  }
  const parts = [
    html("a", { class: "button", href: "api/setup/backup", download: "" }, "Download a backup"),
    hint("It holds no password. On a new board, give those again after restoring it."),
    fields(labelled("Backup file", file)),
  ];
  return form(parts, { "Restore backup": restore });
}

// The set-up, in three steps. The second draws its zone on the live picture, with the editor that Live has.

import { address, goTo } from "./address.js";
import { fetchLabels, fetchSetup, postSetup } from "./api.js";
import { cameraForm } from "./camera-form.js";
import { daemon } from "./daemon.js";
import { brokerFields, keepingFields, phoneFields } from "./destinations.js";
import { byId, html, setText } from "./dom.js";
import { chooseTool, editor } from "./editor.js";
import { form, hint, picker } from "./forms.js";
import { saveShape } from "./saving.js";
import { isUnsaved } from "./shapes.js";
import { canFinish, finishSketch } from "./sketching.js";

const STEPS = { 1: ["A camera", askCamera], 2: ["What to look for", askLabels], 3: ["Where to tell", askDestinations] };

let drawn = "";

/** Whether the step that is shown has the live picture in it. */
export const setupShowsPicture = () => address().view === "setup" && address().step === "2";

export async function followSetup({ cameras }) {
  const { view, step = "1", camera } = address();
  const isReady = step === "1" || cameras.some(({ name }) => name === camera);
  const wanted = view === "setup" ? JSON.stringify([step, camera, isReady]) : "";
  if (wanted === drawn) return;
  drawn = wanted;
  byId("step").replaceChildren(); // with any password that was typed
  if (!wanted) return;
  const [title, ask] = STEPS[step] ?? STEPS[1];
  setText(byId("step-title"), `Step ${step} of 3: ${title}`);
  if (!isReady) return;
  const content = await fetchSetup().then((setup) => ask(setup, camera)).catch((error) => error);
  if (drawn !== wanted) return;
  if (content instanceof Error) drawn = "";
  byId("step").replaceChildren(content instanceof Error ? hint(content.message) : content);
}

const next = (step, camera) => goTo({ view: "setup", step, camera });

function askCamera(setup) {
  return cameraForm(setup, "", (name) => next(2, name));
}

async function askLabels(_, camera) {
  const { all, tracked } = await fetchLabels(camera);
  if (!all.length) throw new Error("Waiting for the model…");
  const labels = picker("Look for", all, tracked);
  if (!editor.shapes.some(({ kind }) => kind === "zone") && editor.tool !== "zone") chooseTool("zone");
  async function save() {
    if (!labels.chosen().length) throw new Error("Choose at least one thing to look for.");
    if (labels.chosen().join() !== tracked.join()) await postSetup("", { cameras: { [camera]: { labels: labels.chosen() } } });
    if (editor.sketch && canFinish(editor.sketch)) finishSketch();
    for (const shape of editor.shapes.filter(isUnsaved)) await saveShape(shape);
    chooseTool(null);
    next(3, camera);
  }
  return form([hint("Draw a zone on the picture to hear only of what enters it, or go on without one."), labels], { Next: save });
}

function askDestinations(setup, camera) {
  const { zones } = setup.cameras.find(({ name }) => name === camera);
  const isFirst = setup.cameras.length === 1 && !setup.alerts.length;
  const isUnset = setup.mqtt.host === "localhost" && !daemon.state.stats.mqtt.connected;
  const alert = setup.alerts.find((each) => each.camera === camera);
  const [phone, broker] = [phoneFields(alert), brokerFields(isUnset ? { ...setup.mqtt, enabled: false } : setup.mqtt)];
  const keeping = keepingFields(setup.pictures ?? (isFirst && { clips: false }));
  async function finish() {
    let name = alert?.name ?? camera;
    while (!alert && setup.alerts.some((each) => each.name === name)) name += "2";
    const alerts = { [name]: { ...(!alert && { camera, zone: zones[0] }), ...phone.keys() } };
    await postSetup("", { alerts, ...broker.patch(), ...keeping.patch() });
    goTo({ camera });
  }
  const parts = [html("h3", {}, "A phone"), ...phone.parts, html("h3", {}, "A broker"), ...broker.parts, ...keeping.parts];
  return form(parts, { "Test phone": phone.test, "Test broker": broker.test, Finish: finish });
}

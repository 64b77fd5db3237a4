// The form that adds, changes or removes an alert.

import { fetchLabels, postSetup } from "./api.js";
import { daemon } from "./daemon.js";
import { phoneFields } from "./destinations.js";
import { confirmed } from "./dialogs.js";
import { html } from "./dom.js";
import { numberIn } from "./format.js";
import { fields, form, input, labelled, picker, select } from "./forms.js";

/** By an alert's key: the camera's table of such places, and what happens there. */
const PLACES = { zone: ["zones", "Enters"], line: ["lines", "Crosses"], state: ["states", "Changes:"], refine: ["refine", "Is examined by"] };

/** `alert` is null for a new one. */
export function alertForm(setup, alert, onSaved) {
  const name = input("", { required: "", maxlength: 64 });
  const camera = select(setup.cameras.map(({ name }) => name), alert?.camera);
  const [from, until] = ["22:00 or sunset", "06:00 or sunrise"].map((placeholder, index) => input(alert?.between?.[index], { placeholder }));
  const cooldown = input(alert?.cooldown || "", { inputmode: "decimal", placeholder: "0" });
  const [modes, phone] = [picker("Only in these modes", daemon.state.modes, alert?.modes ?? []), phoneFields(alert)];
  const [placing, labelling] = [html("div", {}), html("div", {})];
  const kind = Object.keys(PLACES).find((key) => alert?.[key]);
  const placed = kind ? `${kind}/${alert[kind]}` : "";
  let [place, labels] = [null, null];

  async function followCamera() {
    const own = setup.cameras.find((each) => each.name === camera.value);
    const places = Object.entries(PLACES).flatMap(([key, [table, deed]]) => own[table].map((each) => [`${key}/${each}`, `${deed} ${each}`]));
    place = select([["", "Arrives anywhere"], ...places], placed);
    placing.replaceChildren(labelled("When it", place));
    const [{ tracked }, chosen] = [await fetchLabels(own.name), alert?.labels ?? []];
    labels = picker("Only these", [...new Set([...tracked, ...chosen])], chosen);
    labelling.replaceChildren(labels);
  }

  async function save() {
    const title = alert?.name ?? name.value.trim();
    if (!alert && setup.alerts.some((each) => each.name === title)) throw new Error("Another alert has that name.");
    const [key, value] = place.value.split("/");
    const cleared = Object.fromEntries([...Object.keys(PLACES), "on", "direction"].map((each) => [each, null]));
    const orAll = (names) => (names.length ? names : null);
    const keys = {
      camera: camera.value,
      ...(place.value !== placed && { ...cleared, ...(key && { [key]: value }) }),
      ...(labels && { labels: orAll(labels.chosen()) }),
      modes: orAll(modes.chosen()),
      between: orAll([from.value.trim(), until.value.trim()].filter(Boolean)),
      cooldown: numberIn(cooldown.value) ?? null,
      ...phone.keys(),
    };
    onSaved(await postSetup("", { alerts: { [title]: keys } }));
  }

  async function remove() {
    if (await confirmed(`Remove the alert ${alert.name}?`, "Remove")) onSaved(await postSetup("", { alerts: { [alert.name]: null } }));
  }

  const parts = [
    fields(!alert && labelled("Name", name), labelled("Camera", camera), placing),
    labelling,
    daemon.state.modes.length > 0 && modes,
    fields(labelled("Only from", from), labelled("Until", until), labelled("Quiet after, in seconds", cooldown)),
    ...phone.parts,
  ];
  const element = form(parts, { "Remove alert": alert && remove, "Test phone": phone.test, "Save alert": save });
  camera.addEventListener("change", () => element.run(followCamera));
  element.run(followCamera);
  return element;
}

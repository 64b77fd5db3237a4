// The latest changes to the config, wherever they were made, each with its Undo.

import { fetchVersions, postCommand } from "./api.js";
import { canSave, write } from "./daemon.js";
import { byId, html, setText } from "./dom.js";

const PLACES = { file: "in the file", page: "on this page", mqtt: "over MQTT" };

let drawn = "";

export async function followVersions({ config_serial: serial }) {
  const wanted = JSON.stringify([serial, canSave()]);
  if (wanted === drawn) return;
  drawn = wanted;
  const versions = await fetchVersions().catch(() => null); // the masthead tells of a lost daemon
  if (drawn !== wanted) return;
  if (!versions) drawn = "";
  else {
    byId("versions").hidden = !versions.length;
    byId("edits").replaceChildren(...versions.map(row));
  }
}

function row({ version, origin, time, keys, more }) {
  const what = keys.map(([key, verb]) => `${key.replace(/^cameras\./, "")} ${verb}`).join(", ");
  const subject = more ? `${what} and ${more} more` : what;
  const when = new Date(1000 * time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const undo = () => write(postCommand({ undo: version })).then(() => advise(""), ({ message }) => advise(message));
  return html(
    "li",
    {},
    html("p", {}, html("b", {}, subject), html("small", {}, `${when}, ${PLACES[origin]}`)),
    canSave() && html("button", { onclick: undo, "aria-label": `Undo: ${subject}` }, "Undo"),
  );
}

const advise = (text) => setText(byId("edits-advice"), text);

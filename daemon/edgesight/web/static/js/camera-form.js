// The form that finds a camera, shows a test picture from it, and saves it.

import { postSetup } from "./api.js";
import { html, paint, setText } from "./dom.js";
import { fields, form, hint, input, labelled, secret, select } from "./forms.js";

/** `was` is the name of the camera whose source is replaced, if any. `onSaved` is given the camera's name. */
export function cameraForm(setup, was, onSaved) {
  const ways = [...(setup.has_onvif ? [["onvif", "Any camera with ONVIF"]] : []), ...setup.brands, ["url", "A URL, or plugged in"]];
  const [way, place, username, password] = [select(ways), input("", { inputmode: "url" }), input(""), secret(false)];
  const name = input(was || freeName(setup), { maxlength: 64, required: "" });
  const [found, picture, note] = [html("div", { class: "found" }), html("canvas", { role: "img", "aria-label": "Test picture" }), hint("")];
  const result = html("div", { class: "trial", hidden: "" }, picture, note, fields(labelled("Name", name)));
  let token = "";

  async function search(where) {
    const cameras = await postSetup("search", { where });
    found.replaceChildren(...cameras.map(offered));
    if (where === "network" && !cameras.length) throw new Error("No camera answered. Switch ONVIF on in it, or give its brand and address.");
  }

  function offered({ name: title, address, source, problem, camera }) {
    function onclick() {
      [way.value, place.value] = address ? ["onvif", address] : ["url", source];
      forget();
      if (address) username.focus();
      else if (camera && !was) onSaved(camera); // it is open already, and a device opens only once
      else element.run(test);
    }
    return html("button", { type: "button", onclick }, html("b", {}, title), html("small", {}, problem ?? (camera ? `in use as ${camera}` : (address ?? "plugged in"))));
  }

  async function test() {
    const how = setup.brands.includes(way.value) ? { way: "brand", brand: way.value } : { way: way.value };
    const typed = { address: place.value.trim(), username: username.value.trim(), password: password.value };
    const trial = await postSetup("trial", { ...how, ...typed, camera: was });
    paint(picture, await createImageBitmap(new Blob([Uint8Array.from(atob(trial.picture), (each) => each.charCodeAt(0))])));
    setText(note, `${trial.size.join(" × ")} pixels. ${trial.note}`);
    setToken(trial.token);
    result.scrollIntoView({ block: "center" });
  }

  async function save() {
    await postSetup("camera", { name: name.value, was, token });
    onSaved(name.value.trim());
  }

  function setToken(fresh) {
    [token, result.hidden] = [fresh, !fresh];
    place.placeholder = way.value === "url" ? "rtsp://…" : "192.168.1.20";
    setText(element.querySelector(".primary"), token ? "Save camera" : "Test camera");
  }

  const forget = () => setToken("");
  const login = fields(labelled("User name", username), labelled("Password", password));
  const source = html("div", { class: "stack" }, fields(labelled("Kind", way)), fields(labelled("Address", place)), login);
  const searching = setup.has_onvif && html("button", { type: "button", onclick: () => element.run(() => search("network")) }, "Search the network");
  const element = form([searching, found, source, result], { "Test camera": () => (token ? save() : test()) });
  source.addEventListener("input", forget);
  forget();
  search("local").catch(() => {}); // the form works without the list
  return element;
}

function freeName({ cameras }) {
  let number = cameras.length + 1;
  while (cameras.some(({ name }) => name === `camera${number}`)) number += 1;
  return `camera${number}`;
}

// The fields for where results go: the broker, a phone, and the disk. Each gives its part of a merge patch.

import { postSetup } from "./api.js";
import { html } from "./dom.js";
import { numberIn } from "./format.js";
import { fields, hint, input, labelled, secret, select } from "./forms.js";

const KEEPING = [["", "Nothing"], ["pictures", "A picture"], ["clips", "A picture and a clip"]];

/** With no host, MQTT is off. */
export function brokerFields(mqtt) {
  const host = input(mqtt.enabled ? mqtt.host : "", { placeholder: "none", inputmode: "url" });
  const port = input(mqtt.port, { inputmode: "numeric", placeholder: "1883" });
  const [username, password] = [input(mqtt.username), secret(mqtt.has_password)];
  function keys() {
    if (!host.value.trim()) return { enabled: false };
    const login = username.value.trim() ? password.value && { password: password.value } : { password: null };
    return { enabled: null, host: host.value.trim(), port: numberIn(port.value) ?? null, username: username.value.trim() || null, ...login };
  }
  async function test() {
    if (!host.value.trim()) throw new Error("Give the broker's host first.");
    await postSetup("broker", keys());
    return "The broker lets this board in.";
  }
  const parts = [
    fields(labelled("Broker", host), labelled("Port", port), labelled("Broker's user name", username), labelled("Broker's password", password)),
    hint("For Home Assistant, give its address and an MQTT login. It then finds this board by itself."),
  ];
  return { parts, test, patch: () => ({ mqtt: keys() }) };
}

/** `alert` is the one that is being changed, if any. Its URLs stay unless another is given. */
export function phoneFields(alert) {
  const stored = alert?.notify.map((scheme) => `${scheme}://…`).join(", ");
  const url = input("", { inputmode: "url", placeholder: stored ? `${stored}, unchanged` : "ntfys://ntfy.sh/your-secret-topic" });
  const silent = html("input", { type: "checkbox" });
  async function test() {
    await postSetup("phone", { url: url.value.trim(), alert: alert?.name ?? "" });
    return "A test was sent.";
  }
  const parts = [
    fields(labelled("Notification URL", url)),
    hint("Any Apprise URL: ntfy, Telegram, Pushover, Signal, mail and more."),
    stored && html("div", { class: "chips" }, html("label", {}, silent, "Stop notifying")),
  ];
  return { parts, test, keys: () => (silent.checked ? { notify: null } : url.value.trim() ? { notify: [url.value.trim()] } : {}) };
}

export function keepingFields(pictures) {
  const kept = select(KEEPING, pictures ? (pictures.clips ? "clips" : "pictures") : "");
  const patch = () => ({ pictures: kept.value ? { clips: kept.value === "clips" } : null });
  return { parts: [fields(labelled("Keep of each visit", kept))], patch };
}

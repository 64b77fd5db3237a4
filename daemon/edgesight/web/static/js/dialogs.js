// The dialogs: a question before something is deleted, and a picture or a clip at full size.

import { whyNotServed } from "./api.js";
import { byId, html, setText } from "./dom.js";

const full = byId("full");

full.addEventListener("click", ({ target }) => target.closest("video, #full-actions") || full.close());
full.addEventListener("close", () => byId("full-clip").pause());
for (const id of ["full-picture", "full-clip"]) {
  byId(id).addEventListener("error", async ({ target: { src } }) => {
    const cause = await whyNotServed(src);
    if (byId(id).src === src) setText(byId("full-caption"), cause);
  });
}
for (const button of document.querySelectorAll("dialog button[value]")) {
  button.addEventListener("click", () => button.closest("dialog").close(button.value));
}

/** Whether the user agrees. */
export function confirmed(question, verb) {
  const dialog = byId("question");
  setText(byId("question-text"), question);
  setText(byId("agree"), verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

/** `actions` are pairs of a button's text and an async function. The dialog closes once that succeeds. */
export function showFull({ picture, clip, caption, actions = [] }) {
  [byId("full-picture").hidden, byId("full-clip").hidden] = [Boolean(clip), !clip];
  byId("full-picture").removeAttribute("src"); // or the last one would show until this has come
  byId(clip ? "full-clip" : "full-picture").src = clip || picture;
  setText(byId("full-caption"), caption);
  const run = (action) => action().then(() => full.close(), ({ message }) => setText(byId("full-caption"), message));
  byId("full-actions").replaceChildren(...actions.map(([text, action]) => html("button", { onclick: () => run(action) }, text)));
  full.showModal();
}

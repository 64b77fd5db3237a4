// The controls under the picture: tools, their guide, the list of shapes, and the selected shape's TOML.

import { byId, html, redraw, setText } from "./dom.js";
import { amend, chooseTool, discard, editor, select } from "./editor.js";
import { faultOf, isUnsaved, title } from "./shapes.js";
import { canFinish, finishSketch } from "./sketching.js";
import { tomlFor } from "./toml.js";

const CORNERS = "Drag a rectangle, or click each corner and then the first again.";
const GUIDES = {
  zone: `${CORNERS} An object is in a zone when the middle of its lower edge is.`,
  line: "Drag from the line's start to its end, or click both.",
  mask: `${CORNERS} Motion under a mask is ignored.`,
  outline: "Click an object to outline it.",
};

const tools = [...byId("tools").children];
let guided = null;

for (const button of tools) {
  button.addEventListener("click", () => {
    chooseTool(editor.tool === button.dataset.tool ? null : button.dataset.tool);
    if (editor.tool) byId("markings").focus({ preventScroll: true });
  });
}
byId("finish").addEventListener("click", finishSketch);
byId("cancel").addEventListener("click", () => chooseTool(null));
byId("discard").addEventListener("click", discard);
byId("name").addEventListener("input", ({ target }) => amend({ name: target.value.trim() }));
byId("copy").addEventListener("click", () => {
  getSelection().selectAllChildren(byId("toml"));
  // navigator.clipboard exists only under HTTPS and on localhost.
  setText(byId("copy"), document.execCommand("copy") ? "Copied" : "Press Ctrl-C");
});

export function offerOutlines(isOffered) {
  tools.find(({ dataset }) => dataset.tool === "outline").hidden = !isOffered;
  if (!isOffered && editor.tool === "outline") chooseTool(null);
}

export function drawDrawers({ camera, shapes, selected, tool, sketch }) {
  for (const button of tools) {
    button.setAttribute("aria-pressed", button.dataset.tool === tool);
    button.disabled = camera === null;
  }
  drawGuide(tool, sketch);
  redraw(byId("shapes"), shapes.map((shape, index) => chip(shape, index, shape === selected)));
  byId("shape").hidden = !selected;
  if (selected) drawSelected(camera, selected, shapes);
}

function drawGuide(tool, sketch) {
  byId("guide").hidden = !tool;
  byId("finish").hidden = !(sketch && canFinish(sketch));
  if (tool !== guided) setText(byId("guide-text"), GUIDES[tool] ?? "");
  guided = tool;
}

function chip(shape, index, isSelected) {
  const attributes = { class: shape.kind, "data-key": index, "aria-pressed": isSelected };
  return html(
    "button",
    { ...attributes, onclick: () => select(isSelected ? null : shape) },
    title(shape),
    isUnsaved(shape) && html("small", {}, "draft"),
  );
}

function drawSelected(camera, shape, shapes) {
  const { text, advice } = tomlFor(camera, shape, shapes);
  const copied = shape.kind === "mask" ? shapes.filter(({ kind }) => kind === "mask") : [shape];
  const fault = copied.map((each) => faultOf(each, shapes)).find(Boolean);
  byId("naming").hidden = shape.kind === "mask";
  byId("name").disabled = Boolean(shape.saved);
  if (byId("name").value.trim() !== shape.name) byId("name").value = shape.name ?? "";
  byId("discard").disabled = !isUnsaved(shape);
  byId("copy").disabled = Boolean(fault);
  byId("advice").className = fault ? "bad" : "";
  setText(byId("discard"), shape.saved ? "Undo changes" : "Discard");
  setText(byId("copy"), "Copy TOML");
  setText(byId("toml"), text);
  setText(byId("advice"), fault ?? advice);
}

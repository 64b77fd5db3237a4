// The controls under the picture: tools, their guide, undo, and the list of shapes.

import { byId, html, redraw, setText } from "./dom.js";
import { chooseTool, editor, redo, select, undo } from "./editor.js";
import { isUnsaved, title } from "./shapes.js";
import { canFinish, finishSketch } from "./sketching.js";

const CORNERS = "Drag a rectangle, or tap each corner and then the first again.";
const ANCHORS = { foot: "the middle of its lower edge", centre: "its centre" };
const GUIDES = {
  zone: (anchor) => `${CORNERS} An object is in a zone when ${anchor} is.`,
  line: () => "Drag from one end of the line to the other, or tap both.",
  mask: () => `${CORNERS} Motion under a mask is ignored.`,
  ignore: (anchor) => `${CORNERS} An object starts no track while ${anchor} is here.`,
  privacy: () => `${CORNERS} It is blanked before any model, picture or page sees it.`,
  state: () => "Drag a box around a door, a gate or a parking space, or tap two opposite corners.",
  outline: () => "Tap an object to outline it.",
};

const tools = [...byId("tools").children];
let guided = null;

for (const button of tools) {
  button.addEventListener("click", () => {
    chooseTool(editor.tool === button.dataset.tool ? null : button.dataset.tool);
    if (editor.tool) byId("markings").focus({ preventScroll: true });
  });
}
byId("finish").addEventListener("click", () => finishSketch());
byId("cancel").addEventListener("click", () => chooseTool(null));
byId("undo").addEventListener("click", undo);
byId("redo").addEventListener("click", redo);

let takesWords = false;

export function offerTools({ outliner, can_edit: canEdit, takes_words: hasWordModel }) {
  takesWords = hasWordModel;
  for (const [tool, isOffered] of Object.entries({ outline: outliner, state: canEdit })) {
    tools.find(({ dataset }) => dataset.tool === tool).hidden = !isOffered;
    if (!isOffered && editor.tool === tool) chooseTool(null);
  }
}

export function drawDrawers({ config, shapes, selected, tool, sketch, undos, redos }) {
  for (const button of tools) {
    button.setAttribute("aria-pressed", button.dataset.tool === tool);
    button.disabled = config.name === null;
  }
  drawGuide(tool, sketch, ANCHORS[config.anchor]);
  redraw(byId("shapes"), shapes.map((shape) => chip(shape, shape === selected)));
  byId("undo").disabled = !undos.length;
  byId("redo").disabled = !redos.length;
  byId("history").hidden = !(undos.length || redos.length) || tool === "outline";
}

function drawGuide(tool, sketch, anchor) {
  byId("guide").hidden = !tool;
  byId("finish").hidden = !(sketch && canFinish(sketch));
  byId("prompting").hidden = tool !== "outline";
  byId("wording").hidden = !(tool === "outline" && takesWords);
  setText(byId("cancel"), tool === "outline" ? "Back to live" : "Cancel");
  if (tool !== guided) setText(byId("guide-text"), GUIDES[tool]?.(anchor) ?? "");
  guided = tool;
}

function chip(shape, isSelected) {
  const attributes = { class: shape.kind, "data-key": shape.id, "aria-pressed": isSelected };
  return html(
    "button",
    { ...attributes, onclick: () => select(isSelected ? null : shape) },
    title(shape),
    isUnsaved(shape) && html("small", {}, shape.saved ? "unsaved change" : "draft"),
  );
}

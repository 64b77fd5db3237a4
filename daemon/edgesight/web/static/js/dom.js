// Elements are built node by node, never from markup, so names and labels stay text.

export const byId = (id) => document.getElementById(id);

export function html(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export const classes = (...names) => names.filter(Boolean).join(" ");

/** Leaves unchanged text alone, so that a screen reader doesn't repeat it and a selection stays. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setValue(input, value) {
  if (input.value !== value) input.value = value;
}

/** Like replaceChildren, for nodes with no listeners. It keeps those that it can, and so any selected text. */
export function update(parent, children) {
  children.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old.nodeType === Node.TEXT_NODE) setText(old, fresh.data);
    else {
      [old.className, old.style.cssText] = [fresh.className, fresh.style.cssText];
      update(old, [...fresh.childNodes]);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

/** Like replaceChildren, but the focus moves to the new element that has the same `data-key`. */
export function redraw(parent, children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...children);
  if (key) parent.querySelector(`[data-key="${key}"]`)?.focus({ preventScroll: true });
}

/** A select's options after its first. `chosen` is among them even if `names` lacks it. */
export function offer(select, names, chosen = "") {
  const [first, ...offered] = select.options;
  const wanted = chosen && !names.includes(chosen) ? [...names, chosen] : names;
  if (JSON.stringify(wanted) !== JSON.stringify(offered.map(({ value }) => value))) {
    select.replaceChildren(first, ...wanted.map((name) => html("option", { value: name }, name)));
  }
  setValue(select, chosen);
}

/** Like replaceChildren, but elements that stay are not moved, so that the focus and the scroll hold. */
export function arrange(parent, children) {
  for (const old of [...parent.children]) if (!children.includes(old)) old.remove();
  children.forEach((child, index) => parent.children[index] === child || parent.insertBefore(child, parent.children[index] ?? null));
}

/** What `use` makes of the tab's storage, or undefined where the browser's settings forbid that. */
export function inStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return undefined;
  }
}

export function paint(canvas, bitmap) {
  [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
}

export function wipe(canvas) {
  canvas.getContext("2d").reset();
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

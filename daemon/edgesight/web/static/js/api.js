// The daemon's routes. Each call throws an Error whose message is fit to show, with the `status` if there is one.

const NEWLINE = 10;
const TIMEOUT_MS = 15_000;
const OUTLINE_TIMEOUT_MS = 300_000;
const VIEWER = viewerName();

export const NO_ANSWER = "The daemon doesn't answer. Trying again.";

export const snapshotUrl = (serial) => `api/snapshot/${serial}`;

export const pictureUrl = (name) => `pictures/${name}`;

export const whyNotServed = (url) =>
  ask(url.slice(url.lastIndexOf("pictures/")), {}, () => "This browser can't show it.").catch(({ message }) => message);

export const fetchState = () => ask("api/state", {}, asJson);

export const fetchEvents = (filter) => ask("api/events", filter, asJson);

/** The next view after the one numbered `seen`, or null if none comes soon. */
export const fetchView = (camera, seen) => ask("api/live", { camera, viewer: VIEWER, ...(seen && { seen }) }, unpack);

export const fetchPreview = (camera) =>
  ask("api/preview", { camera }, async (response) => createImageBitmap(await response.blob()));

export const fetchOutline = (seen, prompt) =>
  ask("api/outline", { viewer: VIEWER, seen }, asJson, prompt, OUTLINE_TIMEOUT_MS);

/** Gives the daemon's state once the changes apply. */
export const postEdits = (changes) => ask("api/edits", {}, asJson, changes);

export const postCommand = (command) => ask("api/commands", {}, asJson, command);

export const fetchVersions = () => ask("api/edits", {}, asJson);

export const exampleUrl = (example) => `api/examples?${new URLSearchParams(example)}`;

/** The view numbered `seen` becomes an example. Like `deleteExample`, it gives the daemon's state. */
export const postExample = (seen, lesson) => ask("api/examples", { viewer: VIEWER, seen }, asJson, lesson);

export const deleteExample = ({ camera, name, file }) => ask("api/examples", {}, asJson, { camera, name, remove: file });

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Calls `step` again and again, but not while the page is hidden: then the daemon has nothing to encode. */
export async function keepCalling(step, pauseMs, isWanted = () => true) {
  while (isWanted()) {
    if (!document.hidden) await step();
    await sleep(pauseMs);
  }
}

/** It lasts as long as the tab, so that a reload of the page doesn't count as another viewer. */
function viewerName() {
  const fresh = Math.random().toString(36).slice(2);
  try {
    return (sessionStorage.viewer ??= fresh);
  } catch {
    return fresh; // the browser's settings forbid storage
  }
}

async function ask(path, query, read, body, timeout = TIMEOUT_MS) {
  // Not the document's own base, since fetch refuses one that holds a login.
  const url = new URL(`${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let refusal = new Error(body ? "The daemon doesn't answer." : NO_ANSWER);
  try {
    const response = await fetch(url, { ...post, signal: AbortSignal.timeout(timeout) });
    const { ok, status, headers } = response;
    if (ok) return status === 204 ? null : await read(response);
    if (status === 413) refusal = new Error("That is too much to send at once.");
    else if (status === 401 || headers.has("X-Edgesight")) {
      refusal = Object.assign(new Error((await response.text()).trim()), { status });
    }
  } catch {
    // No answer, or one that isn't the daemon's.
  }
  throw refusal;
}

const asJson = (response) => response.json();

async function unpack(response) {
  const bytes = new Uint8Array(await response.arrayBuffer());
  const split = bytes.indexOf(NEWLINE);
  const scene = JSON.parse(new TextDecoder().decode(bytes.subarray(0, split)));
  return { ...scene, bitmap: await createImageBitmap(new Blob([bytes.subarray(split + 1)])) };
}

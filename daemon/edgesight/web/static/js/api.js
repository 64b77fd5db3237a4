// The daemon's routes. Each call throws an Error whose message is fit to show, with the `status` if there is one.

import { inStorage } from "./dom.js";

const NEWLINE = 10;
const TIMEOUT_MS = 15_000;
const SLOW_TIMEOUT_MS = 300_000; // for what loads a model or tries a camera
const PIECE_BYTES = 60_000;
const VIEWER = viewerName();

export const NO_ANSWER = "The daemon doesn't answer. Trying again.";

export const snapshotUrl = (serial) => `api/snapshot/${serial}`;

export const pictureUrl = (name) => `pictures/${name}`;

export const whyNotServed = (url) =>
  ask(url, {}, () => "This browser can't show it.").catch(({ message }) => message);

export const fetchState = () => ask("api/state", {}, asJson);

export const fetchEvents = (filter) => ask("api/events", filter, asJson);

/** The next view after the one numbered `seen`, or null if none comes soon. */
export const fetchView = (camera, seen) => ask("api/live", { camera, viewer: VIEWER, ...(seen && { seen }) }, unpack);

export const fetchPreview = (camera) =>
  ask("api/preview", { camera }, async (response) => createImageBitmap(await response.blob()));

export const fetchOutline = (seen, prompt) =>
  ask("api/outline", { viewer: VIEWER, seen }, asJson, prompt, SLOW_TIMEOUT_MS);

/** Gives the daemon's state once the changes apply. */
export const postEdits = (changes) => ask("api/edits", {}, asJson, changes);

export const postCommand = (command) => ask("api/commands", {}, asJson, command);

export const fetchVersions = () => ask("api/edits", {}, asJson);

export const fetchVisits = (filter) => ask("api/visits", filter, asJson);

export const fetchLabels = (camera) => ask("api/labels", { camera }, asJson);

export const fetchSetup = () => ask("api/setup", {}, asJson);

/** With no `task`, the body is a merge patch on the config. */
export const postSetup = (task, body) => ask(task ? `api/setup/${task}` : "api/setup", {}, asJson, body, SLOW_TIMEOUT_MS);

export const postPassword = (passwords) => ask("api/password", {}, asJson, passwords);

export const postLogout = () => ask("api/logout", {}, asJson, {});

/** In pieces, since the daemon takes no large request. */
export async function sendBackup(file) {
  let at = 0;
  do {
    const piece = file.slice(at, at + PIECE_BYTES, "application/zip");
    await ask("api/setup/backup", { at, size: file.size }, asJson, piece, SLOW_TIMEOUT_MS);
  } while ((at += PIECE_BYTES) < file.size);
}

export const exampleUrl = (example) => `api/examples?${new URLSearchParams(example)}`;

/** The view numbered `seen` becomes an example. Like `deleteExample`, it gives the daemon's state. */
export const postExample = (seen, lesson) => ask("api/examples", { viewer: VIEWER, seen }, asJson, lesson);

/** An example's `file`, or an event's `picture`, gets a `label`. */
export const labelExample = (lesson) => ask("api/examples", {}, asJson, lesson);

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
  return inStorage((storage) => (storage.viewer ??= fresh)) ?? fresh;
}

async function ask(path, query, read, body, timeout = TIMEOUT_MS) {
  // fetch refuses an address that holds a login.
  const url = Object.assign(new URL(path, location.origin + location.pathname), { username: "", password: "" });
  for (const [key, value] of Object.entries(query)) url.searchParams.set(key, value);
  const post = body && { method: "POST", body: body instanceof Blob ? body : new Blob([JSON.stringify(body)], { type: "application/json" }) };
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

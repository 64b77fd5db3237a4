// The daemon's routes. Each call throws an Error whose message is fit to show.

const VIEWER = Math.random().toString(36).slice(2);
const NEWLINE = 10;
const TIMEOUT_MS = 15_000;
const OUTLINE_TIMEOUT_MS = 300_000;

const NO_ANSWER = "The daemon doesn't answer. Trying again.";

export const snapshotUrl = (serial) => `api/snapshot/${serial}`;

export async function fetchState() {
  return (await ask("api/state")).json();
}

/** The next view after the one numbered `seen`, or null if none comes soon. */
export async function fetchView(camera, seen) {
  const response = await ask("api/live", { camera, viewer: VIEWER, ...(seen && { seen }) });
  return response && unpack(response);
}

export async function fetchPreview(camera) {
  const response = await ask("api/preview", { camera });
  return response && createImageBitmap(await response.blob());
}

export async function fetchOutline(camera, seen, [x, y]) {
  return unpack(await ask("api/outline", { camera, seen, x, y }, "POST", OUTLINE_TIMEOUT_MS));
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Calls `step` again and again, but not while the page is hidden: then the daemon has nothing to encode. */
export async function keepCalling(step, pauseMs, isWanted = () => true) {
  while (isWanted()) {
    if (!document.hidden) await step();
    await sleep(pauseMs);
  }
}

async function ask(path, query = {}, method = "GET", timeout = TIMEOUT_MS) {
  // Not the document's own base, since fetch refuses one that holds a login.
  const url = new URL(`${path}?${new URLSearchParams(query)}`, location.origin + location.pathname);
  const response = await fetch(url, { method, signal: AbortSignal.timeout(timeout) }).catch(() => null);
  if (!response) throw new Error(NO_ANSWER);
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response;
}

async function unpack(response) {
  const bytes = new Uint8Array(await response.arrayBuffer());
  const split = bytes.indexOf(NEWLINE);
  const scene = JSON.parse(new TextDecoder().decode(bytes.subarray(0, split)));
  return { ...scene, bitmap: await createImageBitmap(new Blob([bytes.subarray(split + 1)])) };
}

// The daemon's latest state, and whether it can still be believed.

import { NO_ANSWER, fetchState, keepCalling } from "./api.js";

const STATE_MS = 1000;
const ANSWER_MS = 1500; // with STATE_MS, the longest that a frozen daemon goes unnoticed

const listeners = [];
let writes = 0;

/** `lost` is null, or { word, message } while the state is out of date. */
export const daemon = { state: null, lost: null, needsLogin: false };

export const canSave = () => daemon.state.can_edit && !daemon.state.unwritable;

export const whyNotSaved = () =>
  daemon.state.can_edit
    ? `${daemon.state.unwritable}, so copy this into it yourself.`
    : "With edit = true under [web], this page could save it.";

export function onDaemon(listener) {
  listeners.push(listener);
}

/** It stops when the login has ended. */
export const followDaemon = () => keepCalling(refresh, STATE_MS, () => !daemon.needsLogin);

/** `request` changes something, and gives the state that follows. `before` runs just ahead of its listeners. */
export async function write(request, before) {
  const state = await request;
  writes += 1;
  before?.();
  tell({ state, lost: null });
}

async function refresh() {
  const writesBefore = writes;
  const late = setTimeout(() => tell({ lost: daemon.lost ?? { word: "No answer", message: NO_ANSWER } }), ANSWER_MS);
  const news = await fetchState().then((state) => ({ state, lost: null }), failure);
  clearTimeout(late);
  if (writes === writesBefore) tell(news); // or it may be older than the state that a write gave
}

function failure({ status, message }) {
  if (status === 401) return { needsLogin: true, lost: { word: "Logged out", message: "The password is needed again." } };
  return { lost: { word: status ? "Refused" : "No answer", message } };
}

function tell(news) {
  Object.assign(daemon, news);
  for (const listener of listeners) listener(daemon);
}

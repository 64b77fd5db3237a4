// Figures and states as words.

export const percent = (fraction) => `${Math.round(100 * fraction)}%`;

export const milliseconds = (ms) => (ms >= 1000 ? `${(ms / 1000).toFixed(1)} s` : `${ms.toFixed(1)} ms`);

export const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

export function duration(seconds) {
  const units = [["d", 86_400], ["h", 3600], ["min", 60]];
  const [unit, length] = units.find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${Math.floor(seconds / length)} ${unit}`;
}

export function clock(unixSeconds) {
  const time = new Date(1000 * unixSeconds);
  const isToday = time.toDateString() === new Date().toDateString();
  return isToday ? time.toLocaleTimeString() : time.toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

const TONES = { off: "", starting: "", ok: "good", degraded: "warn", failed: "bad" };
const CAMERA_WORDS = { off: "Off", starting: "Starting", ok: "Live", degraded: "Live", failed: "Offline" };

/** One part of the daemon's health: its state, its cause, and the class that colours it. */
export function partOf({ health }, kind, name) {
  const part = health.parts.find((each) => each.kind === kind && each.name === name) ?? { state: "starting" };
  return { ...part, tone: TONES[part.state] };
}

/** A camera's state, and that in a word. */
export function cameraStatus(stats, name) {
  const part = partOf(stats, "camera", name);
  return { ...part, word: stats.cameras[name]?.ended && !part.cause ? "Ended" : CAMERA_WORDS[part.state] };
}

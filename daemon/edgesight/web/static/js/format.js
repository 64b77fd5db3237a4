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

/** The items of a text such as "person, car", or undefined if it has none. */
export function listIn(text) {
  const items = text.split(",").map((item) => item.trim()).filter(Boolean);
  return items.length ? items : undefined;
}

/** The number in a text, with a point or a comma. Any other text stays as it is, and none is undefined. */
export function numberIn(text) {
  if (!text.trim()) return undefined;
  const number = Number(text.replace(",", "."));
  return Number.isFinite(number) ? Number(number.toFixed(5)) : text;
}

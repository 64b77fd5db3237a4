// What the page shows lives in its address, so that it can be bookmarked and Back works.

const VIEWS = ["live", "visits", "settings", "setup"];

/** { view, camera, … }. Live is the view where none is named. */
export function address() {
  const parts = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { ...parts, view: VIEWS.includes(parts.view) ? parts.view : "live" };
}

export const linkTo = (parts) => `#${new URLSearchParams(withValues(parts))}`;

export function goTo(parts) {
  location.hash = linkTo(parts);
}

export const withValues = (parts) => Object.fromEntries(Object.entries(parts).filter(([, value]) => value));

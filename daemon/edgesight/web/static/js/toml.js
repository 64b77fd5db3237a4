// A shape as the lines that go into the config, and where to put them.

// JSON's escapes are TOML's too, but TOML also forbids a bare DEL.
const string = (text) => JSON.stringify(text).replaceAll("\x7f", "\\u007f");
const key = (name) => (/^[\w-]+$/.test(name) ? name : string(name));
const array = (items) => `[${items.join(", ")}]`;
const polygon = (points) => array(points.map(array));

export function tomlFor(camera, shape, all) {
  return shape.kind === "mask" ? masks(camera, all) : table(camera, shape);
}

/** One key holds all of a camera's masks. It comes with no header, since TOML allows a table only one. */
function masks(camera, all) {
  const rows = all.filter(({ kind }) => kind === "mask").map(({ points }) => `  ${polygon(points)},`);
  return {
    text: ["motion_masks = [", ...rows, "]\n"].join("\n"),
    advice: `Paste this right under [cameras.${key(camera)}], in place of any motion_masks there, and reload.`,
  };
}

function table(camera, { kind, name, points, labels, saved }) {
  const [start, end] = points.map(array);
  const rows = [
    `[cameras.${key(camera)}.${kind}s.${key(name)}]`,
    ...(kind === "zone" ? [`polygon = ${polygon(points)}`] : [`start = ${start}`, `end = ${end}`]),
    ...(labels ? [`labels = ${array(labels.map(string))}`] : []),
  ];
  const place = saved ? "over the table of the same name" : "at the end of the config";
  return { text: `${rows.join("\n")}\n`, advice: `Paste this ${place}, and reload. The page never writes the config.` };
}

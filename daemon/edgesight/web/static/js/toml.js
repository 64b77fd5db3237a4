// A shape as the lines that go into the config, and where to put them.

import { KINDS, toConfig } from "./shapes.js";

// JSON's escapes are TOML's too, but TOML also forbids a bare DEL.
const string = (text) => JSON.stringify(text).replaceAll("\x7f", "\\u007f");
const key = (name) => (/^[\w-]+$/.test(name) ? name : string(name));
const pairs = (table) => Object.entries(table).map(([name, item]) => `${key(name)} = ${tomlValue(item)}`);

export function tomlValue(value) {
  if (Array.isArray(value)) return `[${value.map(tomlValue).join(", ")}]`;
  if (typeof value === "object") return `{ ${pairs(value).join(", ")} }`;
  return typeof value === "string" ? string(value) : String(value);
}

/** `shapes` are those that the text holds. */
export function tomlFor(config, shape, all) {
  return KINDS[shape.kind].named ? table(config.name, shape) : list(config, shape.kind, all);
}

/** One key holds all of a kind. It comes with no header, since TOML allows a table only one. */
function list(config, kind, all) {
  const name = KINDS[kind].key;
  const shapes = all.filter((shape) => shape.kind === kind);
  const polygons = shapes.map(({ points }) => points);
  return {
    shapes,
    text: [`${name} = [`, ...polygons.map((points) => `  ${tomlValue(points)},`), "]\n"].join("\n"),
    advice: `Paste this right under [cameras.${key(config.name)}], in place of any ${name} there, and reload.`,
  };
}

function table(camera, shape) {
  const rows = [`[cameras.${key(camera)}.${KINDS[shape.kind].key}.${key(shape.name)}]`, ...pairs(toConfig(shape.kind, shape))];
  const advice = "Paste this at the end of the config, in place of any table of the same name, and reload.";
  return { shapes: [shape], text: `${rows.join("\n")}\n`, advice };
}

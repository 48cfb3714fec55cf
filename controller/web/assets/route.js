// What the user is looking at, which is kept in the URL: the filters, the arrangement and the open host.

import { kindOf } from "./format.js";

const FILTERS = ["state", "name", "group", "label", "playbook", "cause", "versions"];
const KEYS = [...FILTERS, "by", "view", "host"];

export const NO_FILTERS = Object.fromEntries(FILTERS.map((key) => [key, ""]));
export const route = {};

export function readRoute() {
  const query = new URLSearchParams(location.search);
  for (const key of KEYS) route[key] = query.get(key) ?? "";
}

export function urlWith(changes) {
  const wanted = { ...route, ...changes };
  return `?${new URLSearchParams(KEYS.filter((key) => wanted[key]).map((key) => [key, wanted[key]]))}`;
}

export const isFiltered = () => FILTERS.some((key) => route[key]);
export const states = () => route.state.split(",").filter(Boolean);
export const labelsOf = (host) => Object.entries(host.labels).map(([key, value]) => `${key}=${value}`);

export const VERSION_COLUMNS = { gpus: "GPUs", driver: "Driver", toolkit: "Toolkit", other_toolkits: "Other toolkits", torch: "torch" };
// Names a row of the table of versions by its values.
export const versionsOf = (row) => Object.keys(VERSION_COLUMNS).map((column) => row[column] ?? "?").join(" / ");

// A word with * or ? must match the whole name, and any other a part of it.
function namePattern(word) {
  const source = word.replace(/[.+^${}()|[\]\\]/g, "\\$&").replace(/\*+/g, ".*").replaceAll("?", ".");
  return new RegExp(/[*?]/.test(word) ? `^${source}$` : source, "i");
}

// `counted` pass every filter but that of state, and `shown` pass that too.
export function select(fleet) {
  const patterns = route.name.split(/[\s,]+/).filter(Boolean).map(namePattern);
  const caused = new Set(fleet.causes.filter((one) => one.summary === route.cause).flatMap((one) => one.hosts));
  const inRow = new Set(fleet.table.filter((row) => versionsOf(row) === route.versions).flatMap((row) => row.hosts));
  const counted = fleet.hosts.filter(
    (host) =>
      (!patterns.length || patterns.some((pattern) => pattern.test(host.host))) &&
      (!route.group || host.groups.includes(route.group)) &&
      (!route.label || labelsOf(host).includes(route.label)) &&
      (!route.playbook || host.playbook === route.playbook) &&
      (!route.cause || caused.has(host.host)) &&
      (!route.versions || inRow.has(host.host)),
  );
  const kinds = states();
  return { counted, shown: counted.filter((host) => !kinds.length || kinds.includes(kindOf(host))) };
}

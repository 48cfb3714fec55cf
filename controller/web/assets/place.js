// The user's place, which is kept in the URL: the filters, the arrangement and the open host.

import { kindOf } from "./words.js";

const FILTERS = ["state", "name", "group", "label", "playbook", "cause"];
const KEYS = [...FILTERS, "by", "view", "host"];

export const NO_FILTERS = Object.fromEntries(FILTERS.map((key) => [key, ""]));
export const place = {};

export function readPlace() {
  const query = new URLSearchParams(location.search);
  for (const key of KEYS) place[key] = query.get(key) ?? "";
}

export function urlWith(changes) {
  const wanted = { ...place, ...changes };
  return `?${new URLSearchParams(KEYS.filter((key) => wanted[key]).map((key) => [key, wanted[key]]))}`;
}

export const isFiltered = () => FILTERS.some((key) => place[key]);
export const states = () => place.state.split(",").filter(Boolean);
export const labelsOf = (host) => Object.entries(host.labels).map(([key, value]) => `${key}=${value}`);

// A word with * or ? must match the whole name, and any other a part of it.
function namePattern(word) {
  const source = word.replace(/[.+^${}()|[\]\\]/g, "\\$&").replace(/\*+/g, ".*").replaceAll("?", ".");
  return new RegExp(/[*?]/.test(word) ? `^${source}$` : source, "i");
}

// `counted` pass every filter but that of state, and `shown` pass that too.
export function select(fleet) {
  const patterns = place.name.split(/[\s,]+/).filter(Boolean).map(namePattern);
  const caused = new Set(fleet.causes.filter((one) => one.summary === place.cause).flatMap((one) => one.hosts));
  const counted = fleet.hosts.filter(
    (host) =>
      (!patterns.length || patterns.some((pattern) => pattern.test(host.host))) &&
      (!place.group || host.groups.includes(place.group)) &&
      (!place.label || labelsOf(host).includes(place.label)) &&
      (!place.playbook || host.playbook === place.playbook) &&
      (!place.cause || caused.has(host.host)),
  );
  const kinds = states();
  return { counted, shown: counted.filter((host) => !kinds.length || kinds.includes(kindOf(host))) };
}

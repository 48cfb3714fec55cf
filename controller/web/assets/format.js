// Formats states, counts and times for the page.

import { now } from "./api.js";
import { h } from "./dom.js";

// The style sheet gives each a sign of its own as well as a colour.
export const KINDS = {
  verified: { name: "Verified", means: "matches its stack" },
  breaking: { name: "Breaking drift", means: "fails, or soon will" },
  drifted: { name: "Drifted", means: "no known harm" },
  failed: { name: "Failed", means: "a check fails" },
  pending: { name: "Pending", means: "not yet proven" },
  unreachable: { name: "Unreachable", means: "does not answer" },
  unmanaged: { name: "Unmanaged", means: "has no playbook" },
  connecting: { name: "Connecting", means: "not heard yet" },
};

// The steps of a rollout in which it is busy with a host.
export const UNDER_WAY = ["draining", "switching", "returning", "soaking"];

export function kindOf({ state, breaks }) {
  if (state === "drifted" && breaks) return "breaking";
  return state in KINDS ? state : "pending";
}

export const sign = (kind) => h("span", { class: `sign ${kind}`, "aria-hidden": "true" });
export const badge = (kind, text) => h("span", { class: `badge ${kind}` }, sign(kind), text);
export const spaced = (word) => word.replaceAll("_", " ");
export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const naturally = new Intl.Collator("en", { numeric: true }).compare;

function age(at) {
  const seconds = Math.max(0, Math.floor((now() - Date.parse(at)) / 1000));
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 86400)} days`;
}

// How long it is since `at`. `tickAges` keeps it current.
export const since = (at) => h("time", { class: "age", datetime: at, title: at }, age(at));
export const ago = (at) => [since(at), " ago"];

export function tickAges() {
  for (const time of document.querySelectorAll("time.age")) {
    const text = age(time.dateTime);
    if (time.firstChild.textContent !== text) time.firstChild.textContent = text;
  }
}

// In the browser's time zone, with the day unless it is today.
export function clock(at) {
  const date = new Date(at);
  const today = date.toDateString() === new Date(now()).toDateString();
  const day = today ? "" : `${date.toLocaleDateString("en", { month: "short", day: "numeric" })} `;
  return h("time", { datetime: at, title: at }, day + date.toTimeString().slice(0, 8));
}

// The newest rollout: its waves, and who waits for what.

import { byId, draw, groupBy, h } from "./dom.js";
import { hostLinks } from "./names.js";
import { UNDER_WAY, ago, badge, number, since, spaced } from "./format.js";

const BADGE_KINDS = {
  running: "pending", paused: "drifted", stopped: "failed", interrupted: "failed", failed: "failed",
  finished: "verified", done: "verified", unknown: "unreachable", down: "unreachable",
  draining: "pending", switching: "pending", returning: "pending", soaking: "pending", staging: "pending",
};
// What needs a person comes first, then what moves.
const ORDER = [
  "failed", "unknown", "down", "draining", "switching", "returning", "soaking", "staging", "waiting",
  "rolled_back", "skipped", "left", "unchanged", "done",
];
const OVER = ["finished", "aborted", "rolled_back", "superseded"];

const stateBadge = (state) => badge(BADGE_KINDS[state] ?? "unmanaged", spaced(state));
const done = (hosts) => hosts.filter((host) => host.state === "done").length;

function waves(hosts) {
  const groups = groupBy(hosts, (host) => [host.canary ? 0 : (host.wave ?? Infinity)]);
  const wave = ([index, members]) => {
    const name = index === 0 ? "Canary" : index === Infinity ? "To come" : `Wave ${index}`;
    return h(
      "div",
      { key: name, class: "wave" },
      h("progress", { max: members.length, value: done(members), "aria-label": name }),
      h("span", {}, name),
      h("span", { class: "quiet" }, `${number(done(members))}/${number(members.length)}`),
    );
  };
  return h("div", { class: "waves" }, [...groups].sort(([a], [b]) => a - b).map(wave));
}

function hostRows(hosts) {
  const noteOf = (host) =>
    [host.drained && host.state !== "draining" && "drained", host.why].filter(Boolean).join("; ");
  const listed = hosts.filter((host) => host.state !== "unchanged" || host.drained);
  const groups = [...groupBy(listed, (host) => [`${host.state} ${noteOf(host)}`])];
  const row = ([key, same]) =>
    h(
      "li",
      { key, class: "turn" },
      h("div", {}, stateBadge(same[0].state)),
      hostLinks(same.map((host) => host.host)),
      h(
        "p",
        { class: "quiet" },
        UNDER_WAY.includes(same[0].state) && ["for ", since(same.map((host) => host.since).sort()[0]), noteOf(same[0]) && "; "],
        noteOf(same[0]),
      ),
    );
  groups.sort(([, a], [, b]) => ORDER.indexOf(a[0].state) - ORDER.indexOf(b[0].state));
  return h("ul", { class: "rows" }, groups.map(row));
}

export function drawRollout(rollout) {
  const section = byId("rollout");
  section.hidden = !rollout;
  if (!rollout) return;
  const changing = rollout.hosts.filter((host) => host.state !== "unchanged" && host.state !== "down");
  const choice = ({ command, does }) => h("li", {}, h("code", {}, command), h("span", { class: "quiet" }, does));
  draw(
    section,
    h(
      "details",
      { key: rollout.id, open: (!OVER.includes(rollout.state) || rollout.next.length > 0) && "" },
      h(
        "summary",
        {},
        h("h2", {}, `Rollout ${rollout.id}`),
        stateBadge(rollout.state),
        h("span", {}, rollout.command, rollout.playbook && [" of ", h("b", {}, rollout.playbook)]),
        h("span", { class: "quiet" }, `by ${rollout.actor}, begun `, ago(rollout.started_at)),
        h("b", { class: "tally" }, `${number(done(changing))} of ${number(changing.length)} done`),
      ),
      rollout.reason && h("p", { class: "notice" }, rollout.reason),
      waves(changing),
      hostRows(rollout.hosts),
      rollout.next.length > 0 && h("ul", { key: "next", class: "next" }, rollout.next.map(choice)),
    ),
  );
}

// The "Needs attention" and "Recent events" lists. Hosts with the same cause or event share a row.

import { byId, draw, groupBy, h } from "./dom.js";
import { hostLinks } from "./names.js";
import { isFiltered, urlWith } from "./route.js";
import { KINDS, badge, clock, count, kindOf, number, spaced } from "./format.js";

const FIRST_CAUSES = 8;
const MAX_CAUSES = 200;
const MAX_EVENTS = 12;

function causeItem(cause) {
  const kind = kindOf(cause);
  const href = urlWith({ cause: cause.summary });
  return h(
    "li",
    { key: `${kind} ${cause.summary}`, class: "cause" },
    h("div", { class: "line" }, badge(kind, KINDS[kind].name), h("a", { href }, count(cause.hosts.length, "host"))),
    h("p", { class: "summary" }, cause.summary),
    cause.consequence && h("p", { class: "quiet" }, cause.consequence),
    hostLinks(cause.hosts, href),
  );
}

export function drawCauses(all, shown) {
  const causes = all
    .map((cause) => ({ ...cause, hosts: cause.hosts.filter((name) => shown.has(name)) }))
    .filter((cause) => cause.hosts.length);
  const list = (from, to) => h("ul", { class: "rows" }, causes.slice(from, to).map(causeItem));
  const emptyText = isFiltered() ? "Nothing on these hosts." : "No host is drifted, failed, pending or unreachable.";
  draw(
    byId("causes"),
    h("h2", {}, "Needs attention", causes.length > 0 && h("span", { class: "quiet" }, count(causes.length, "cause"))),
    causes.length ? list(0, FIRST_CAUSES) : h("p", { class: "empty" }, emptyText),
    causes.length > FIRST_CAUSES &&
      h(
        "details",
        { class: "more" },
        h("summary", {}, `${number(causes.length - FIRST_CAUSES)} more`),
        list(FIRST_CAUSES, MAX_CAUSES),
        causes.length > MAX_CAUSES && h("p", { class: "empty" }, "Filter the hosts to see the rest."),
      ),
  );
}

export function eventItem(event, hosts) {
  return h(
    "li",
    { key: `${event.at} ${event.kind} ${event.summary}`, class: "event" },
    clock(event.at),
    h("div", {}, h("p", {}, h("b", {}, spaced(event.kind)), " ", event.summary), hosts && hostLinks(hosts)),
  );
}

export function drawEvents(history, shown) {
  const events = history.filter((event) => !isFiltered() || shown.has(event.host));
  const alike = [...groupBy(events, (event) => [`${event.kind} ${event.summary}`]).values()];
  const item = (same) => eventItem(same[0], [...new Set(same.map((event) => event.host).filter(Boolean))].sort());
  draw(
    byId("events"),
    h("h2", {}, "Recent events"),
    alike.length
      ? h("ul", { class: "rows" }, alike.slice(0, MAX_EVENTS).map(item))
      : h("p", { class: "empty" }, isFiltered() ? "No recent events on these hosts." : "None yet."),
  );
}

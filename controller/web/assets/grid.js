// The counts, the filters and the grid of hosts.

import { byId, draw, groupBy, h } from "./dom.js";
import { shortName } from "./names.js";
import { NO_FILTERS, isFiltered, labelsOf, route, states, urlWith } from "./route.js";
import { KINDS, UNDER_WAY, count, kindOf, naturally, number, sign } from "./format.js";

// More hosts than this are drawn without their names, so that they still fit on a screen.
const MAX_NAMED = 150;

const byKind = (hosts) => groupBy(hosts, (host) => [kindOf(host)]);
const unique = (values) => [...new Set(values)].filter(Boolean).sort(naturally);

export function drawCounts(total, hosts) {
  const kinds = byKind(hosts);
  const button = (kind, name, means, amount, pressed) =>
    h(
      "button",
      { key: kind, class: `count ${amount ? kind : "none"}`, "data-state": kind, "aria-pressed": String(pressed) },
      h("span", { class: "what" }, kind && sign(kind), name),
      h("strong", {}, number(amount)),
      h("small", {}, means),
    );
  draw(
    byId("counts"),
    button("", "All hosts", hosts.length < total ? "within the filters" : "in the inventory", hosts.length, !route.state),
    Object.entries(KINDS)
      .filter(([kind]) => kind !== "connecting" || kinds.has(kind) || states().includes(kind))
      .map(([kind, { name, means }]) => button(kind, name, means, kinds.get(kind)?.length ?? 0, states().includes(kind))),
  );
}

function drawChoices(key, nothing, values, textOf = (value) => value) {
  const select = byId(key);
  const option = (value, text) => h("option", { key: value, value }, text);
  draw(select, option("", nothing), unique([...values, route[key]]).map((value) => option(value, textOf(value))));
  if (select.value !== route[key]) select.value = route[key];
  select.classList.toggle("set", route[key] !== "");
}

export function drawFilters(hosts) {
  if (byId("name").value !== route.name) byId("name").value = route.name;
  drawChoices("group", "Any group", hosts.flatMap((host) => host.groups));
  drawChoices("label", "Any label", hosts.flatMap(labelsOf));
  drawChoices("playbook", "Any playbook", hosts.map((host) => host.playbook));
  const labels = hosts.flatMap((host) => Object.keys(host.labels).map((key) => `label:${key}`));
  drawChoices("by", "In inventory order", ["group", "playbook", "state", ...labels], (by) => `By ${by.replace(":", " ")}`);
}

function sectionsOf(hosts) {
  if (!route.by) return [["", hosts]];
  if (route.by === "state") {
    const kinds = byKind(hosts);
    return Object.keys(KINDS).filter((kind) => kinds.has(kind)).map((kind) => [KINDS[kind].name, kinds.get(kind)]);
  }
  const key = route.by.replace(/^label:/, "");
  const namesOf = (host) => {
    if (route.by === "group") return host.groups;
    if (route.by === "playbook") return host.playbook ? [host.playbook] : [];
    return labelsOf(host).filter((label) => label.startsWith(`${key}=`));
  };
  const sections = [...groupBy(hosts, namesOf)].sort(([a], [b]) => naturally(a, b));
  const rest = hosts.filter((host) => !namesOf(host).length);
  return rest.length ? [...sections, [`No ${key}`, rest]] : sections;
}

function tile(host, step, named) {
  const kind = kindOf(host);
  const notes = [step, host.held && "held"].filter(Boolean);
  const label = `${host.host}: ${[KINDS[kind].name.toLowerCase(), ...notes].join(", ")}`;
  return h(
    "a",
    {
      key: host.host,
      class: `tile ${kind}${notes.length ? " noted" : ""}`,
      href: urlWith({ host: host.host }),
      tabindex: -1,
      title: host.why ? `${label}\n${host.why}` : label,
      "aria-label": label,
      "aria-current": host.host === route.host && "true",
      "data-host": host.host,
    },
    named && [h("span", {}, shortName(host.host)), notes.length > 0 && h("small", {}, notes[0])],
  );
}

function summaryLine(total, shown, named) {
  const view = (value, text, current) =>
    h("a", { key: value, href: urlWith({ view: value }), "aria-current": current && "true" }, text);
  return [
    h("h2", {}, isFiltered() ? `${number(shown)} of ${count(total, "host")}` : count(total, "host")),
    [route.cause, route.versions].map((what) => what && h("span", { class: "with", title: what }, `with: ${what}`)),
    isFiltered() && h("a", { href: urlWith(NO_FILTERS) }, "Clear filters"),
    h("span", { key: "view", class: "switch" }, view("names", "Names", named), view("dense", "Dense", !named)),
  ];
}

export function drawGrid(total, hosts, rollout) {
  const named = route.view ? route.view === "names" : hosts.length <= MAX_NAMED;
  const moving = rollout?.live ? rollout.hosts.filter((turn) => UNDER_WAY.includes(turn.state)) : [];
  const steps = new Map(moving.map((turn) => [turn.host, turn.state]));
  const section = ([title, members]) =>
    h(
      "div",
      { key: title, class: "section" },
      title && h("h3", {}, title, h("span", { class: "quiet" }, number(members.length))),
      h("div", { class: named ? "tiles" : "tiles dense" }, members.map((host) => tile(host, steps.get(host.host), named))),
    );
  const grid = byId("grid");
  const nothing = total ? "No host matches these filters." : "The inventory has no hosts.";
  const longest = hosts.reduce((most, host) => Math.max(most, shortName(host.host).length), 0);
  grid.style.setProperty("--letters", Math.min(longest, 30));
  draw(byId("shown"), summaryLine(total, hosts.length, named));
  draw(grid, hosts.length ? sectionsOf(hosts).map(section) : h("p", { class: "empty" }, nothing));
  if (!grid.querySelector("[tabindex='0']")) grid.querySelector(".tile")?.setAttribute("tabindex", 0);
}

// The nearest tile on the next row that lies in the direction `step`.
function tileAcross(tiles, index, step) {
  const from = tiles[index].getBoundingClientRect();
  let best;
  for (let i = index + step; tiles[i]; i += step) {
    const { top, left } = tiles[i].getBoundingClientRect();
    if (top === from.top) continue;
    if (best && top !== best.top) break;
    const distance = Math.abs(left - from.left);
    if (!best || distance < best.distance) best = { top, distance, tile: tiles[i] };
  }
  return best?.tile;
}

// The grid is one stop for Tab, and the arrow keys move within it.
export function enableGridKeys() {
  const grid = byId("grid");
  grid.addEventListener("focusin", ({ target }) => {
    grid.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
    target.setAttribute("tabindex", 0);
  });
  grid.addEventListener("keydown", (event) => {
    const tiles = [...grid.querySelectorAll(".tile")];
    const index = tiles.indexOf(event.target);
    const move = {
      ArrowLeft: () => tiles[index - 1],
      ArrowRight: () => tiles[index + 1],
      ArrowUp: () => tileAcross(tiles, index, -1),
      ArrowDown: () => tileAcross(tiles, index, 1),
      Home: () => tiles[0],
      End: () => tiles.at(-1),
    }[event.key];
    if (!move || event.altKey || event.metaKey) return;
    event.preventDefault();
    move()?.focus();
  });
}

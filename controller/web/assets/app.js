// The page's entry point. Polls the controller every second, and draws what has changed.

import { NeedsToken, forgetToken, get, hasToken, keepToken, now } from "./api.js";
import { drawCauses, drawEvents } from "./causes.js";
import { byId, draw, h } from "./dom.js";
import { drawCounts, drawFilters, drawGrid, enableGridKeys } from "./grid.js";
import { drawHost } from "./host.js";
import { learnDomain } from "./names.js";
import { route, readRoute, select, states, urlWith } from "./route.js";
import { drawRollout } from "./rollout.js";
import { drawVersions } from "./versions.js";
import { ago, clock, tickAges } from "./format.js";

const INTERVAL = 1000;
const HIDDEN_INTERVAL = 10000;
const NEEDS_ATTENTION = ["drifted", "failed", "unreachable"];

// The controller's last answers, and when they came.
let known = null;
let heardAt = null;
// The open host's answer, and its name.
let opened = {};
// Counts the refreshes, so that the late answer to an older one is ignored.
let round = 0;
let timer;

function drawFleet() {
  if (!known) return;
  const [fleet, { rollout }, { history }] = known;
  const domain = learnDomain(fleet.hosts);
  const { counted, shown } = select(fleet);
  const names = new Set(shown.map((host) => host.host));
  draw(byId("scope"), domain && `*${domain}`);
  drawCounts(fleet.hosts.length, counted);
  drawFilters(fleet.hosts);
  drawRollout(rollout);
  drawGrid(fleet.hosts.length, shown, rollout);
  drawVersions(fleet.table, names);
  drawCauses(fleet.causes, names);
  drawEvents(history, names);
}

function drawOpenHost() {
  byId("host").hidden = !route.host;
  document.body.classList.toggle("with-host", route.host !== "");
  if (route.host) drawHost(opened.name === route.host ? opened.answer : null);
}

function drawConnectionStatus(error) {
  const troubled = known?.[0].hosts.filter((host) => NEEDS_ATTENTION.includes(host.state)).length;
  // fetch() tells no more than the kind of its failure.
  const why = { TypeError: "it cannot be reached", TimeoutError: "it does not answer" }[error?.name] ?? error?.message;
  document.body.classList.toggle("lost", Boolean(error));
  document.title = error ? "(lost) gpuform" : troubled ? `(${troubled}) gpuform` : "gpuform";
  draw(byId("link"), error ? "Not updating" : "Live");
  draw(
    byId("lost"),
    error && [
      h("b", {}, `Lost the controller: ${why}. `),
      heardAt && ["This is the fleet as of ", clock(heardAt), h("span", { "aria-hidden": "true" }, ", ", ago(heardAt)), ". "],
      "Trying again every second.",
    ],
  );
}

function askForToken() {
  draw(byId("refusal"), hasToken() && "That is not the token.");
  forgetToken();
  draw(byId("link"));
  draw(byId("lost"));
  document.title = "gpuform";
  byId("main").hidden = true;
  byId("login").hidden = false;
  byId("token").focus();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  const name = route.host;
  try {
    const [answer, ...answers] = await Promise.all([
      name && get(`hosts/${encodeURIComponent(name)}`),
      get("fleet"),
      get("rollout"),
      get("history?n=300"),
    ]);
    if (mine !== round) return;
    const changed = answers.some((one, index) => one !== known?.[index]);
    known = answers;
    opened = { name, answer };
    heardAt = new Date(now()).toISOString();
    byId("login").hidden = true;
    byId("main").hidden = false;
    if (changed) drawFleet();
    drawOpenHost();
    drawConnectionStatus(null);
  } catch (error) {
    if (mine !== round) return;
    if (error instanceof NeedsToken) return askForToken();
    drawConnectionStatus(error);
  }
  tickAges();
  timer = setTimeout(refresh, document.hidden ? HIDDEN_INTERVAL : INTERVAL);
}

function showCurrentUrl() {
  const before = route.host;
  readRoute();
  drawFleet();
  drawOpenHost();
  if (route.host === before) return;
  if (route.host) {
    byId("host").scrollTop = 0;
    byId("host").focus({ preventScroll: true });
    refresh();
  } else {
    byId("grid").querySelector(`[data-host="${CSS.escape(before)}"]`)?.focus({ preventScroll: true });
  }
}

function go(url, how = "pushState") {
  history[how](null, "", url === "?" ? location.pathname : url);
  showCurrentUrl();
}

function chooseState(kind, adds) {
  const others = states().filter((other) => other !== kind);
  const chosen = states().includes(kind);
  if (adds && kind) return (chosen ? others : [...others, kind]).join(",");
  return chosen && !others.length ? "" : kind;
}

document.addEventListener("click", (event) => {
  const modified = event.shiftKey || event.ctrlKey || event.metaKey;
  const count = event.target.closest(".count");
  if (count) go(urlWith({ state: chooseState(count.dataset.state, modified) }));
  const link = event.target.closest("a[href^='?']");
  if (!link || modified) return;
  event.preventDefault();
  go(link.getAttribute("href"));
});

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select")) return;
  if (event.key === "Escape" && route.host) go(urlWith({ host: "" }));
  if (event.key === "/") {
    event.preventDefault();
    byId("name").focus();
  }
});

byId("filters").addEventListener("input", ({ target }) => {
  go(urlWith({ [target.id]: target.value }), target.id === "name" ? "replaceState" : "pushState");
});

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(byId("token").value.trim());
  byId("token").value = "";
  refresh();
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
window.addEventListener("popstate", showCurrentUrl);
// The header grows when it tells of a lost controller.
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--top", `${target.offsetHeight}px`);
}).observe(byId("top"));
enableGridKeys();
readRoute();
refresh();

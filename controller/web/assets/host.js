// One host: what is wrong with it first, then what it has, then what has happened to it.

import { eventItem } from "./causes.js";
import { byId, draw, facts, h } from "./dom.js";
import { gpuItems, gpusOf, xidItems } from "./gpus.js";
import { labelsOf, route, urlWith } from "./route.js";
import { KINDS, ago, badge, clock, count, kindOf, number, since, spaced } from "./format.js";

const RESULTS = { fail: "failed", unknown: "unreachable", pass: "verified", skipped: "unmanaged" };
const SEVERITIES = { error: "failed", warning: "drifted", info: "unmanaged" };
const ANSWERS = { yes: "verified", no: "failed", unknown: "unreachable" };

const code = (text) => text && h("code", {}, text);
const item = (key, ...children) => h("li", { key }, children);
const line = (...children) => h("div", { class: "line" }, children);
const notice = (key, ...children) => h("p", { key, class: "notice" }, children);

function part(title, items, amount = items.length) {
  if (!items.length) return null;
  return h(
    "section",
    { key: title, "aria-label": title },
    h("h3", {}, title, h("span", { class: "quiet" }, number(amount))),
    h("ul", { class: "rows" }, items),
  );
}

function fold(title, lines) {
  return lines.length > 0 && h("details", {}, h("summary", {}, title), h("pre", {}, lines.join("\n")));
}

function driftItem(drift) {
  const [kind, verdict] = !drift.diagnosed
    ? ["pending", "still changing"]
    : drift.breaks
      ? ["breaking", "breaks something"]
      : ["drifted", "no known harm"];
  const unlisted = drift.path_count - drift.paths.length;
  return item(
    `${drift.id} ${drift.subject}`,
    line(badge(kind, verdict), code(drift.id)),
    h("p", { class: "summary" }, drift.summary),
    drift.consequence && h("p", { class: drift.breaks && "harm" }, drift.consequence),
    facts(
      ["Where", code(drift.subject)],
      ["Was", code(drift.from)],
      ["Is", code(drift.to)],
      ["Changed", drift.changed_at && [clock(drift.changed_at), ", ", ago(drift.changed_at)]],
      ["Noticed", drift.noticed_at && clock(drift.noticed_at)],
      ["By", drift.by],
      ["Affects", drift.affects.join(", ")],
      ["Repair", drift.diagnosed && (drift.repairable ? "restoring the stack undoes it" : "gpuform cannot undo it")],
      ["Files", fold(count(drift.path_count, "file"), unlisted > 0 ? [...drift.paths, `and ${number(unlisted)} more`] : drift.paths)],
    ),
  );
}

function findingItem(finding) {
  return item(
    `${finding.id} ${finding.subject}`,
    line(finding.waived ? badge("unmanaged", "waived") : badge(SEVERITIES[finding.severity], finding.severity), code(finding.id)),
    h("p", { class: "summary" }, finding.summary),
    facts(
      ["Where", code(finding.subject)],
      ...finding.details.map(({ label, text }) => [label, code(text)]),
      ["Cause", finding.cause],
      ["Follows", code(finding.caused_by.join(", "))],
      ["Affects", finding.affects.join(", ")],
      ["Fix", finding.fix],
      ["Waived", finding.waived],
    ),
  );
}

// Root causes before their consequences, and errors before warnings.
function findingItems(findings) {
  const rank = (one) =>
    (one.waived ? 8 : 0) + 2 * Object.keys(SEVERITIES).indexOf(one.severity) + (one.caused_by.length ? 1 : 0);
  return [...findings].sort((a, b) => rank(a) - rank(b)).map(findingItem);
}

function checkItems(checks) {
  const rank = (check) => Object.keys(RESULTS).indexOf(check.result);
  return [...checks].sort((a, b) => rank(a) - rank(b)).map((check) =>
    item(
      `${check.id} ${check.subject}`,
      line(badge(RESULTS[check.result], check.result), code(check.id), h("span", { class: "quiet end" }, check.cached && "cached, ", check.checked_at && ago(check.checked_at))),
      h("p", { class: "summary" }, check.subject),
      h("p", { class: "evidence" }, check.evidence),
    ),
  );
}

function serviceItem(service) {
  const answer = ({ answer: word, why }) => [badge(ANSWERS[word], word), " ", why];
  return item(
    service.name,
    h("p", { class: "summary" }, service.name),
    facts(
      ["Serving", answer(service.serving)],
      ["Survives a restart", answer(service.survives_restart)],
      ["Survives a reboot", answer(service.survives_reboot)],
    ),
  );
}

function toolkitItem(toolkit) {
  return item(
    toolkit.path,
    h("p", { class: "summary" }, `CUDA ${toolkit.release || toolkit.version} `, toolkit.default && h("span", { class: "tag" }, "default")),
    facts(["Path", code(toolkit.path)], ["Source", toolkit.source || (!toolkit.layout && "no playbook has it")], ["Components", toolkit.components.join(", ")]),
  );
}

function bridgeItem(bridge) {
  return item(
    `${bridge.toolkit} ${bridge.component}`,
    h("p", { class: "summary" }, `${bridge.component} in ${bridge.toolkit}, from ${bridge.donor_release || bridge.donor}`),
    facts(["Donor", code(bridge.donor)], ["Reason", bridge.reason], ["Headers", fold(count(bridge.headers.length, "header"), bridge.headers)]),
  );
}

function environmentItem(environment) {
  const packages = environment.packages.map(({ name, version, cuda }) => `${name} ${version}${cuda && ` (CUDA ${cuda})`}`);
  return item(
    environment.path,
    h("p", { class: "summary" }, environment.path),
    facts(["Python", [environment.python, environment.kind].filter(Boolean).join(", ")], ["Packages", packages.join(", ")]),
  );
}

function overview(host) {
  const { policy, last_change: change } = host.report ?? {};
  const filter = (key) => (value) => h("a", { key: value, class: "name", href: urlWith({ [key]: value, host: "" }) }, value);
  const links = (key, values) => values.length > 0 && h("div", { class: "names" }, values.map(filter(key)));
  return facts(
    ["Playbook", host.playbook && `${host.playbook}, generation ${host.generation}`],
    ["System", [host.os, host.driver && `driver ${host.driver}`].filter(Boolean).join(", ")],
    ["Groups", links("group", host.groups)],
    ["Labels", links("label", labelsOf(host))],
    ["On drift", host.playbook && policy && policy.action + (policy.action === "repair" ? `, ${policy.restart ? "with" : "without"} restarts` : "")],
    ["Last change", change && [`${change.doing}, by ${change.actor}, `, clock(change.started_at), `: ${spaced(change.outcome ?? "not ended")}`]],
    ["Last heard", host.heard_at ? ago(host.heard_at) : "never"],
  );
}

function notices(host) {
  const { hold, repair_trouble: repair, watch_trouble: watch } = host.report ?? {};
  return [
    host.why && (host.state !== "drifted" || !host.report?.drifts.length) && notice("why", host.why),
    host.state === "unreachable" && host.report && notice("stale", h("b", {}, "What follows is its last report, and may have changed.")),
    hold && notice("hold", h("b", {}, "Held"), ` by ${hold.actor} until `, clock(hold.until), hold.reason && `: ${hold.reason}`),
    repair && notice("repair", h("b", {}, "Automatic repair: "), repair),
    watch && notice("watch", h("b", {}, "Changes may be seen late: "), watch),
  ];
}

function details(host) {
  const report = host.report;
  return [
    h("div", { class: "overview" }, notices(host), overview(host)),
    report && [
      part("Drifts", report.drifts.map(driftItem)),
      part("Findings", findingItems(report.findings)),
      part("Services", report.services.map(serviceItem)),
      part("GPUs", gpuItems(gpusOf(report)), gpusOf(report).length),
      part("Xids", xidItems(report.xids)),
      part("Toolkits", report.toolkits.map(toolkitItem)),
      part("Bridges", report.bridges.map(bridgeItem)),
      part("Environments", report.environments.map(environmentItem)),
      part("Checks", checkItems(report.checks)),
    ],
    part("History", host.history.map((event) => eventItem(event))),
  ];
}

// `host` is null until the controller has answered.
export function drawHost(host) {
  const known = host && !host.error;
  draw(
    byId("host"),
    h(
      "header",
      {},
      h("h2", {}, route.host),
      h("a", { class: "close", href: urlWith({ host: "" }), title: "Esc" }, "Close"),
      known && line(badge(kindOf(host), KINDS[kindOf(host)].name), host.since && h("span", { class: "quiet" }, "for ", since(host.since))),
    ),
    h("div", { key: route.host }, known ? details(host) : h("p", { class: "empty" }, host?.error ?? "Asking the controller…")),
  );
}

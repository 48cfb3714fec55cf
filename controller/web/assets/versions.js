// The table of which hosts have which GPUs, driver, toolkits and torch. The controller has grouped
// the hosts and marked the odd cells, so a filter only hides rows and never changes what is odd.

import { byId, draw, h } from "./dom.js";
import { hostLinks } from "./names.js";
import { VERSION_COLUMNS, urlWith, versionsOf } from "./route.js";
import { count, number } from "./format.js";

const MAX_ROWS = 100;
const FIRST_NAMES = 2;

function cell(row, column) {
  const isOdd = row.odd.includes(column);
  const isBlank = row[column] === null || row[column] === "none";
  const text = row[column] ?? "unknown";
  return h(
    "td",
    { key: column, "data-title": VERSION_COLUMNS[column] },
    isOdd ? h("span", { class: "odd" }, text, " ", h("b", {}, "odd")) : h("span", { class: isBlank && "quiet" }, text),
  );
}

function rowOf(row, columns) {
  const href = urlWith({ versions: versionsOf(row) });
  return h(
    "tr",
    { key: versionsOf(row) },
    h("td", { "data-title": "Hosts" }, h("a", { href, class: "amount" }, number(row.hosts.length))),
    columns.map((column) => cell(row, column)),
    h("td", { "data-title": "Names" }, hostLinks(row.hosts, href, FIRST_NAMES)),
  );
}

export function drawVersions(table, shown) {
  const rows = table
    .map((row) => ({ ...row, hosts: row.hosts.filter((name) => shown.has(name)) }))
    .filter((row) => row.hosts.length);
  const hasOthers = rows.some((row) => row.other_toolkits && row.other_toolkits !== "none");
  const columns = Object.keys(VERSION_COLUMNS).filter((column) => column !== "other_toolkits" || hasOthers);
  const titles = ["Hosts", ...columns.map((column) => VERSION_COLUMNS[column]), "Names"];
  const oddHosts = rows.reduce((sum, row) => sum + (row.odd.length ? row.hosts.length : 0), 0);
  byId("versions").hidden = !rows.length;
  draw(
    byId("versions"),
    h("h2", {}, "Versions", h("span", { class: "quiet" }, oddHosts ? count(oddHosts, "odd host") : "no odd host")),
    h(
      "table",
      {},
      h("thead", {}, h("tr", {}, titles.map((title) => h("th", { key: title, scope: "col" }, title)))),
      h("tbody", {}, rows.slice(0, MAX_ROWS).map((row) => rowOf(row, columns))),
    ),
    rows.length > MAX_ROWS && h("p", { class: "empty" }, `Filter the hosts to see ${count(rows.length - MAX_ROWS, "more row")}.`),
    rows.some((row) => row.toolkit && !row.torch) && h("p", { class: "note quiet" }, "torch is read only in a playbook's environments."),
  );
}

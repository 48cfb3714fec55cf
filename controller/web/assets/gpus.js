// A host's GPUs with their health, and the Xids in its kernel's log, as items of the host's page.

import { facts, groupBy, h } from "./dom.js";
import { badge, count, number, spaced } from "./format.js";

const RECOVERIES = { reset: "needs a reset", reboot: "needs a reboot", drain: "needs a drain and a reset", other: "needs recovery" };
// The gravest first.
const XID_CLASSES = {
  reboot: ["failed", "calls for a reboot"],
  reset: ["failed", "calls for a reset"],
  other: ["drifted", "not known to be harmless"],
  application: ["unmanaged", "a program's own fault"],
  notice: ["unmanaged", "notice"],
};

const isKnown = (value) => value !== null && value !== undefined;
const shown = (value, format = number) => isKnown(value) && format(value);
const onOrOff = (value) => (value ? "on" : "off");

// Pairs of a badge's kind and its text.
function troublesOf(gpu) {
  return [
    gpu.lost && ["failed", "lost"],
    gpu.recovery in RECOVERIES && ["failed", RECOVERIES[gpu.recovery]],
    gpu.fabric && gpu.fabric !== "ready" && [gpu.fabric === "in_progress" ? "pending" : "failed", `fabric ${spaced(gpu.fabric)}`],
    gpu.remap_failed && ["failed", "row remapping failed"],
    gpu.remap_pending && ["drifted", "row remapping awaits a reset"],
    gpu.uncorrected_errors > 0 && ["drifted", count(gpu.uncorrected_errors, "uncorrected error")],
  ].filter(Boolean);
}

function gpuItem(same) {
  const [gpu] = same;
  const troubles = troublesOf(gpu);
  const otherwise = isKnown(gpu.lost) ? ["verified", "no fault reported"] : ["unmanaged", "health unknown"];
  const memory = [
    shown(gpu.uncorrected_errors, (errors) => count(errors, "uncorrected error")),
    shown(gpu.remapped_rows, (rows) => count(rows, "remapped row")),
  ];
  const links = [
    shown(gpu.nvlinks, (up) => `${count(up, "NVLink")} up`),
    shown(gpu.peers, (peers) => count(peers, "peer")),
    gpu.fabric === "ready" && "fabric ready",
  ];
  const settings = [
    shown(gpu.persistence_mode, (on) => `persistence ${onOrOff(on)}`),
    shown(gpu.mig_mode, (on) => `MIG ${onOrOff(on)}`),
    shown(gpu.bar1_bytes, (bytes) => `BAR1 ${number(Math.round(bytes / 2 ** 20))} MiB`),
  ];
  const list = (parts) => parts.filter(Boolean).join(", ");
  return h(
    "li",
    { key: gpu.bus_id },
    h("div", { class: "line" }, (troubles.length ? troubles : [otherwise]).map(([kind, text]) => badge(kind, text))),
    h("p", { class: "summary" }, `${same.length} × ${gpu.model || "GPU"}`),
    facts(
      ["Bus", h("code", {}, same.map((one) => one.bus_id).join(" "))],
      ["Capability", gpu.capability],
      ["Memory", list(memory)],
      ["Links", list(links)],
      ["Settings", list(settings)],
    ),
  );
}

// Every GPU with its capability. An agent of an earlier release lists its GPUs without their health.
export function gpusOf(report) {
  if (!report.gpu_health.length) return report.gpus;
  const capabilities = new Map(report.gpus.map((gpu) => [gpu.bus_id, gpu.capability]));
  return report.gpu_health.map((gpu) => ({ ...gpu, capability: capabilities.get(gpu.bus_id) }));
}

// GPUs that differ only in their address share an item. Those in trouble come first.
export function gpuItems(gpus) {
  const isWell = ([gpu]) => (troublesOf(gpu).length ? 0 : 1);
  const groups = [...groupBy(gpus, (gpu) => [JSON.stringify({ ...gpu, bus_id: "" })]).values()];
  return groups.sort((a, b) => isWell(a) - isWell(b)).map(gpuItem);
}

export function xidItems(xids) {
  const rank = (xid) => Object.keys(XID_CLASSES).indexOf(xid.class);
  return [...xids].sort((a, b) => rank(a) - rank(b)).map((xid) =>
    h(
      "li",
      { key: `${xid.bus_id} ${xid.code}` },
      h("div", { class: "line" }, badge(...XID_CLASSES[xid.class]), h("span", { class: "quiet end" }, count(xid.count, "time"))),
      h("p", { class: "summary" }, `${xid.device === "switch" ? "SXid" : "Xid"} ${xid.code} on ${xid.bus_id}`),
      h("p", { class: "evidence" }, xid.text),
    ),
  );
}

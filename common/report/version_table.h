// Which hosts have which GPUs, driver, toolkits and torch, and which of them are odd. Both
// `gpuform status --table` and the dashboard show this table.
//
// A host is compared with those that have its GPU model, so that a fleet may mix models on purpose.
// The only host of a model is compared with the whole fleet. A cell is odd if another value is at
// least twice as common there, so neither side of a tie or a near tie is.
#pragma once

#include <bitset>

#include "common/report/host_versions.h"
#include "common/report/reports.h"

namespace gpuform {

// The hosts that have the same values.
struct VersionRow {
  HostVersions versions;
  // In the order in which they were given.
  Strings hosts;
  // By VersionColumn.
  std::bitset<kVersionColumns> odd;
};

// The rows of one GPU model are together. The commonest model comes first, and its commonest row.
// Hosts whose model is not known come last.
using VersionTable = std::vector<VersionRow>;

struct NamedVersions {
  std::string host;
  HostVersions versions;
};

VersionTable GroupByVersions(const std::vector<NamedVersions>& hosts);
VersionTable GroupByVersions(const std::vector<HostReport>& reports);

// These two are in version_table_output.cc. The text ends with how many of `reports` are in each
// state, since the states decide the exit status and the table does not show them.
std::string VersionTableText(const VersionTable& table, const std::vector<HostReport>& reports,
                             bool color);
Json VersionTableJson(const VersionTable& table);

}  // namespace gpuform

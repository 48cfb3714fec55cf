#include "common/report/version_table.h"

#include <map>

#include "common/version.h"

namespace gpuform {
namespace {

// How many times as common another value must be to make a value odd.
constexpr size_t kOddRatio = 2;

// A toolkit without a version.json tells only its X.Y, which may be any X.Y.Z.
bool MayBeSameToolkits(const std::string& one, const std::string& other) {
  return std::ranges::equal(Split(one, ", "), Split(other, ", "), [](auto& first, auto& second) {
    const std::optional<Version> a = Version::Parse(first);
    const std::optional<Version> b = Version::Parse(second);
    return a && b && (a->StartsWith(*b) || b->StartsWith(*a));
  });
}

// Counts the values of some hosts, which are each other's peers.
class PeerValues {
 public:
  void Add(const VersionRow& row) {
    hosts_ += row.hosts.size();
    for (size_t column = 0; column < kVersionColumns; ++column) {
      const VersionCell& cell = row.versions.cells[column];
      if (cell.standing != VersionCell::Standing::kKnown) continue;
      const size_t count = counts_[column][cell.text] += row.hosts.size();
      if (count > commonest_[column].hosts) commonest_[column] = {cell.text, count};
    }
  }

  size_t hosts() const { return hosts_; }

  // `cell` must be that of a row that was added.
  bool IsOdd(size_t column, const VersionCell& cell) const {
    if (cell.standing != VersionCell::Standing::kKnown)
      return cell.standing == VersionCell::Standing::kFaulty;
    const Commonest& usual = commonest_[column];
    const bool has_toolkits = column == kToolkitColumn || column == kOtherToolkitsColumn;
    if (has_toolkits && MayBeSameToolkits(cell.text, usual.text)) return false;
    return usual.hosts >= kOddRatio * counts_[column].at(cell.text);
  }

 private:
  struct Commonest {
    std::string text;
    size_t hosts = 0;
  };

  size_t hosts_ = 0;
  std::array<std::map<std::string, size_t>, kVersionColumns> counts_;
  std::array<Commonest, kVersionColumns> commonest_;
};

}  // namespace

VersionTable GroupByVersions(const std::vector<NamedVersions>& hosts) {
  std::map<HostVersions, Strings> hosts_by_versions;
  for (const auto& [host, versions] : hosts) hosts_by_versions[versions].push_back(host);

  VersionTable table;
  PeerValues fleet;
  std::map<std::string, PeerValues> by_model;
  for (auto& [versions, names] : hosts_by_versions) {
    table.push_back({versions, std::move(names)});
    fleet.Add(table.back());
    by_model[versions.gpu_model].Add(table.back());
  }
  for (VersionRow& row : table) {
    const PeerValues& same_model = by_model[row.versions.gpu_model];
    const PeerValues& peers = same_model.hosts() > 1 ? same_model : fleet;
    for (size_t column = 0; column < kVersionColumns; ++column)
      row.odd[column] = peers.IsOdd(column, row.versions.cells[column]);
  }
  std::ranges::stable_sort(table, {}, [&](const VersionRow& row) {
    const std::string& model = row.versions.gpu_model;
    const auto model_hosts = static_cast<ptrdiff_t>(by_model[model].hosts());
    return std::tuple(model.empty(), -model_hosts, model, -std::ssize(row.hosts));
  });
  return table;
}

VersionTable GroupByVersions(const std::vector<HostReport>& reports) {
  std::vector<NamedVersions> hosts;
  for (const auto& [host, report] : reports) hosts.push_back({host, VersionsOf(report)});
  return GroupByVersions(hosts);
}

}  // namespace gpuform

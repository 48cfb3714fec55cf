// The table of versions as text and as JSON. The JSON's keys are a released interface.
#include <map>

#include "common/report/host_ranges.h"
#include "common/report/json.h"
#include "common/report/text_layout.h"
#include "common/report/version_table.h"
#include "common/status.h"

namespace gpuform {
namespace {

struct ColumnName {
  const char* heading;
  const char* key;
};

constexpr std::array<ColumnName, kVersionColumns> kColumnNames = {{
    {"GPUS", "gpus"},
    {"DRIVER", "driver"},
    {"TOOLKIT", "toolkit"},
    {"OTHER TOOLKITS", "other_toolkits"},
    {"TORCH", "torch"},
}};

// The odd hosts are those that the reader will act on, so more of their names are shown.
constexpr size_t kMaxUsualRanges = 2;
constexpr size_t kMaxOddRanges = 6;

std::string MarkedCell(const VersionRow& row, size_t column) {
  const std::string& text = row.versions.cells[column].text;
  if (text.empty()) return "?";
  return row.odd[column] ? text + " *" : text;
}

// The width of each column that is shown. Other toolkits are left out unless some host has any.
std::map<size_t, size_t> ColumnWidths(const VersionTable& table) {
  std::map<size_t, size_t> widths;
  for (size_t column = 0; column < kVersionColumns; ++column) {
    size_t& width = widths[column] = std::string_view(kColumnNames[column].heading).size();
    for (const VersionRow& row : table) width = std::max(width, MarkedCell(row, column).size());
  }
  const bool has_others = Any(table, [](const VersionRow& row) {
    const std::string& others = row.versions.cells[kOtherToolkitsColumn].text;
    return !others.empty() && others != kNoVersion;
  });
  if (!has_others) widths.erase(kOtherToolkitsColumn);
  return widths;
}

std::string RowLine(const VersionRow& row, const std::map<size_t, size_t>& widths, bool color) {
  std::string line = Format("{:5}  ", row.hosts.size());
  for (const auto& [column, width] : widths) {
    const std::string cell = MarkedCell(row, column);
    line += Colorize(color && row.odd[column], Tone::kUnsure, cell);
    line.append(width - cell.size() + 2, ' ');
  }
  return line + HostRangesText(row.hosts, row.odd.any() ? kMaxOddRanges : kMaxUsualRanges) + "\n";
}

std::string Legend(const VersionTable& table) {
  size_t odd_hosts = 0;
  for (const VersionRow& row : table) odd_hosts += row.odd.any() ? row.hosts.size() : 0;
  std::string text = "No host is odd.\n";
  if (odd_hosts != 0) text = Format("* is odd, on {}.\n", Count(odd_hosts, "host"));
  const auto is_unknown = [](const VersionCell& cell) {
    return cell.standing == VersionCell::Standing::kUnknown;
  };
  const bool lacks_torch = Any(table, [&](const VersionRow& row) {
    const auto& cells = row.versions.cells;
    return is_unknown(cells[kTorchColumn]) && !is_unknown(cells[kToolkitColumn]);
  });
  if (lacks_torch) {
    text +=
        "? is not known. torch is read only in a playbook's environments; `gpuform doctor` finds "
        "others.\n";
  } else if (Any(table, [&](auto& row) { return Any(row.versions.cells, is_unknown); })) {
    text += "? is not known.\n";
  }
  return text;
}

std::string StateCounts(const std::vector<HostReport>& reports) {
  std::map<v1::Report::State, size_t> hosts_by_state;
  for (const HostReport& host : reports) ++hosts_by_state[host.report.state()];
  Strings counts;
  for (const auto& [state, hosts] : hosts_by_state)
    counts.push_back(Format("{} {}", hosts, Lower(v1::Report::State_Name(state))));
  const bool is_well = ExitStatus(reports, View::kStatus) == 0;
  return Format("{}: {}.{}\n", Count(reports.size(), "host"), Join(counts),
                is_well ? "" : " Without --table, status says why.");
}

}  // namespace

std::string VersionTableText(const VersionTable& table, const std::vector<HostReport>& reports,
                             bool color) {
  const std::map<size_t, size_t> widths = ColumnWidths(table);
  std::string text = "HOSTS  ";
  for (const auto& [column, width] : widths)
    text += Format("{:{}}  ", kColumnNames[column].heading, width);
  text += "NAMES\n";
  for (const VersionRow& row : table) text += RowLine(row, widths, color);
  return text + "\n" + Legend(table) + StateCounts(reports);
}

Json VersionTableJson(const VersionTable& table) {
  return ListOf(table, [](const VersionRow& row) {
    Json json = {{"hosts", row.hosts}};
    Strings odd;
    for (size_t column = 0; column < kVersionColumns; ++column) {
      json[kColumnNames[column].key] = OrNull(row.versions.cells[column].text);
      if (row.odd[column]) odd.emplace_back(kColumnNames[column].key);
    }
    json["odd"] = odd;
    return json;
  });
}

}  // namespace gpuform

#include "common/catalogue.h"

#include <vector>

namespace gpuform {
namespace {

template <typename Id, typename Info>
struct CatalogueRow {
  Id id;
  std::string_view name;
  Info info;
};

// The names and texts that the rows use.
namespace rows {

using enum FindingId;

constexpr char kNeedsHardware[] = "gpuform changes no hardware";
constexpr char kNeedsDriver[] =
    "that takes another driver, which only a playbook's `driver` brings";
constexpr char kNeedsChoice[] = "other packages must be chosen, and a repair replaces none";
constexpr char kNeedsSetting[] =
    "someone's setting must be changed, and other things may depend on it";
constexpr char kNodeRefuses[] = "the node refuses the change";

constexpr char kApplyAgain[] = "Apply the playbook again: it mends only what differs.";
constexpr char kSeeJournal[] = "See its journal, and `gpuform doctor`.";
constexpr char kPutBackOrAccept[] =
    "gpuform has no copy of it. Put it back with what installed it; or, to accept it as it is now, "
    "apply the playbook.";
constexpr char kInstallLibrary[] =
    "Install the component or the OS package that has the missing library.";
constexpr char kRepairDriver[] =
    "Run `gpuform repair`, or apply the playbook again. Its plan says whether services must stop.";
constexpr char kReinstallDriver[] =
    "`gpuform doctor` shows what is loaded. If that is the driver's own file, install the driver's "
    "libraries again.";

// A row's index is its enumerator's value, since both come from the same list.
constexpr auto kFindings = std::to_array<CatalogueRow<FindingId, FindingInfo>>({
#define GPUFORM_FINDING(id, name, ...) {FindingId::id, name, {__VA_ARGS__}},
#include "common/findings.def"
#undef GPUFORM_FINDING
});

constexpr auto kChecks = std::to_array<CatalogueRow<CheckId, CheckInfo>>({
#define GPUFORM_CHECK(id, name, gives, ...) \
  {CheckId::id, name, {.finding = FindingId::gives, __VA_ARGS__}},
#include "common/checks.def"
#undef GPUFORM_CHECK
});

}  // namespace rows

template <typename Value, typename Rows, typename Member>
std::vector<Value> ColumnOf(const Rows& table, Member member) {
  std::vector<Value> column;
  column.reserve(table.size());
  for (const auto& row : table) column.emplace_back(row.*member);
  return column;
}

template <typename Id, typename Info, size_t kSize>
std::optional<Id> FindByName(const std::array<CatalogueRow<Id, Info>, kSize>& table,
                             std::string_view name) {
  for (const CatalogueRow<Id, Info>& row : table) {
    if (row.name == name) return row.id;
  }
  return std::nullopt;
}

using FindingRow = CatalogueRow<FindingId, FindingInfo>;
using CheckRow = CatalogueRow<CheckId, CheckInfo>;

}  // namespace

// The columns are never destroyed, so that a thread may still use an id while the program exits.
const std::string& Name(FindingId id) {
  static const auto& names =
      *new std::vector(ColumnOf<std::string>(rows::kFindings, &FindingRow::name));
  return names.at(static_cast<size_t>(id));
}

const std::string& Name(CheckId id) {
  static const auto& names =
      *new std::vector(ColumnOf<std::string>(rows::kChecks, &CheckRow::name));
  return names.at(static_cast<size_t>(id));
}

std::span<const FindingId> AllFindingIds() {
  static const auto& ids = *new std::vector(ColumnOf<FindingId>(rows::kFindings, &FindingRow::id));
  return ids;
}

std::span<const CheckId> AllCheckIds() {
  static const auto& ids = *new std::vector(ColumnOf<CheckId>(rows::kChecks, &CheckRow::id));
  return ids;
}

const FindingInfo& InfoOf(FindingId id) { return rows::kFindings.at(static_cast<size_t>(id)).info; }
const CheckInfo& InfoOf(CheckId id) { return rows::kChecks.at(static_cast<size_t>(id)).info; }

std::optional<FindingId> ParseFindingId(std::string_view name) {
  return FindByName(rows::kFindings, name);
}

std::optional<CheckId> ParseCheckId(std::string_view name) {
  return FindByName(rows::kChecks, name);
}

const FindingInfo& FindingInfoOf(std::string_view name) {
  static constexpr FindingInfo kUnknown;
  const std::optional<FindingId> id = ParseFindingId(name);
  return id ? InfoOf(*id) : kUnknown;
}

const CheckInfo& CheckInfoOf(std::string_view name) {
  static constexpr CheckInfo kUnknown;
  const std::optional<CheckId> id = ParseCheckId(name);
  return id ? InfoOf(*id) : kUnknown;
}

}  // namespace gpuform

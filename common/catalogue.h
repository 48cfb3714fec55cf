// The catalogue of the ids that reports carry, and of what gpuform knows about each.
//
// A check is a question that gpuform asks of a node, such as "does nvcc build a kernel?". A finding
// is something that it tells the user, with a cause and a fix. Each has one row, in checks.def or
// findings.def, which also defines its enumerator, so no id can exist without a row.
//
// Reports carry ids as strings, since they may come from a newer agent. Everything here is constant
// and safe to use from any thread.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace gpuform {

enum class FindingId {
#define GPUFORM_FINDING(id, ...) id,
#include "common/findings.def"
#undef GPUFORM_FINDING
};

enum class CheckId {
#define GPUFORM_CHECK(id, ...) id,
#include "common/checks.def"
#undef GPUFORM_CHECK
};

// A short list of findings that can stand in a constant table.
class FindingIdList {
 public:
  constexpr FindingIdList() = default;
  constexpr FindingIdList(std::initializer_list<FindingId> ids) {
    for (const FindingId id : ids) ids_.at(size_++) = id;
  }
  const FindingId* begin() const { return ids_.data(); }
  const FindingId* end() const { return ids_.data() + size_; }

 private:
  std::array<FindingId, 6> ids_{};
  size_t size_ = 0;
};

// The part of a node that an id is about. A report lists a stack's checks in this order.
enum class Area {
  kRequirements,
  kGpu,
  kDriver,
  kPackages,
  kToolkit,
  kHeaders,
  kLoader,
  kPython,
  kService,
  kCache,
  kDrain,
  kOther,
};

// Where a fault lies, from the hardware up. A lower fault can cause a higher one, so it is shown
// and mended first.
enum class FaultLayer {
  kHardware,
  kDriver,
  kPackages,
  kDriverStub,
  kToolkitLink,
  kToolkitArch,
  kToolkit,
  kPythonCuda,
  kPython,
  kShadowing,
  kAbi,
  kLoader,
  kHeaders,
  kGpuCode,
  kCaches,
  kServiceSettings,
  kService,
  kOther,
};

struct FindingInfo {
  Area area = Area::kOther;
  FaultLayer layer = FaultLayer::kOther;
  // A playbook's `accept` may name it. That is so for the faults of a stack, and not for drift or
  // for findings that tell how a command went.
  bool is_waivable = false;
  // It comes and goes by itself, so a change is not blamed for it.
  bool is_transient = false;
  // It says that something which gpuform verified is different now.
  bool is_drift = false;
  // The kinds of drift that can bring this fault about.
  FindingIdList causes;
  // Why `repair` leaves it to a person, when it has no remedy.
  std::string_view why_left = "something must be installed, and a repair downloads nothing";
};

// Which changes are undone when a check fails or is unknown.
enum class Blocking { kNothing, kApply, kApplyAndRollback };

// A rollback or a repair cannot put back what gpuform did not make, such as an existing toolkit or
// the driver. This says which outside change excuses a check's failure during one.
enum class Excuse {
  kNone,
  // The check looks only at what gpuform did not make.
  kAlways,
  // The toolkit that the subject names differs from its baseline.
  kOwnToolkitChanged,
  kAnyToolkitChanged,
  // The subject itself differs from its baseline.
  kSubjectChanged,
  // The driver's library does not load, or a toolkit or the subject differs from its baseline.
  kImportsChanged,
  // The driver's library does not load or anything differs from its baseline, and the change stops
  // no running instance of the subject.
  kServiceWasDown,
  // The change is a rollback, or it stops no running service that needs the driver's library.
  kDriverNotNeeded,
};

struct CheckInfo {
  // The finding that a failure gives, unless the check's reason picks a more exact one.
  FindingId finding = FindingId::kCheckUnknown;
  Area area = Area::kOther;
  Blocking blocks = Blocking::kApplyAndRollback;
  Excuse excuse = Excuse::kNone;
  // It compares something that gpuform did not make with how it was when it was verified.
  bool is_baseline = false;
  // It tells whether a service serves at this moment, without sending it work.
  bool shows_serving = false;
  // The kinds of drift that can make it fail.
  FindingIdList causes;
  // The finding's summary is the check's subject followed by these words.
  std::string_view summary = "fails its check";
  std::string_view fix = "`gpuform doctor` shows the cause.";
};

// The id as users see it, such as "loader.missing".
const std::string& Name(FindingId id);
const std::string& Name(CheckId id);

const FindingInfo& InfoOf(FindingId id);
const CheckInfo& InfoOf(CheckId id);

// For an id from the wire or from storage. Unset if this build does not know it; the caller must
// still show such an id.
std::optional<FindingId> ParseFindingId(std::string_view name);
std::optional<CheckId> ParseCheckId(std::string_view name);

// The same as InfoOf, for such an id. One that is not known gets a row's defaults.
const FindingInfo& FindingInfoOf(std::string_view name);
const CheckInfo& CheckInfoOf(std::string_view name);

std::span<const FindingId> AllFindingIds();
std::span<const CheckId> AllCheckIds();

// These allow `finding.id() == FindingId::kLoaderMissing`, in either order.
inline bool operator==(std::string_view name, FindingId id) { return name == Name(id); }
inline bool operator==(std::string_view name, CheckId id) { return name == Name(id); }

// Lets Format("{}", id) give the id's name.
struct IdFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <typename Id, typename Context>
  auto format(Id id, Context& context) const {
    const std::string& name = Name(id);
    return std::copy(name.begin(), name.end(), context.out());
  }
};

}  // namespace gpuform

template <>
struct fmt::formatter<gpuform::FindingId> : gpuform::IdFormatter {};
template <>
struct fmt::formatter<gpuform::CheckId> : gpuform::IdFormatter {};

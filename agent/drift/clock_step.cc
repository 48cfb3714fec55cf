#include "agent/drift/clock_step.h"

#include <charconv>
#include <cstdlib>
#include <ctime>
#include <optional>

#include "common/file.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// A smaller difference may be only the delay between reading the two clocks.
constexpr int64_t kMinStepMilliseconds = 5000;

std::string ReferenceFile(const Layout& layout) { return layout.root + "/run/gpuform-agent.clock"; }

// The file holds this prefix and then BootTime(). The digest ties it to one boot and one content.
std::string ReferencePrefix(std::string_view content) {
  Sha256 digest;
  digest.AddField(ReadFile("/proc/sys/kernel/random/boot_id").value_or(""));
  digest.AddField(content);
  return Format("format 1 {} ", digest.Finish());
}

int64_t ReadClock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

// When the node booted, by the wall clock. The value changes only when that clock is set.
int64_t BootTime() { return ReadClock(CLOCK_REALTIME) - ReadClock(CLOCK_BOOTTIME); }

std::optional<int64_t> SavedBootTime(const Layout& layout, std::string_view content) {
  const std::string saved = ReadFile(ReferenceFile(layout)).value_or("");
  const std::string prefix = ReferencePrefix(content);
  if (!saved.starts_with(prefix)) return std::nullopt;
  int64_t boot_time = 0;
  const auto parsed =
      std::from_chars(saved.data() + prefix.size(), saved.data() + saved.size(), boot_time);
  if (parsed.ec != std::errc()) return std::nullopt;
  return boot_time;
}

}  // namespace

void SaveClockReference(const Layout& layout, std::string_view content) {
  if (SavedBootTime(layout, content)) return;
  const std::string text = Format("{}{}\n", ReferencePrefix(content), BootTime());
  WriteFileAtomically(ReferenceFile(layout), text, 0600).IgnoreError();
}

int64_t ClockStepSince(const Layout& layout, std::string_view content) {
  const auto saved = SavedBootTime(layout, content);
  if (!saved) return 0;
  const int64_t step = BootTime() - *saved;
  return std::abs(step) < kMinStepMilliseconds ? 0 : step;
}

}  // namespace gpuform::agent

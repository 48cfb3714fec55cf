#include "agent/drift/clock_mark.h"

#include <charconv>
#include <cstdlib>
#include <ctime>
#include <optional>

#include "common/file.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

// Less is only the time between two readings.
constexpr int64_t kMinStep = 5000;

std::string MarkFile(const Layout& layout) { return layout.root + "/run/gpuform-agent.clock"; }

// The file is this and BootedAt().
std::string HeadingFor(std::string_view text) {
  Sha256 digest;
  digest.AddField(ReadFile("/proc/sys/kernel/random/boot_id").value_or(""));
  digest.AddField(text);
  return Format("format 1 {} ", digest.Finish());
}

int64_t Read(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

// It moves only when the clock is set.
int64_t BootedAt() { return Read(CLOCK_REALTIME) - Read(CLOCK_BOOTTIME); }

std::optional<int64_t> MarkOf(const Layout& layout, std::string_view text) {
  const std::string mark = ReadFile(MarkFile(layout)).value_or("");
  const std::string heading = HeadingFor(text);
  if (!mark.starts_with(heading)) return std::nullopt;
  int64_t booted_at = 0;
  const auto read =
      std::from_chars(mark.data() + heading.size(), mark.data() + mark.size(), booted_at);
  return read.ec == std::errc() ? std::optional(booted_at) : std::nullopt;
}

}  // namespace

void MarkClock(const Layout& layout, std::string_view text) {
  if (MarkOf(layout, text)) return;
  WriteFileAtomically(MarkFile(layout), Format("{}{}\n", HeadingFor(text), BootedAt()), 0600)
      .IgnoreError();
}

int64_t ClockStepSince(const Layout& layout, std::string_view text) {
  const auto mark = MarkOf(layout, text);
  const int64_t step = mark ? BootedAt() - *mark : 0;
  return std::abs(step) < kMinStep ? 0 : step;
}

}  // namespace gpuform::agent

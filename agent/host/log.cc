#include "agent/host/log.h"

// Debian has no static spdlog or fmt, so this one file compiles them.
#define FMT_HEADER_ONLY
#define SPDLOG_FMT_EXTERNAL
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>

#include "common/text.h"

namespace gpuform::agent {
namespace {

spdlog::logger& Logger() {
  static spdlog::logger& logger = []() -> spdlog::logger& {
    // Never destroyed, since other threads may still log while the process exits.
    auto* made = new spdlog::logger("agent", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_level(spdlog::level::off);
    return *made;
  }();
  return logger;
}

// Writes a single line, so that text from a caller cannot forge a second log entry.
void Log(spdlog::level::level_enum level, std::string_view line) {
  std::string text = Printable(line);
  std::replace(text.begin(), text.end(), '\n', ' ');
  Logger().log(level, spdlog::string_view_t(text));
}

}  // namespace

void StartLogging() {
  const bool journal_adds_time = !Environment("JOURNAL_STREAM").empty();
  Logger().set_pattern(journal_adds_time ? "%l: %v" : "%Y-%m-%dT%TZ %l: %v",
                       spdlog::pattern_time_type::utc);
  Logger().set_level(spdlog::level::info);
}

void LogInfo(std::string_view line) { Log(spdlog::level::info, line); }
void LogWarning(std::string_view line) { Log(spdlog::level::warn, line); }

}  // namespace gpuform::agent

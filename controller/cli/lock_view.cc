#include "controller/cli/lock_view.h"

#include "common/report/json.h"
#include "controller/sources/python_check.h"
#include "controller/sources/python_request.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

Json SummarizeWheels(const lock::PythonPlatform& platform, const Strings& notes,
                     std::string& text) {
  Strings named;
  Json wheels = Json::object();
  Json builds = Json::object();
  uint64_t bytes = 0;
  for (const lock::Wheel& wheel : platform.wheels()) {
    bytes += wheel.size();
    wheels[wheel.name()] = wheel.version();
    if (!wheel.cuda().empty()) builds[wheel.name()] = wheel.cuda();
    // The text names what the playbook asked for, and torch first, since it decides the CUDA major.
    if (!wheel.asked() && wheel.name() != "torch") continue;
    named.insert(wheel.name() == "torch" ? named.begin() : named.end(),
                 Format("{} {}{}", wheel.name(), wheel.version(),
                        wheel.cuda().empty() ? "" : Format(" (CUDA {})", wheel.cuda())));
  }
  text += Format("  {:14}{} ({}){}{}\n", platform.name(), Count(platform.wheels_size(), "wheel"),
                 HumanBytes(bytes), named.empty() ? "" : ", with ", JoinSome(named, 5));
  Strings lines = notes;
  for (const lock::Wheel& wheel : platform.wheels()) {
    if (!wheel.commit().empty())
      lines.push_back(Format("{} is built from commit {}", wheel.name(), wheel.commit()));
  }
  if (platform.has_interpreter()) {
    lines.push_back(Format("hosts that lack its Python get {} ({})",
                           platform.interpreter().version(),
                           HumanBytes(platform.interpreter().size())));
  }
  for (const std::string& broken : platform.broken()) lines.push_back("warning: " + broken);
  for (const std::string& line : lines) text += Format("  {:14}{}\n", "", line);
  return {
      {"wheels", wheels},
      {"cuda", builds},
      {"bytes", bytes},
      {"installer", platform.installer().version()},
      {"interpreter", platform.has_interpreter() ? Json(platform.interpreter().version()) : Json()},
      {"broken", Strings(platform.broken().begin(), platform.broken().end())},
      {"notes", notes}};
}

Json SummarizeArchives(const google::protobuf::RepeatedPtrField<lock::Platform>& locked,
                       std::string& text) {
  Json platforms = Json::object();
  for (const lock::Platform& platform : locked) {
    Strings names;
    uint64_t bytes = 0;
    for (const lock::Artifact& artifact : platform.artifacts()) {
      names.push_back(artifact.component() + " " + artifact.version());
      bytes += artifact.size();
      platforms[platform.name()][artifact.component()] = artifact.version();
    }
    text += Format("  {:14}{}{}{}\n", platform.name(), Join(names), platform.unavailable(),
                   bytes == 0 ? "" : Format(" ({})", HumanBytes(bytes)));
  }
  return platforms;
}

// A resolver's explanation can run to pages.
std::string Shortened(const std::string& text) {
  constexpr size_t kMaxLength = 300;
  return text.size() > kMaxLength ? text.substr(0, text.rfind(' ', kMaxLength)) + " ..." : text;
}

StatusOr<Json> SummarizeEnvironment(const lock::Python& locked, const PythonSpec& spec,
                                    const StackSpec& stack, const Platforms& needed,
                                    std::string& text) {
  text += Format("{} is Python {}\n", spec.name, spec.version);
  const lock::PythonPlatform* own = FindPlatform(&locked, ControllerPlatform());
  const bool own_is_locked = own != nullptr && own->has_installer();
  Json platforms = Json::object();
  for (const lock::PythonPlatform& platform : locked.platforms()) {
    const auto notes = CheckCuda(spec, platform, stack.accept);
    const bool must_work =
        needed.empty() ? !own_is_locked || &platform == own : needed.contains(platform.name());
    if (!notes.ok() && must_work) return Error(notes.status()).In(spec.where);
    const std::string why_not = notes.ok() ? platform.unavailable() : MessageOf(notes.status());
    if (platform.deferred()) {
      text += Format("  {:14}is locked when a host needs it\n", platform.name());
      platforms[platform.name()] = {{"deferred", true}};
    } else if (!why_not.empty()) {
      text += Format("  {:14}unavailable: {}\n", platform.name(), Shortened(why_not));
      platforms[platform.name()] = {{"unavailable", why_not}};
    } else {
      platforms[platform.name()] = SummarizeWheels(platform, *notes, text);
    }
  }
  return Json{{"name", spec.name}, {"version", spec.version}, {"platforms", platforms}};
}

}  // namespace

Json SummarizeDrivers(const lock::File& lock, std::string& text) {
  Json drivers = Json::array();
  for (const lock::Driver& driver : lock.drivers()) {
    if (driver.version().empty()) continue;
    const Strings hosts(driver.hosts().begin(), driver.hosts().end());
    text += Format("driver {} is {}{}, from {}\n", driver.request().version(), driver.version(),
                   hosts.empty() ? "" : " for " + JoinSome(hosts), driver.request().source());
    drivers.push_back({{"version", driver.request().version()},
                       {"release", driver.version()},
                       {"source", driver.request().source()},
                       {"hosts", hosts},
                       {"platforms", SummarizeArchives(driver.platforms(), text)}});
  }
  return drivers;
}

Json SummarizeToolkits(const lock::File& lock, std::string& text) {
  Json toolkits = Json::array();
  for (const lock::Toolkit& toolkit : lock.toolkits()) {
    text += Format("CUDA {} is {}{}, from {}\n", toolkit.request().version(), toolkit.release(),
                   toolkit.found().empty() ? "" : " for hosts that have " + toolkit.found(),
                   toolkit.request().source());
    toolkits.push_back({{"version", toolkit.request().version()},
                        {"release", toolkit.release()},
                        {"source", toolkit.request().source()},
                        {"platforms", SummarizeArchives(toolkit.platforms(), text)}});
  }
  return toolkits;
}

StatusOr<Json> SummarizePython(const lock::File& lock, const std::vector<StackSpec>& stacks,
                               const Platforms& needed, const Cache& cache, std::string& text) {
  Json environments = Json::array();
  std::set<const lock::Python*> shown;
  for (const StackSpec& stack : stacks) {
    for (const PythonSpec& spec : EnvironmentsToLock(stack)) {
      ASSIGN_OR_RETURN(const lock::Python* locked, FindLockEntry(lock, spec, cache));
      if (locked == nullptr || !shown.insert(locked).second) continue;
      ASSIGN_OR_RETURN(const Json summary,
                       SummarizeEnvironment(*locked, spec, stack, needed, text));
      environments.push_back(summary);
    }
  }
  return environments;
}

}  // namespace gpuform::controller

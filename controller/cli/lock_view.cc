#include "controller/cli/lock_view.h"

#include "common/report/json.h"
#include "controller/sources/python_check.h"
#include "controller/sources/python_request.h"
#include "controller/sources/wheel_tags.h"

namespace gpuform::controller {
namespace {

Json Summarize(const lock::PythonPlatform& platform, const Strings& notes, std::string& text) {
  Strings named;
  Json wheels = Json::object();
  Json builds = Json::object();
  uint64_t bytes = 0;
  for (const lock::Wheel& wheel : platform.wheels()) {
    bytes += wheel.size();
    wheels[wheel.name()] = wheel.version();
    if (!wheel.cuda().empty()) builds[wheel.name()] = wheel.cuda();
    if (!wheel.asked() && wheel.name() != "torch") continue;
    named.insert(wheel.name() == "torch" ? named.begin() : named.end(),
                 Format("{} {}{}", wheel.name(), wheel.version(),
                        wheel.cuda().empty() ? "" : Format(" (CUDA {})", wheel.cuda())));
  }
  text += Format("  {:14}{} ({}){}{}\n", platform.name(), Count(platform.wheels_size(), "wheel"),
                 HumanBytes(bytes), named.empty() ? "" : ", with ", JoinSome(named, 5));
  for (const std::string& note : notes) text += Format("  {:14}{}\n", "", note);
  return {{"wheels", wheels},
          {"cuda", builds},
          {"bytes", bytes},
          {"installer", platform.installer().version()},
          {"notes", notes}};
}

}  // namespace

StatusOr<Json> SummarizePython(const lock::File& lock, const std::vector<StackSpec>& stacks,
                               const Platforms& needed, const Cache& cache, std::string& text) {
  Json environments = Json::array();
  std::set<const lock::Python*> shown;
  for (const StackSpec& stack : stacks) {
    for (const PythonSpec& spec : EnvironmentsToLock(stack)) {
      ASSIGN_OR_RETURN(const lock::Python* answer, FindAnswer(lock, spec, cache));
      if (answer == nullptr || !shown.insert(answer).second) continue;
      text += Format("{} is Python {}\n", spec.name, spec.version);
      const lock::PythonPlatform* own = FindPlatform(answer, OwnPlatform());
      const bool own_locked = own != nullptr && own->has_installer();
      Json platforms = Json::object();
      for (const lock::PythonPlatform& platform : answer->platforms()) {
        const auto notes = CheckCuda(spec, platform, stack.accept);
        const bool counts =
            needed.empty() ? !own_locked || &platform == own : needed.contains(platform.name());
        if (!notes.ok() && counts) return Error(notes.status()).In(spec.where);
        const std::string lack = notes.ok() ? platform.unavailable() : MessageOf(notes.status());
        if (platform.deferred()) {
          text += Format("  {:14}is locked when a host needs it\n", platform.name());
          platforms[platform.name()] = {{"deferred", true}};
        } else if (!lack.empty()) {
          text += Format("  {:14}unavailable: {}\n", platform.name(),
                         lack.size() > 300 ? lack.substr(0, lack.rfind(' ', 300)) + " ..." : lack);
          platforms[platform.name()] = {{"unavailable", lack}};
        } else {
          platforms[platform.name()] = Summarize(platform, *notes, text);
        }
      }
      environments.push_back(
          {{"name", spec.name}, {"version", spec.version}, {"platforms", platforms}});
    }
  }
  return environments;
}

}  // namespace gpuform::controller

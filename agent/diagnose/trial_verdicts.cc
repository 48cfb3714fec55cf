#include "agent/diagnose/trial_verdicts.h"

#include <cerrno>

#include "agent/inspect/settings.h"
#include "agent/inspect/shell_script.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using TriedStep = facts::Trial::Step;

// These are the words of the loader, the driver and the frameworks, in lower case.
bool SaysAnyOf(const std::string& text, std::string_view phrases) {
  const std::string error = Lower(text);
  return Any(Split(phrases, "|"), [&](auto& phrase) { return StrContains(error, phrase); });
}

bool SaysAnyOf(const TriedStep& step, std::string_view phrases) {
  return SaysAnyOf(step.error(), phrases);
}

constexpr char kLoaderPhrases[] = "cannot open shared object|undefined symbol|version `";
constexpr char kDriverPhrases[] = "libcuda.so|libnvidia-|libnvcuvid";
constexpr char kNoGpuPhrases[] =
    "no cuda gpus|no nvidia driver|cuda device|no device|nodevice|no_device|active drivers|nvml|"
    "driver version is insufficient|insufficientdriver|device type|invalid device|accelerator|"
    "cudagetdevicecount|cuda is not available|cuda error|cuinit|no gpu|nvidia-smi|"
    "cuda-capable device";
constexpr char kGpuWords[] = "cuda|gpu|device|nccl|assertionerror";
constexpr char kNetworkPhrases[] = "connect|network|resolve|name resolution|timed out|address";

// An application that is installed as a package reads its settings as it is imported.
constexpr char kSettingPhrases[] =
    "keyerror|validationerror|filenotfounderror|environment variable";

// Empty if all that the trial goes by is known.
std::string DoubtAboutLaunch(const TriedStep& step, const facts::Subject& subject) {
  const auto is_computed = [](const std::string& text) { return StrContains(text, kUnknownText); };
  for (const char* name : {"LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"}) {
    if (is_computed(ValueOf(subject.environment(), name)))
      return Format("its script computes {}", name);
  }
  if (step.kind() != TriedStep::ENTRY) return "";
  if (is_computed(subject.working_directory()) || Any(subject.arguments(), is_computed))
    return "its script computes its command or its folder";
  // A process may have changed its folder since it started.
  return !subject.has_unit() && step.frames().empty() ? "what it has started was not found" : "";
}

// Empty if the isolation cannot have caused the OSError.
std::string DoubtAboutFileError(const TriedStep& step, const facts::Trial& trial,
                                const facts::Subject& subject) {
  const int number = step.error_number();
  const bool is_denied =
      number == EACCES || number == EPERM || SaysAnyOf(step, "permission denied");
  if (is_denied && (!trial.ran_as_subject() || subject.user().uid() == 0))
    return "it needs rights that the sandbox does not have";
  const bool is_sandbox_limit = (SaysAnyOf(step, "read-only file system|readonly database") &&
                                 !IsReadOnlyForUnit(subject, step.error_path())) ||
                                Contains(std::vector{ENOSPC, ENOMEM, EOVERFLOW, EXDEV}, number) ||
                                IsWithin(step.error_path(), "/dev") ||
                                IsWithin(step.error_path(), "/run");
  return is_sandbox_limit ? "it uses a file as the sandbox does not allow" : "";
}

// Why the failure may not happen outside the isolation. Empty if it would.
std::string DoubtAbout(const TriedStep& step, const facts::Trial& trial,
                       const facts::Subject& subject, bool host_has_gpu) {
  if (std::string doubt = DoubtAboutLaunch(step, subject); !doubt.empty()) return doubt;
  if (!host_has_gpu && SaysAnyOf(step, kDriverPhrases))
    return "it needs the driver, and this host has none";
  if (std::string doubt = DoubtAboutFileError(step, trial, subject); !doubt.empty()) return doubt;
  if (step.kind() == TriedStep::BACK_END && AsksForCpu(subject)) return "it is meant for the CPU";
  if (SaysAnyOf(step, kLoaderPhrases) || !step.missing_module().empty() ||
      !step.lacking_file().empty())
    return "";
  // A framework is asked in a way that needs a GPU only if it has one.
  if (step.kind() == TriedStep::BACK_END) return "";
  if (SaysAnyOf(step, kNoGpuPhrases)) return "it needs a GPU";
  const bool is_offline_anyway = subject.unit().has_no_network() && !RemoteHostOf(step).empty();
  if (is_offline_anyway) return "";
  if (!step.hosts().empty() && SaysAnyOf(step, kNetworkPhrases)) return "it needs the network";
  const bool is_library_fault = step.failed_in_import() || step.kind() != TriedStep::ENTRY;
  if (is_library_fault && !SaysAnyOf(step.root_error(), kSettingPhrases) &&
      !SaysAnyOf(step, "could not connect|connection refused|failed to connect"))
    return "";

  // The subject's own code has failed, and may need anything.
  if (SaysAnyOf(step, kGpuWords)) return "it may need a GPU";
  if (!step.hosts().empty() || SaysAnyOf(step, kNetworkPhrases)) return "it may need the network";
  const bool is_faithful =
      subject.has_unit() && !subject.unit().has_preparation() && trial.ran_as_subject();
  return is_faithful ? "" : "its own code may need what is prepared for it at a real start";
}

// The length of the longest of `folders` that holds `path`, or -1.
int LongestCover(const google::protobuf::RepeatedPtrField<std::string>& folders,
                 const std::string& path) {
  int longest = -1;
  for (const std::string& folder : folders) {
    if (folder == "/" || IsWithin(path, folder))
      longest = std::max(longest, static_cast<int>(folder.size()));
  }
  return longest;
}

}  // namespace

std::string JudgedStep::Action() const {
  switch (step->kind()) {
    case TriedStep::MODULE:
      return "import " + step->name();
    case TriedStep::ENTRY:
      return "import what it starts";
    case TriedStep::BACK_END:
      return Format("load the CUDA back end of {}", step->name());
    case TriedStep::PROGRAM:
    case TriedStep::LIBRARY:
      break;
  }
  return "load " + step->name();
}

std::vector<JudgedStep> JudgeTrial(const facts::Trial& trial, const facts::Subject& subject,
                                   bool host_has_gpu) {
  using enum JudgedStep::Verdict;
  std::vector<JudgedStep> steps;
  for (const TriedStep& step : trial.steps()) {
    const bool is_used =
        Contains(trial.steps(0).uses(), step.name().substr(0, step.name().find('.')));
    JudgedStep& judged = steps.emplace_back(
        JudgedStep{.step = &step, .why = step.error(), .is_needed = step.is_needed() || is_used});
    if (step.outcome() == TriedStep::NOT_RUN) judged.why = "it was not reached";
    if (step.outcome() == TriedStep::WORKED) judged.verdict = kWorked;
    if (step.outcome() == TriedStep::CPU_ONLY) judged.verdict = kCpuOnly;
    if (step.outcome() == TriedStep::UNFINISHED) judged.verdict = kUnfinished;
    if (step.outcome() != TriedStep::FAILED && step.outcome() != TriedStep::CRASHED) continue;
    judged.why = DoubtAbout(step, trial, subject, host_has_gpu);
    if (judged.why.empty()) judged.verdict = kFailed;
    judged.needs_gpu = !judged.HasFailed() && SaysAnyOf(step, kNoGpuPhrases);
  }
  return steps;
}

std::string RemoteHostOf(const TriedStep& step) {
  for (const std::string& host : step.hosts()) {
    // A name with no dot is localhost or the host's own, and a path is a Unix socket.
    const bool is_local = !StrContains(host, ".") || StrContains(host, "/") ||
                          host.starts_with("127.") || host == "0.0.0.0";
    if (!is_local) return host;
  }
  return "";
}

bool IsReadOnlyForUnit(const facts::Subject& subject, const std::string& path) {
  if (!path.starts_with('/')) return false;
  const probe::Isolation& isolation = subject.unit().isolation();
  const bool is_own_tmp =
      isolation.has_private_tmp() && (IsWithin(path, "/tmp") || IsWithin(path, "/var/tmp"));
  return !is_own_tmp && !IsWithin(path, "/dev") &&
         LongestCover(isolation.read_only(), path) > LongestCover(isolation.writable(), path);
}

bool AsksForCpu(const facts::Subject& subject) {
  const Settings& variables = subject.environment();
  const facts::Setting* visible = FindSetting(variables, "CUDA_VISIBLE_DEVICES");
  return (visible != nullptr && (visible->value().empty() || visible->value() == "-1")) ||
         ValueOf(variables, "JAX_PLATFORMS") == "cpu" ||
         ValueOf(variables, "JAX_PLATFORM_NAME") == "cpu";
}

}  // namespace gpuform::agent

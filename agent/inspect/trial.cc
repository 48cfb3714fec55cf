#include "agent/inspect/trial.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>

#include "agent/host/isolation.h"
#include "agent/host/sandbox.h"
#include "agent/inspect/loader_trace.h"
#include "agent/inspect/native_backends.h"
#include "agent/inspect/settings.h"
#include "agent/inspect/shell_script.h"
#include "agent/inspect/trial_script.h"
#include "common/elf.h"
#include "common/folder.h"
#include "common/json_limits.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

using TrialStep = facts::Trial::Step;

// Python's exit status when faulthandler's deadline ends it is 1, like many a program's own. So the
// deadline is told by this file, in which faulthandler writes the stack.
constexpr char kStackFile[] = "/stack";
// An error is shortened for people later, once its secrets are hidden.
constexpr size_t kMaxErrorBytes = 64 << 10;

std::string TextAt(const nlohmann::json& record, const char* key) {
  return record.contains(key) && record[key].is_string() ? record[key].get<std::string>() : "";
}

int64_t NumberAt(const nlohmann::json& record, const char* key) {
  return record.contains(key) && record[key].is_number_integer() ? record[key].get<int64_t>() : 0;
}

template <typename List>
void AppendTexts(const nlohmann::json& record, const char* key, List& list) {
  for (const nlohmann::json& item : record.contains(key) ? record[key] : nlohmann::json()) {
    if (item.is_string()) *list.Add() = item.get<std::string>();
  }
}

std::string EndOfText(std::string_view text) {
  text = Trim(text);
  return std::string(text.substr(text.size() - std::min(text.size(), kMaxErrorBytes)));
}

void SetOutcome(TrialStep& step, TrialStep::Outcome outcome, const std::string& error) {
  step.set_outcome(outcome);
  step.set_error(error);
}

// trial.py describes the record.
void ReadStepRecord(const nlohmann::json& record, TrialStep& step, facts::Trial& trial) {
  TrialStep::Outcome outcome = TrialStep::NOT_ASKED;
  TrialStep::Outcome_Parse(TextAt(record, "outcome"), &outcome);
  SetOutcome(step, outcome, TextAt(record, "error"));
  step.set_missing_module(TextAt(record, "missing_module"));
  step.set_root_error(TextAt(record, "root_error"));
  step.set_lacking_file(TextAt(record, "lacking_file"));
  step.set_failed_in_import(NumberAt(record, "failed_in_import") != 0);
  step.set_error_number(static_cast<int32_t>(NumberAt(record, "error_number")));
  step.set_error_path(TextAt(record, "error_path"));
  AppendTexts(record, "frames", *step.mutable_frames());
  AppendTexts(record, "hosts", *step.mutable_hosts());
  AppendTexts(record, "names", *step.mutable_names());
  AppendTexts(record, "absent_modules", *step.mutable_absent_modules());
  AppendTexts(record, "unfound_modules", *step.mutable_unfound_modules());
  AppendTexts(record, "uses", *step.mutable_uses());
  AppendTexts(record, "inputs", *trial.mutable_inputs());
}

std::string DescribeExit(int status) {
  const int signal = status - 128;
  return signal > 0 && signal < SIGRTMIN ? Format("the process crashed: {}", sigdescr_np(signal))
                                         : Format("the process ended with status {}", status);
}

bool IsOnReadOnlyMount(const std::string& path) {
  struct statvfs info{};
  return statvfs(path.c_str(), &info) == 0 && (info.f_flag & ST_RDONLY) != 0;
}

class TrialRunner {
 public:
  TrialRunner(const facts::Job& job, const std::string& interpreter, facts::Trial& trial)
      : job_(job),
        subject_(job.subject()),
        interpreter_(interpreter),
        trial_(trial),
        end_(Clock::now() + std::chrono::seconds(kStepDeadlinesPerTrial * job.step_seconds())) {}

  Status RunAll() {
    LimitIsolatedProcesses();
    trial_.set_ran_as_subject(geteuid() == subject_.user().uid());
    std::ignore = chdir(subject_.working_directory().c_str());
    for (int next = 0; next < trial_.steps_size() && Clock::now() < end_;) {
      TrialStep& step = *trial_.mutable_steps(next);
      folder_ = Format("{}/gpuform-{}", kIsolatedScratch, ++processes_);
      RETURN_IF_ERROR(MakeFolders(folder_));
      if (step.kind() == TrialStep::PROGRAM || step.kind() == TrialStep::LIBRARY) {
        RETURN_IF_ERROR(RunNativeStep(step));
        ++next;
      } else {
        ASSIGN_OR_RETURN(next, RunPythonSteps(next));
      }
      EndIsolatedProcesses();
    }
    trial_.mutable_loaded()->Assign(loaded_.begin(), loaded_.end());
    return OkStatus();
  }

 private:
  using Clock = std::chrono::steady_clock;

  Settings Variables() const {
    // Another user could read the variables in /proc, so that one gets none that may be secret.
    Settings variables = subject_.environment();
    if (trial_.ran_as_subject())
      variables =
          ParseSettings({subject_.all_variables().begin(), subject_.all_variables().end()}, "");
    for (const facts::Setting& setting : Settings(variables)) {
      if (StrContains(setting.value(), kUnknownText)) Unset(variables, setting.name());
    }
    // Libraries write below HOME as they are imported, and that must not fail for a reason that
    // the subject would not meet: another user, or a home that takes no overlay.
    const std::string home = ValueOf(variables, "HOME");
    const bool is_confined = !subject_.unit().isolation().read_only().empty();
    if (!trial_.ran_as_subject() || home.empty() || (IsOnReadOnlyMount(home) && !is_confined)) {
      Set(variables, "HOME", kIsolatedScratch, "");
      if (FindSetting(variables, "PYTHONUSERBASE") == nullptr)
        Set(variables, "PYTHONUSERBASE", subject_.user().home() + "/.local", "");
    }
    // Its only GPU is the first that it sees, and JAX would take most of that one's memory.
    if (job_.has_gpu()) Set(variables, "CUDA_VISIBLE_DEVICES", "0", "");
    Set(variables, "XLA_PYTHON_CLIENT_PREALLOCATE", "false", "");
    // A module may compile as it is imported.
    Set(variables, "MAX_JOBS", "1", "");
    Set(variables, "PYTHONDONTWRITEBYTECODE", "1", "");
    Set(variables, "LD_DEBUG", "files,libs", "");
    Set(variables, "LD_DEBUG_OUTPUT", folder_ + "/trace", "");
    return variables;
  }

  StatusOr<ProcessResult> RunTraced(const Strings& arguments, const Settings& variables,
                                    const std::string& input, Clock::time_point end) const {
    Command command = {.arguments = arguments,
                       .input = input,
                       .deadline = std::chrono::ceil<std::chrono::seconds>(end - Clock::now()),
                       .own_session = false};
    for (const facts::Setting& setting : variables)
      command.environment.push_back(setting.name() + "=" + setting.value());
    return Run(command);
  }

  // The loader adds the process's id to the name. No other process inherits the variable.
  std::string ReadTrace() const {
    const Strings files = Glob(folder_ + "/trace.*");
    return files.empty() ? "" : ReadFile(files[0]).value_or("");
  }

  void AddTrace(std::string_view text, TrialStep& step) {
    const LoaderTrace trace = ParseLoaderTrace(text);
    step.mutable_opens()->Assign(trace.opens.begin(), trace.opens.end());
    for (const std::string& path : trace.loaded) loaded_.insert(RealPath(path).value_or(path));
    trial_.mutable_inputs()->Add(trace.searched.begin(), trace.searched.end());
  }

  Status RunNativeStep(TrialStep& step) {
    Settings variables = Variables();
    Strings arguments = {OwnProgram(), kProbeCommand};
    probe::Request request;
    if (step.kind() == TrialStep::PROGRAM) {
      // The loader itself is run, as by ldd, so nothing of the program is.
      ASSIGN_OR_RETURN(const ElfFile program, ElfFile::Open(step.name()));
      arguments = {program.interpreter(), "--list", RealPath(step.name()).value_or(step.name())};
    } else {
      Strings folders = LibraryFoldersOf(step.name(), subject_.program());
      folders.push_back(ValueOf(variables, "LD_LIBRARY_PATH"));
      Set(variables, "LD_LIBRARY_PATH", Join(Split(Join(folders, ":"), ":"), ":"), "");
      Set(variables, kEnteredVariable, "1", "");
      request.mutable_load()->set_library(Printable(step.name()));
    }
    const auto done = RunTraced(arguments, variables, request.SerializeAsString(),
                                Clock::now() + std::chrono::seconds(job_.step_seconds()));
    step.set_began_process(true);
    AddTrace(ReadTrace(), step);
    trial_.add_inputs(step.name());
    probe::Result result;
    if (absl::IsDeadlineExceeded(done.status())) {
      SetOutcome(step, TrialStep::UNFINISHED, DescribeDeadline());
    } else if (!done.ok()) {
      return done.status();
    } else if (done->exit_status != 0) {
      SetOutcome(step, TrialStep::FAILED,
                 done->errors.empty() ? DescribeExit(done->exit_status) : EndOfText(done->errors));
    } else if (request.has_load() && result.ParseFromString(done->output) &&
               result.result() != v1::Check::PASS) {
      SetOutcome(step, TrialStep::FAILED, result.evidence());
    } else {
      step.set_outcome(TrialStep::WORKED);
    }
    return OkStatus();
  }

  std::string DescribeDeadline() const {
    return Format("it did not finish within {} s", job_.step_seconds());
  }

  std::string PythonRequest(int first) const {
    nlohmann::json request = {
        {"folder", folder_},
        {"seconds", job_.step_seconds()},
        {"has_gpu", job_.has_gpu()},
        {"arguments", Strings(subject_.arguments().begin(), subject_.arguments().end())}};
    for (int i = first; i < trial_.steps_size(); ++i) {
      const TrialStep& step = trial_.steps(i);
      request["steps"].push_back({{"kind", TrialStep::Kind_Name(step.kind())},
                                  {"name", step.name()},
                                  {"after_torch", step.comes_after_torch()}});
    }
    return request.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

  std::vector<nlohmann::json> ReadRecords() const {
    std::vector<nlohmann::json> records;
    for (const std::string& line : Split(ReadFile(folder_ + "/results").value_or(""), "\n")) {
      if (CheckJsonLimits(line).ok())
        records.push_back(nlohmann::json::parse(line, nullptr, false));
    }
    return records;
  }

  // For the step during which the process has ended.
  void ExplainEnd(const StatusOr<ProcessResult>& done, TrialStep& step) const {
    const std::string stack = ReadFile(folder_ + kStackFile).value_or("");
    // SIGKILL comes from outside, as from the OOM killer, and says nothing about the code.
    if (!done.ok() || stack.starts_with("Timeout") || done->exit_status == 128 + SIGKILL) {
      const bool was_killed = done.ok() && stack.empty();
      return SetOutcome(step, TrialStep::UNFINISHED,
                        was_killed ? "it took too much memory, or started too many processes"
                                   : DescribeDeadline());
    }
    const std::string output = EndOfText(done->errors + ReadFile(folder_ + "/output").value_or(""));
    SetOutcome(step, TrialStep::CRASHED,
               DescribeExit(done->exit_status) + (output.empty() ? "" : "\n" + output));
    // faulthandler writes the innermost frame first, as `  File "PATH", line N in NAME`.
    Strings lines = Split(stack, "\n");
    std::ranges::reverse(lines);
    for (const std::string& line : lines) {
      const Strings parts = Split(line, "\"");
      if (parts.size() == 3 && parts[1].starts_with('/') && !IsWithin(parts[1], folder_))
        step.add_frames(parts[1] + ":" +
                        Join(Split(parts[2].substr(0, parts[2].find(" in ")), ", line"), ""));
    }
  }

  // Runs steps from `first` on in one process, and returns the index at which the next must begin.
  StatusOr<int> RunPythonSteps(int first) {
    const std::string script = folder_ + "/trial.py";
    RETURN_IF_ERROR(MakeFolders(folder_ + "/gpuform_trial"));
    for (const auto& [name, text] : kTrialFiles)
      RETURN_IF_ERROR(WriteFileAtomically(folder_ + "/" + name, text));
    const auto done = RunTraced({interpreter_, script}, Variables(), PythonRequest(first), end_);
    if (!done.ok() && !absl::IsDeadlineExceeded(done.status())) return done.status();
    if (done.ok() && !Exists(folder_ + "/results"))
      return Failed("{} does not run: {}", interpreter_, EndOfText(done->errors));
    const std::vector<nlohmann::json> records = ReadRecords();
    const std::string trace = ReadTrace();
    size_t traced = 0;
    for (int index = first; index < trial_.steps_size(); ++index) {
      TrialStep step = trial_.steps(index);
      size_t trace_end = trace.size();
      if (index - first < std::ssize(records)) {
        ReadStepRecord(records[index - first], step, trial_);
        trace_end =
            std::clamp<size_t>(NumberAt(records[index - first], "traced"), traced, trace_end);
      } else {
        ExplainEnd(done, step);
      }
      const bool has_failed =
          step.outcome() == TrialStep::FAILED || step.outcome() == TrialStep::CRASHED;
      // What an earlier step has loaded may be to blame, so it gets a process of its own.
      if (has_failed && index > first) return index;
      step.set_began_process(index == first);
      AddTrace(std::string_view(trace).substr(traced, trace_end - traced), step);
      traced = trace_end;
      *trial_.mutable_steps(index) = step;
      if (has_failed || step.outcome() == TrialStep::UNFINISHED) return NextAfterFailure(index);
    }
    return trial_.steps_size();
  }

  // Passes over the steps that could only fail in the same way: the rest of that package, and after
  // torch all that is built on it.
  int NextAfterFailure(int index) {
    const TrialStep failed = trial_.steps(index);
    const auto is_doomed = [&](const TrialStep& step) {
      if (failed.kind() != TrialStep::MODULE) return false;
      return step.name() == failed.name() || step.name().starts_with(failed.name() + ".") ||
             (failed.name() == "torch" && step.comes_after_torch());
    };
    auto& steps = *trial_.mutable_steps();
    const auto rest =
        std::stable_partition(steps.pointer_begin() + index + 1, steps.pointer_end(),
                              [&](const TrialStep* step) { return is_doomed(*step); });
    return static_cast<int>(rest - steps.pointer_begin());
  }

  const facts::Job& job_;
  const facts::Subject& subject_;
  const std::string& interpreter_;
  facts::Trial& trial_;
  const Clock::time_point end_;
  int processes_ = 0;
  // The files of the process that is running.
  std::string folder_;
  std::set<std::string> loaded_;
};

}  // namespace

Status RunTrial(const facts::Job& job, const std::string& interpreter, facts::Trial& trial) {
  return TrialRunner(job, interpreter, trial).RunAll();
}

}  // namespace gpuform::agent

// Proves that a toolkit works by compiling and linking a kernel with it.
#include <cstring>
#include <set>

#include "agent/host/sandbox.h"
#include "agent/inspect/probes.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

// The tool stays in the sandbox's session, so that the sandbox's deadline ends it too.
Command ToolCommand(Strings arguments) {
  return {.arguments = std::move(arguments),
          .environment = InheritedEnvironment(),
          .deadline = std::chrono::minutes(4),
          .own_session = false};
}

// Picks for each capability the target that frameworks use: sm_120f, else sm_120a, else sm_120.
// Only `nvcc --help` lists the targets with a suffix. `name` is how messages call this nvcc.
StatusOr<Strings> ChooseTargets(const std::string& nvcc, const std::string& name,
                                const probe::Compile& request) {
  ASSIGN_OR_RETURN(const std::string help, RunOrFail(ToolCommand({nvcc, "--help"})));
  std::set<std::string> known;
  uint64_t newest = 0;
  for (const std::string& word : Split(help, "',. \n")) {
    if (!word.starts_with("sm_")) continue;
    known.insert(word.substr(3));
    newest = std::max(newest, ParseNumber(word.substr(3)).value_or(0));
  }
  if (known.empty()) return absl::UnknownError(name + " names no target in its --help");
  std::vector<uint64_t> wanted(request.capabilities().begin(), request.capabilities().end());
  if (wanted.empty()) wanted = {std::min<uint64_t>(kAssumedCapability, newest)};
  Strings targets;
  for (const uint64_t capability : wanted) {
    const Strings choices = {Format("{}f", capability), Format("{}a", capability),
                             Format("{}", capability)};
    const auto best =
        std::find_first_of(choices.begin(), choices.end(), known.begin(), known.end());
    if (best == choices.end()) {
      return WithReason(Refused("{} has no target sm_{}", name, capability), v1::Check::NO_TARGET);
    }
    targets.push_back(*best);
  }
  return targets;
}

// The lines that say why a compile failed.
std::string ErrorLines(const ProcessResult& compile) {
  const Strings lines = Split(compile.errors, "\n");
  Strings errors;
  for (const std::string& line : lines) {
    if (errors.size() < 3 && (StrContains(line, "error") || StrContains(line, "fatal") ||
                              StrContains(line, "cannot find") || StrContains(line, "not found"))) {
      errors.emplace_back(Trim(line).substr(0, 400));
    }
  }
  if (errors.empty() && !lines.empty()) errors.push_back(lines.back().substr(0, 400));
  return errors.empty() ? Format("exit status {}", compile.exit_status) : Join(errors, "\n");
}

// The files on which the result depends: the headers read, the files linked, and the host's
// compiler.
std::set<std::string> InputFiles(const std::string& compiler, const ProcessResult& compile) {
  std::set<std::string> inputs;
  const std::string scratch = Environment("HOME");
  for (const std::string& word :
       Split(ReadFile("probe.d").value_or("") + compile.output, " \t\n\\()")) {
    if (word.starts_with('/') && !word.starts_with(scratch)) inputs.insert(word);
  }
  for (const std::string& folder : Split(kSystemPath, ":")) {
    for (const char* name : {"gcc", "g++", "as", "ld"}) inputs.insert(folder + "/" + name);
  }
  inputs.emplace(Trim(RunOrFail(ToolCommand({compiler, "-print-prog-name=cc1plus"})).value_or("")));
  return inputs;
}

StatusOr<probe::Result> Compile(const probe::Compile& request) {
  RETURN_IF_ERROR(WriteFileAtomically("probe.cu", request.source()));
  for (const auto& [header, file] : request.lent_headers()) {
    RETURN_IF_ERROR(MakeLinkInside(".", "lent/" + header, file));
  }
  const auto host = request.host_compiler().empty() ? FindProgram("g++", Environment("PATH"))
                                                    : request.host_compiler();
  if (!host.ok()) {
    return WithReason(Refused("there is no host compiler: g++ is not installed"),
                      v1::Check::NO_HOST_COMPILER);
  }
  ASSIGN_OR_RETURN(const std::string host_version,
                   RunOrFail(ToolCommand({*host, "-dumpfullversion", "-dumpversion"})));

  const std::string& root = request.toolkit();
  const std::string include = root + "/" + request.include_folder();
  Strings arguments;
  std::string compilers = Format("g++ {}", Trim(host_version));
  std::string action = "compiled it as host code, since the toolkit has no nvcc";
  if (request.has_nvcc()) {
    const std::string nvcc = root + "/bin/nvcc";
    ASSIGN_OR_RETURN(const std::string version, RunOrFail(ToolCommand({nvcc, "--version"})));
    const Strings words =
        Split(version.substr(std::min(version.find(", V"), version.size())), ", V\n");
    const std::string name = "nvcc " + (words.empty() ? "?" : words[0]);
    ASSIGN_OR_RETURN(Strings targets, ChooseTargets(nvcc, name, request));
    arguments = {nvcc, "-std=c++17", "-o", "probe", "-Xlinker", "--trace"};
    if (!request.host_compiler().empty()) arguments.push_back("-ccbin=" + *host);
    for (std::string& target : targets) {
      arguments.push_back(Format("-gencode=arch=compute_{0},code=sm_{0}", target));
      target.insert(0, "sm_");
    }
    compilers = Format("{} with {}", name, compilers);
    action = "compiled and linked a kernel for " + Join(targets);
  } else {
    arguments = {*host, "-xc++", "-std=c++17", "-I" + include, "-I" + include + "/cccl"};
    if (request.link_flags().empty()) {
      arguments.emplace_back("-fsyntax-only");
    } else {
      arguments.insert(arguments.end(), {"-o", "probe", "-Wl,--trace"});
      action = "compiled and linked a program with it";
    }
  }
  arguments.insert(arguments.begin() + 1, "-Ilent");
  arguments.insert(arguments.end(), {"-MD", "-MF", "probe.d", "probe.cu"});
  arguments.insert(arguments.end(), request.link_flags().begin(), request.link_flags().end());

  ASSIGN_OR_RETURN(const ProcessResult compile, Run(ToolCommand(arguments)));
  if (compile.exit_status != 0) return Refused("{} failed: {}", compilers, ErrorLines(compile));
  if (request.has_nvcc() && !Exists("probe"))
    return absl::UnknownError(compilers + " gave no error and no program");
  probe::Result result = ProbeResult(v1::Check::PASS, compilers + " " + action);
  for (const std::string& input : InputFiles(*host, compile)) result.add_inputs(input);
  return result;
}

}  // namespace

probe::Result ProbeCompiler(const probe::Compile& request) {
  const auto result = Compile(request);
  if (result.ok()) return *result;
  const Status& error = result.status();
  // The compiler reports a full disk only in its output, with libc's words for it.
  const bool is_disk_full = StrContains(MessageOf(error), std::strerror(ENOSPC));
  // Neither a slow machine nor a full /tmp says anything about the toolkit.
  const bool unknown = absl::IsDeadlineExceeded(error) || absl::IsUnknown(error) || is_disk_full;
  return ResultFromError(unknown ? v1::Check::UNKNOWN : v1::Check::FAIL, error);
}

}  // namespace gpuform::agent

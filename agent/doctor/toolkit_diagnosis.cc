#include "agent/doctor/toolkit_diagnosis.h"

#include <future>

#include "agent/diagnose/compile_probes.h"
#include "agent/host/layout.h"
#include "agent/inspect/settings.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Everything about a subject that can change the outcome of a compile.
std::string CompilerKey(const facts::Subject& subject) {
  std::string key = subject.root() + std::to_string(subject.user().uid());
  for (const facts::Setting& setting : subject.environment()) {
    if (setting.name().starts_with("NVCC_") || setting.name().starts_with("LD_") ||
        StrContains(setting.name(), "_PATH") || setting.name() == "CPATH") {
      key += setting.name() + "=" + setting.value() + "\n";
    }
  }
  return key;
}

bool HasErrors(const ProbedToolkit& probed, const facts::Machine& machine) {
  FindingSet findings;
  FindToolkitFaults(probed, machine, kError, {}, findings);
  return findings.HasError();
}

// Whether the probe can link as frameworks do. Otherwise it links as little as it can, so that a
// part which is known to be missing does not hide other faults.
KernelLinking LinkingFor(const facts::Toolkit& toolkit) {
  const auto is_lib64 = [](auto& part) { return part.name() == "lib64"; };
  const bool has_libraries = std::ranges::all_of(toolkit.missing_for_linking(), is_lib64);
  // Without lib64, naming the real library folder would hide that nvcc itself does not find it.
  const bool can_link = has_libraries && !Any(toolkit.missing(), is_lib64);
  return can_link ? KernelLinking::kLikeAFramework : KernelLinking::kNvccDefaults;
}

// Whether a source file can include this header of a bridge by itself.
bool IsIncludable(const std::string& header, const facts::Toolkit::Bridge& bridge) {
  if (const Component* component = ComponentWithHeader(header)) {
    // The kernel itself uses the compiler's own headers.
    if (component->tied_to_compiler) return false;
    if (header == component->headers.front() || header == "curand_kernel.h") return true;
  }
  return bridge.headers_size() == 1 && IsWord(header, "._/-") && header.ends_with(".h");
}

// Those of `wanted` that a compile would find, and what the toolkit borrows from another release.
Strings HeadersToProve(const facts::Toolkit& toolkit, Strings wanted) {
  std::erase_if(wanted, [&](auto& header) { return Contains(toolkit.absent_headers(), header); });
  for (const facts::Toolkit::Bridge& bridge : toolkit.bridges()) {
    if (Version::Of(bridge.donor_release()).Text(2) == toolkit.version()) continue;
    for (const std::string& header : bridge.headers()) {
      if (IsIncludable(header, bridge)) AddOnce(wanted, header);
    }
  }
  return wanted;
}

probe::Request CompileRequestFor(const facts::Toolkit& toolkit, const facts::Machine& machine,
                                 const Strings& headers) {
  probe::Request request;
  probe::Compile& compile = *request.mutable_compile() = KernelCompileRequest(
      Printable(toolkit.real()), Printable(toolkit.library_folder()), LinkingFor(toolkit), headers);
  compile.set_host_compiler(Printable(toolkit.host_compiler().path()));
  // A GPU that the toolkit does not know is a finding of its own, and must not hide the others.
  for (const uint32_t gpu : machine.capabilities()) {
    if (CompilesFor(Version::Of(toolkit.version()), gpu)) compile.add_capabilities(gpu);
  }
  return request;
}

Strings WheelToolkitsOf(const facts::Workload& workload) {
  return {workload.wheel_toolkits().begin(), workload.wheel_toolkits().end()};
}

void ReportNamedWithoutNvcc(const ProbedToolkit& probed, FindingSet& findings) {
  const bool is_empty = probed.toolkit.components().empty();
  findings.Add(
      ErrorIf(is_empty), FindingId::kToolkitIncomplete, probed.name, probed.name + " has no nvcc",
      is_empty ? "It holds no part of a CUDA toolkit." : "Nothing can be compiled with it.",
      "Install the component nvcc, if it is needed.");
}

void ListToolkit(const ProbedToolkit& probed, bool is_default, v1::Report& report) {
  v1::InstalledToolkit& listed = *report.add_toolkits();
  listed.set_version(Printable(probed.toolkit.version()));
  listed.set_release(Printable(probed.toolkit.release()));
  listed.set_path(Printable(probed.name));
  listed.set_layout(probed.toolkit.layout());
  listed.set_is_default(is_default);
  *listed.mutable_components() = probed.toolkit.components();
}

}  // namespace

struct ToolkitDiagnosis::Demands {
  Demands(const facts::Subject& subject, const facts::Workload& workload)
      : severity(ErrorIf(subject.name().empty() && workload.compilers().empty())),
        rule(workload.toolkit_rule()) {
    for (const facts::Workload::Compiler& compiler : workload.compilers()) {
      if (compiler.essential()) severity = kError;
      for (const std::string& header : compiler.headers()) {
        AddOnce(usual_headers, header);
        AddOnce(all_headers, header);
      }
      for (const std::string& header : compiler.rarer_headers()) AddOnce(all_headers, header);
      if (!ValueOf(subject.environment(), compiler.nvcc_variable()).empty())
        rule += Format(". {} changes only the compile command", compiler.nvcc_variable());
    }
  }

  // How bad a fault of the toolkit is: an error if a package cannot do without a compiler, or the
  // caller's own CUDA_HOME is all that there is to diagnose.
  Severity severity;
  // Why the packages pick that toolkit, for people.
  std::string rule;
  Strings usual_headers;
  // With those that only some modules include.
  Strings all_headers;
};

std::optional<ProbedToolkit> ToolkitDiagnosis::Read(const std::string& path,
                                                    const facts::Subject& subject,
                                                    const Strings& headers, FindingSet& findings) {
  facts::Job job = runner_.NewJob(facts::Job::TOOLKIT, subject);
  job.set_path(path);
  job.mutable_headers()->Assign(headers.begin(), headers.end());
  // Findings use the toolkit's versioned name, so that one fault under two paths is one finding.
  std::string name = path;
  for (const facts::Machine::Alias& alias : runner_.machine.toolkit_aliases()) {
    if (subject.root().empty() && Split(alias.path(), "/") == Split(path, "/")) name = alias.name();
  }
  const std::string key = job.SerializeAsString();
  if (!surveys_.contains(key)) surveys_.emplace(key, runner_.RunJob(job, {path}));
  const StatusOr<facts::Answer>& answer = surveys_.at(key);
  if (answer.ok()) return ProbedToolkit{answer->toolkit(), name};
  findings.AddUnknownCheck(CheckId::kToolkitRead, name, answer.status());
  return std::nullopt;
}

std::vector<ProbedToolkit> ToolkitDiagnosis::ReadAll(const facts::Subject& subject, Strings paths,
                                                     const Strings& headers) {
  for (const auto& alias : runner_.machine.toolkit_aliases()) {
    if (subject.root().empty() && alias.path() == alias.name())
      paths.insert(paths.begin(), alias.path());
  }
  std::vector<ProbedToolkit> toolkits;
  for (const std::string& path : paths) {
    FindingSet ignored;
    if (auto probed = Read(path, subject, headers, ignored)) toolkits.push_back(*std::move(probed));
  }
  return toolkits;
}

void ToolkitDiagnosis::OfferDefault(const facts::Subject& caller, FindingSet& findings) {
  for (v1::Finding& finding : *findings.report().mutable_findings()) {
    // A remedy that is there already was chosen for a service's needs, which come first.
    if (finding.id() != FindingId::kToolkitLink || finding.subject() != Layout().DefaultToolkit() ||
        finding.has_remedy()) {
      continue;
    }
    if (const auto best = Recommend(caller, {}, ReadAll(caller, {}, {}), {}))
      OfferRemedy(finding, v1::Remedy::DEFAULT, best->name);
  }
}

void ToolkitDiagnosis::Compile(const facts::Subject& subject, const Strings& headers,
                               ProbedToolkit& probed) {
  const facts::Toolkit& toolkit = probed.toolkit;
  if (!toolkit.has_nvcc() || !runner_.MayRunProbes(subject)) return;
  const Strings includes = HeadersToProve(toolkit, headers);
  // The two compiles run side by side. Each is skipped if its result is known or under way.
  std::map<std::string, std::future<probe::Result>> runs;
  const auto start = [&](const Strings& included) {
    const probe::Request request = CompileRequestFor(toolkit, runner_.machine, included);
    std::string key = CompilerKey(subject) + request.SerializeAsString();
    if (!compiles_.contains(key) && !runs.contains(key)) {
      runs[key] = std::async(std::launch::async, [&, request] {
        return runner_.RunProbeAs(request, subject, {toolkit.real()});
      });
    }
    return key;
  };
  const std::string kernel_key = start({});
  const std::string headers_key = start(includes);
  for (auto& [key, run] : runs) compiles_[key] = run.get();
  probed.kernel = compiles_[kernel_key];
  if (!includes.empty() && Passed(probed.kernel)) probed.headers = compiles_[headers_key];
}

void ToolkitDiagnosis::ProbeNvrtc(const facts::Subject& caller, ProbedToolkit& probed) {
  const Strings files(probed.toolkit.nvrtc().begin(), probed.toolkit.nvrtc().end());
  if (files.empty() || !StrContains(files.back(), "/libnvrtc.so") || !runner_.MayRunProbes(caller))
    return;
  probe::Request request;
  probe::Load& load = *request.mutable_load();
  load.set_library(Printable(files.back()));
  if (files.size() > 1) load.add_preload(Printable(files[0]));
  load.set_compile_with_nvrtc(true);
  probed.nvrtc = runner_.RunProbeAs(request, caller, files);
  if (Passed(probed.nvrtc)) nvrtcs_.insert(nvrtcs_.begin(), files);
}

std::optional<ProbedToolkit> ToolkitDiagnosis::Recommend(const facts::Subject& subject,
                                                         const facts::Workload& workload,
                                                         std::vector<ProbedToolkit> candidates,
                                                         const Strings& headers) {
  const facts::Machine& machine = runner_.machine;
  const ArchNeed need = ArchNeedOf(workload, machine);
  std::erase_if(candidates, [&](auto& one) {
    return !one.toolkit.has_nvcc() || one.toolkit.version().empty() ||
           !need.IsMetBy(one.toolkit.version());
  });
  // Best first: one that the driver supports, with no known error, of the workload's CUDA major,
  // with the most headers, and then the oldest.
  const auto rank = [&](const ProbedToolkit& one) {
    const Version version = Version::Of(one.toolkit.version());
    const bool too_new = !machine.gpus().driver().empty() &&
                         MinimumDriverFor(version[0]) > Version::Of(machine.gpus().driver())[0];
    return std::tuple(too_new, HasErrors(one, machine),
                      version[0] != Version::Of(workload.cuda())[0],
                      one.toolkit.absent_headers_size(), version);
  };
  std::stable_sort(candidates.begin(), candidates.end(),
                   [&](auto& a, auto& b) { return rank(a) < rank(b); });
  for (ProbedToolkit& candidate : candidates) {
    Compile(subject, headers, candidate);
    if (!HasErrors(candidate, machine)) return candidate;
  }
  return candidates.empty() ? std::nullopt : std::optional(candidates[0]);
}

void ToolkitDiagnosis::ReportUsedToolkit(const facts::Workload& workload, const ProbedToolkit& used,
                                         const std::vector<ProbedToolkit>& others,
                                         Severity severity, FindingSet& findings) const {
  const facts::Machine& machine = runner_.machine;
  FindToolkitFaults(used, machine, severity, runner_.options.own_links, findings);
  FindUnmetNeeds(workload, used, others, machine, findings);
  FindOldDriver(machine, used.name, used.toolkit.version(), workload.compat_driver(), severity,
                findings);
}

void ToolkitDiagnosis::ReportUnfitChoice(const facts::Subject& subject,
                                         const facts::Workload& workload, const Demands& demands,
                                         const ProbedToolkit& picked, v1::Finding* broken_link,
                                         FindingSet& findings) {
  const std::vector<ProbedToolkit> others =
      ReadAll(subject, WheelToolkitsOf(workload), demands.all_headers);
  const auto recommended = Recommend(subject, workload, others, demands.usual_headers);
  const ProbedToolkit* better = recommended ? &*recommended : nullptr;
  if (picked.toolkit.has_nvcc()) {
    const ArchNeed need = ArchNeedOf(workload, runner_.machine);
    // A package that asks for a family target refuses to load at all, whether or not it compiles.
    ReportUnfitToolkit(need, picked, demands.rule, better,
                       need.family_user.empty() ? demands.severity : kError, findings);
  } else if (broken_link == nullptr) {
    ReportMissingNvcc(workload, picked, better, demands.severity, findings);
  } else if (better != nullptr) {
    const bool is_default = picked.name == Layout().DefaultToolkit();
    OfferRemedy(*broken_link, is_default ? v1::Remedy::DEFAULT : v1::Remedy::USE, better->name);
  }
  if (better != nullptr) {
    ReportUsedToolkit(workload, *better, others, demands.severity, findings);
  } else if (picked.toolkit.has_nvcc()) {
    FindUnmetNeeds(workload, picked, others, runner_.machine, findings);
  }
}

facts::Toolkit ToolkitDiagnosis::ForSubject(const facts::Subject& subject,
                                            const facts::Workload& workload, FindingSet& findings) {
  if (!workload.compat_driver().empty()) compat_driver_ = workload.compat_driver();
  if (workload.compilers().empty() && !workload.toolkit_is_named()) return {};
  const Demands demands(subject, workload);
  std::optional<ProbedToolkit> read =
      Read(workload.toolkit(), subject, demands.all_headers, findings);
  if (!read) return {};
  ProbedToolkit& picked = *read;

  // A /usr/local/cuda that is simply absent is no broken link.
  const bool is_expected = workload.toolkit_is_named() || picked.toolkit.chain_size() > 1;
  v1::Finding* broken_link = nullptr;
  if (picked.toolkit.real().empty() && is_expected) {
    FindToolkitFaults(picked, runner_.machine, demands.severity, {}, findings);
    broken_link = &*findings.report().mutable_findings()->rbegin();
    AddDetail(*broken_link, "picked", demands.rule);
  }
  if (workload.compilers().empty()) return picked.toolkit;

  if (!picked.toolkit.has_nvcc() ||
      !ArchNeedOf(workload, runner_.machine).IsMetBy(picked.toolkit.version())) {
    ReportUnfitChoice(subject, workload, demands, picked, broken_link, findings);
    return picked.toolkit;
  }
  std::vector<ProbedToolkit> donors;
  if (picked.toolkit.own_headers_size() < std::ssize(demands.all_headers))
    donors = ReadAll(subject, WheelToolkitsOf(workload), demands.all_headers);
  Compile(subject, demands.usual_headers, picked);
  ReportUsedToolkit(workload, picked, donors, demands.severity, findings);
  return picked.toolkit;
}

void ToolkitDiagnosis::ForHost(const std::string& path, const facts::Subject& caller, bool is_named,
                               FindingSet& findings) {
  const facts::Machine& machine = runner_.machine;
  std::optional<ProbedToolkit> read = Read(path, caller, {}, findings);
  if (!read) return;
  ProbedToolkit& probed = *read;
  const facts::Toolkit& toolkit = probed.toolkit;
  Compile(caller, {}, probed);
  FindToolkitFaults(probed, machine, kError, runner_.options.own_links, findings);
  if (toolkit.real().empty()) {
    if (path == Layout().DefaultToolkit()) OfferDefault(caller, findings);
    return;
  }
  if (is_named && !toolkit.has_nvcc()) ReportNamedWithoutNvcc(probed, findings);
  const bool is_default = Any(machine.toolkit_aliases(), [&](auto& one) {
    return one.path() == Layout().DefaultToolkit() && one.name() == probed.name;
  });
  ProbeNvrtc(caller, probed);
  FindToolkitLoaderFaults(probed, is_default, findings);
  FindOldDriver(machine, probed.name, toolkit.version(), compat_driver_,
                ErrorIf(is_named || is_default), findings);
  // An old toolkit that nothing would pick may stay for other GPUs' sake.
  const bool is_on_path =
      Contains(Split(ValueOf(caller.environment(), "PATH"), ":"), path + "/bin");
  const bool may_be_picked = is_named || is_default || is_on_path;
  const ArchNeed need = ArchNeedOf({}, machine);
  if (toolkit.has_nvcc() && may_be_picked && !need.IsMetBy(toolkit.version())) {
    const auto better = Recommend(caller, {}, ReadAll(caller, {}, {}), {});
    ReportUnfitToolkit(need, probed, "", better ? &*better : nullptr, ErrorIf(is_named), findings);
  }
  ListToolkit(probed, is_default, findings.report());
}

}  // namespace gpuform::agent

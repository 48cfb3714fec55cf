#include "agent/doctor/toolkit_trials.h"

#include <future>

#include "agent/host/layout.h"
#include "agent/inspect/probes.h"
#include "agent/inspect/settings.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// What of a subject can change the outcome of a compile.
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

bool HasErrors(const ToolkitTrial& trial, const facts::Machine& machine) {
  FindingSet notes;
  FindToolkitFaults(trial, machine, kError, {}, notes);
  return notes.HasError();
}

}  // namespace

std::optional<ToolkitTrial> ToolkitTrials::Read(const std::string& path,
                                                const facts::Subject& subject,
                                                const Strings& headers, FindingSet& notes) {
  facts::Job job = clinic_.NewJob(facts::Job::TOOLKIT, subject);
  job.set_path(path);
  job.mutable_headers()->Assign(headers.begin(), headers.end());
  // The name by which the host knows it, so that one fault under two names is one finding.
  std::string name = path;
  for (const facts::Machine::Alias& alias : clinic_.machine.toolkit_aliases()) {
    if (subject.root().empty() && Split(alias.path(), "/") == Split(path, "/")) name = alias.name();
  }
  const std::string key = job.SerializeAsString();
  if (!surveys_.contains(key)) surveys_.emplace(key, clinic_.Ask(job, {path}));
  const StatusOr<facts::Answer>& answer = surveys_.at(key);
  if (answer.ok()) return ToolkitTrial{answer->toolkit(), name};
  notes.Unknown("toolkit.read", name, MessageOf(answer.status()));
  return std::nullopt;
}

std::vector<ToolkitTrial> ToolkitTrials::ReadAll(const facts::Subject& subject, Strings paths,
                                                 const Strings& headers) {
  for (const auto& alias : clinic_.machine.toolkit_aliases()) {
    if (subject.root().empty() && alias.path() == alias.name())
      paths.insert(paths.begin(), alias.path());
  }
  std::vector<ToolkitTrial> trials;
  for (const std::string& path : paths) {
    FindingSet ignored;
    if (auto trial = Read(path, subject, headers, ignored)) trials.push_back(*std::move(trial));
  }
  return trials;
}

void ToolkitTrials::OfferDefault(const facts::Subject& caller, FindingSet& notes) {
  for (v1::Finding& finding : *notes.report().mutable_findings()) {
    // A service's needs come first.
    if (finding.id() != "toolkit.link" || finding.subject() != Layout().DefaultToolkit() ||
        finding.has_remedy()) {
      continue;
    }
    if (const auto best = Recommend(caller, {}, ReadAll(caller, {}, {}), {}))
      Offer(finding, v1::Remedy::DEFAULT, best->name);
  }
}

void ToolkitTrials::Compile(const facts::Subject& subject, const Strings& headers,
                            ToolkitTrial& trial) {
  const facts::Toolkit& toolkit = trial.toolkit;
  if (!toolkit.has_nvcc() || !clinic_.MayRun(subject)) return;
  probe::Request request;
  probe::Compile& compile = *request.mutable_compile();
  compile.set_toolkit(Printable(toolkit.real()));
  compile.set_has_nvcc(true);
  compile.set_host_compiler(Printable(toolkit.host_compiler().path()));
  // A GPU that it does not know is a finding of its own, and must not hide the others.
  for (const uint32_t gpu : clinic_.machine.capabilities()) {
    if (CompilesFor(Version::Of(toolkit.version()), gpu)) compile.add_capabilities(gpu);
  }
  // Naming lib/ would hide that nvcc itself looks only in lib64/.
  const bool links = !Any(toolkit.missing(), [](auto& part) {
    return part.name() == "lib64";
  }) && !Any(toolkit.missing_for_linking(), [](auto& part) { return part.name() != "lib64"; });
  const std::string lib = Printable(toolkit.real() + "/" + toolkit.library_folder());
  for (const std::string& flag :
       links ? Strings{"-L" + lib, "-L" + lib + "/stubs", "-lcudart", "-lcuda"}
             : Strings{"-Xlinker=--unresolved-symbols=ignore-all"}) {
    compile.add_link_flags(flag);
  }
  Strings includes = headers;
  std::erase_if(includes, [&](auto& header) { return Contains(toolkit.absent_headers(), header); });
  for (const facts::Toolkit::Bridge& bridge : toolkit.bridges()) {
    if (Version::Of(bridge.donor_release()).Text(2) == toolkit.version()) continue;
    for (const std::string& header : bridge.headers()) {
      const Component* component = ComponentWithHeader(header);
      if (component != nullptr && component->tied_to_compiler) continue;
      const bool is_entry = component != nullptr &&
                            (header == component->headers.front() || header == "curand_kernel.h");
      if (is_entry ||
          (bridge.headers_size() == 1 && IsWord(header, "._/-") && header.ends_with(".h")))
        AddOnce(includes, header);
    }
  }
  std::string with_headers = kTestKernel;
  for (const std::string& header : includes) with_headers += Format("#include <{}>\n", header);

  std::map<std::string, std::future<probe::Result>> runs;
  const auto start = [&](const std::string& source) {
    compile.set_source(source);
    const std::string key = CompilerKey(subject) + request.SerializeAsString();
    if (!compiles_.contains(key) && !runs.contains(key)) {
      runs[key] = std::async(std::launch::async, [&, request] {
        return clinic_.Probe(request, subject, {toolkit.real()});
      });
    }
    return key;
  };
  const std::string kernel = start(kTestKernel);
  const std::string with = start(with_headers);
  for (auto& [key, run] : runs) compiles_[key] = run.get();
  trial.kernel = compiles_[kernel];
  if (!includes.empty() && trial.kernel->result() == v1::Check::PASS)
    trial.headers = compiles_[with];
}

std::optional<ToolkitTrial> ToolkitTrials::Recommend(const facts::Subject& subject,
                                                     const facts::Workload& workload,
                                                     std::vector<ToolkitTrial> candidates,
                                                     const Strings& headers) {
  const facts::Machine& machine = clinic_.machine;
  const ArchNeed need = NeedOf(workload, machine);
  std::erase_if(candidates, [&](auto& one) {
    return !one.toolkit.has_nvcc() || one.toolkit.version().empty() ||
           !need.IsMetBy(one.toolkit.version());
  });
  const auto rank = [&](const ToolkitTrial& one) {
    const Version version = Version::Of(one.toolkit.version());
    const bool too_new = !machine.gpus().driver().empty() &&
                         LowestDriver(version[0]) > Version::Of(machine.gpus().driver())[0];
    return std::tuple(too_new, HasErrors(one, machine),
                      version[0] != Version::Of(workload.cuda())[0],
                      one.toolkit.absent_headers_size(), version);
  };
  std::stable_sort(candidates.begin(), candidates.end(),
                   [&](auto& a, auto& b) { return rank(a) < rank(b); });
  for (ToolkitTrial& candidate : candidates) {
    Compile(subject, headers, candidate);
    if (!HasErrors(candidate, machine)) return candidate;
  }
  return candidates.empty() ? std::nullopt : std::optional(candidates[0]);
}

facts::Toolkit ToolkitTrials::ForSubject(const facts::Subject& subject,
                                         const facts::Workload& workload, FindingSet& notes) {
  const facts::Machine& machine = clinic_.machine;
  if (!workload.compat_driver().empty()) compat_ = workload.compat_driver();
  const bool is_chosen = workload.toolkit_rule().ends_with("names it");
  if (workload.compilers().empty() && !is_chosen) return {};
  Strings usual;
  Strings all;
  Severity severity = subject.name().empty() && workload.compilers().empty() ? kError : kWarning;
  const std::string& path = workload.toolkit();
  std::string rule = workload.toolkit_rule();
  for (const facts::Workload::Compiler& compiler : workload.compilers()) {
    if (compiler.essential()) severity = kError;
    for (const std::string& header : compiler.headers()) {
      AddOnce(usual, header);
      AddOnce(all, header);
    }
    for (const std::string& header : compiler.rarer_headers()) AddOnce(all, header);
    if (!ValueOf(subject.environment(), compiler.nvcc_variable()).empty()) {
      rule += Format(". {} changes only the compile command", compiler.nvcc_variable());
    }
  }
  auto picked = Read(path, subject, all, notes);
  if (!picked) return {};
  const bool dangles =
      picked->toolkit.real().empty() && (is_chosen || picked->toolkit.chain_size() > 1);
  v1::Finding* broken_link = nullptr;
  if (dangles) {
    FindToolkitFaults(*picked, machine, severity, {}, notes);
    broken_link = &*notes.report().mutable_findings()->rbegin();
    AddDetail(*broken_link, "picked", rule);
  }
  if (workload.compilers().empty()) return picked->toolkit;

  const ArchNeed need = NeedOf(workload, machine);
  const bool fits = picked->toolkit.has_nvcc() && need.IsMetBy(picked->toolkit.version());
  std::vector<ToolkitTrial> others;
  if (!fits || picked->toolkit.own_headers_size() < std::ssize(all)) {
    others =
        ReadAll(subject, {workload.wheel_toolkits().begin(), workload.wheel_toolkits().end()}, all);
  }
  if (fits) Compile(subject, usual, *picked);
  const std::optional<ToolkitTrial> judged =
      fits ? picked : Recommend(subject, workload, others, usual);
  const ToolkitTrial* better = judged ? &*judged : nullptr;
  if (broken_link != nullptr && better != nullptr) {
    const bool is_default = picked->name == Layout().DefaultToolkit();
    Offer(*broken_link, is_default ? v1::Remedy::DEFAULT : v1::Remedy::USE, better->name);
  }
  if (!picked->toolkit.has_nvcc() && !dangles)
    ReportNoCompiler(workload, *picked, better, severity, notes);
  if (picked->toolkit.has_nvcc() && !fits)
    ReportArch(need, *picked, rule, better, need.family_user.empty() ? severity : kError, notes);
  if (judged) {
    FindToolkitFaults(*judged, machine, severity, clinic_.consultation.own_links, notes);
    FindUnmetNeeds(workload, *judged, others, machine, notes);
    FindOldDriver(machine, judged->name, judged->toolkit.version(), workload.compat_driver(),
                  severity, notes);
  } else if (picked->toolkit.has_nvcc()) {
    FindUnmetNeeds(workload, *picked, others, machine, notes);
  }
  return picked->toolkit;
}

void ToolkitTrials::ForHost(const std::string& path, const facts::Subject& caller, bool named,
                            FindingSet& notes) {
  const facts::Machine& machine = clinic_.machine;
  auto trial = Read(path, caller, {}, notes);
  if (!trial) return;
  const facts::Toolkit& toolkit = trial->toolkit;
  const bool is_default = Any(machine.toolkit_aliases(), [&](auto& one) {
    return one.path() == Layout().DefaultToolkit() && one.name() == trial->name;
  });
  Compile(caller, {}, *trial);
  FindToolkitFaults(*trial, machine, kError, clinic_.consultation.own_links, notes);
  if (toolkit.real().empty()) {
    if (path == Layout().DefaultToolkit()) OfferDefault(caller, notes);
    return;
  }
  if (named && !toolkit.has_nvcc()) {
    notes.Add(toolkit.components().empty() ? kError : kWarning, "toolkit.incomplete", trial->name,
              trial->name + " has no nvcc",
              toolkit.components().empty() ? "It holds no part of a CUDA toolkit."
                                           : "Nothing can be compiled with it.",
              "Install the component nvcc, if it is needed.");
  }
  const Strings nvrtc(toolkit.nvrtc().begin(), toolkit.nvrtc().end());
  if (!nvrtc.empty() && StrContains(nvrtc.back(), "/libnvrtc.so") && clinic_.MayRun(caller)) {
    probe::Request request;
    request.mutable_load()->set_library(Printable(nvrtc.back()));
    if (nvrtc.size() > 1) request.mutable_load()->add_preload(Printable(nvrtc[0]));
    request.mutable_load()->set_compile_with_nvrtc(true);
    trial->nvrtc = clinic_.Probe(request, caller, nvrtc);
    if (trial->nvrtc->result() == v1::Check::PASS) nvrtcs_.insert(nvrtcs_.begin(), nvrtc);
  }
  FindToolkitLoaderFaults(*trial, is_default, notes);
  FindOldDriver(machine, trial->name, toolkit.version(), compat_,
                named || is_default ? kError : kWarning, notes);
  const ArchNeed need = NeedOf({}, machine);
  const bool on_path = Contains(Split(ValueOf(caller.environment(), "PATH"), ":"), path + "/bin");
  if (toolkit.has_nvcc() && !need.IsMetBy(toolkit.version()) && (named || is_default || on_path)) {
    const auto better = Recommend(caller, {}, ReadAll(caller, {}, {}), {});
    ReportArch(need, *trial, "", better ? &*better : nullptr, named ? kError : kWarning, notes);
  }
  v1::InstalledToolkit& listed = *notes.report().add_toolkits();
  listed.set_version(Printable(toolkit.version()));
  listed.set_release(Printable(toolkit.release()));
  listed.set_path(Printable(trial->name));
  listed.set_layout(toolkit.layout());
  listed.set_is_default(is_default);
  *listed.mutable_components() = toolkit.components();
}

}  // namespace gpuform::agent

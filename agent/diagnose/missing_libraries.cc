// Explains a library that the loader does not find: loader.unreachable if the host has a copy
// somewhere, and loader.missing if it has none.
#include <unistd.h>

#include "agent/diagnose/package_names.h"
#include "agent/diagnose/subject_faults.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/wheel_labels.h"

namespace gpuform::agent {
namespace {

// Who needs one missing soname.
struct LibraryDemand {
  Severity severity = kWarning;
  // The files that ask for it, and their packages.
  Strings files;
  Strings owners;
  // The CUDA major that the first of them is built for, or 0.
  uint32_t cuda_major = 0;
  // Other parts of the same library that are missing in the same way.
  Strings siblings;
};

struct CauseAndFix {
  std::string cause;
  std::string fix;
};

// The folder above a library's lib or lib64.
std::string PrefixOfLibrary(const std::string& library) {
  const std::string prefix = Parent(Parent(library));
  return BaseName(Parent(prefix)) == "targets" ? Parent(Parent(prefix)) : prefix;
}

// Only a CUDA library outside any environment may be made to load host-wide. An environment's lib,
// conda's above all, has its own OpenSSL and libstdc++, which would replace the system's.
bool MayLoadHostWide(const SubjectContext& context, const std::string& library) {
  const std::string prefix = PrefixOfLibrary(library);
  const bool in_environment = !SitePackagesOf(library).empty() ||
                              IsFolder(prefix + "/conda-meta") || Exists(prefix + "/pyvenv.cfg") ||
                              context.python.libraries.contains(library);
  return IsCudaLibrary(BaseName(library)) && !in_environment;
}

std::string AddToOwnLibraryPath(const SubjectContext& context, const std::string& folder) {
  const bool is_unit = context.subject.has_unit();
  return Format("Add {} to LD_LIBRARY_PATH for {} alone{}.", folder,
                is_unit ? context.subject.name() : "that program",
                is_unit ? ", in its unit or under its `environment` in the playbook" : "");
}

// `copy` is a file that would serve, if the loader looked there.
CauseAndFix ExplainUnreachable(const SubjectContext& context, const std::string& soname,
                               const std::string& copy) {
  const std::string folder = Parent(copy);
  if (const std::string conf = FindConfListing("/etc/ld.so.conf", folder); !conf.empty()) {
    return {Format("{} names that folder, but the loader reads only its cache, and ldconfig has "
                   "not been run since.",
                   conf),
            "Run ldconfig."};
  }
  if (BaseName(copy) != soname) {
    return {Format("The file is there, but the link {} to it is not.", soname),
            Format("Run `ldconfig -n {}`. {}", folder, AddToOwnLibraryPath(context, folder))};
  }
  const std::string searched =
      Format("not in the loader's cache, {} LD_LIBRARY_PATH, nor in an RPATH",
             context.Variable("LD_LIBRARY_PATH").empty() ? "nor in any" : "nor in");
  if (context.python.libraries.contains(copy)) {
    return {Format("{} put it in a folder that is {}, and nothing loads it first.",
                   context.Owner(copy), searched),
            AddToOwnLibraryPath(context, folder)};
  }
  CauseAndFix advice = {Format("That folder is {}.", searched),
                        AddToOwnLibraryPath(context, folder)};
  if (MayLoadHostWide(context, copy))
    advice.fix = Format("Add {} to the playbook's `libraries`. By hand: {}", soname, advice.fix);
  return advice;
}

// Unset unless a package's list of files has the library, which may be given by its path.
std::optional<CauseAndFix> ExplainRemoved(const SubjectContext& context,
                                          const std::string& library) {
  const std::string ending = "/" + std::string(BaseName(library));
  std::optional<CauseAndFix> advice;
  for (const auto* packages : {&context.python.distributions, &context.python.conda_packages}) {
    for (const Distribution& package : *packages) {
      for (const Distribution::File& file : package.files) {
        const std::string path = file.path.ends_with(ending) ? package.site + "/" + file.path : "";
        if (path.empty() || FileSize(path)) continue;
        advice = {Format("{} installed it as {}, and that file is gone.", package.Label(), path),
                  Format("Reinstall {}.", package.Label())};
        // A dangling link may lead to the file of another package.
        if (!Exists(path)) return advice;
      }
    }
  }
  return advice;
}

CauseAndFix ExplainAbsent(SubjectContext& context, const std::string& soname, uint32_t cuda_major) {
  if (IsDriverLibrary(soname)) {
    return {"It comes with NVIDIA's driver, not with a toolkit or a wheel.",
            context.machine.container().empty()
                ? "Install the driver's libraries in the version of the loaded kernel module."
                : "Start the container with the GPUs and the driver (docker run --gpus all)."};
  }
  if (IsTorchLibrary(soname)) {
    const Distribution* torch = context.python.Find("torch");
    if (torch == nullptr)
      return {"It is part of torch, which is not in this environment.",
              "Install torch, or name the environment with --python."};
    return {Format("It is part of torch, and {} has no such file. A build for the CPU has no CUDA "
                   "libraries.",
                   torch->Label()),
            "Install a CUDA build of torch."};
  }
  CauseAndFix advice = {"No copy is in this environment, in a toolkit or in the usual folders.",
                        HowToGetLibrary(BaseName(soname), cuda_major, context.machine)};
  if (const auto cached = context.model.cache().find(soname);
      cached != context.model.cache().end()) {
    advice.cause =
        Format("The loader's cache has it at {}, and that file is gone.", cached->second);
  }
  if (const Strings others = context.copies.OtherMajorsOf(soname);
      !others.empty() && !soname.ends_with(".so")) {
    advice.cause = Format(
        "The host has only {}. That is another ABI: no path change can help, and a link between "
        "the two would only hide the fault.",
        JoinSome(others, 2));
    if (const Distribution* owner = context.python.OwnerOf(others.back()))
      advice.cause += Format(" It came with {}.", owner->Label());
    if (const uint32_t major = CudaMajorOf(BaseName(others.back())); major != 0) {
      advice.fix = Format("Install that package's build for CUDA {}. Or: {}", major, advice.fix);
    }
  }
  return advice;
}

// Offers to have the loader find the first of `copies` that is safe to load host-wide.
void OfferRegistration(const SubjectContext& context, const std::string& soname,
                       const Strings& copies, v1::Finding& finding) {
  for (const std::string& copy : copies) {
    const std::string toolkit = PrefixOfLibrary(copy);
    if (!SitePackagesOf(copy).empty() || !BaseName(Parent(copy)).starts_with("lib") ||
        toolkit == "/usr")
      continue;
    const bool is_listed = !FindConfListing("/etc/ld.so.conf", Parent(copy)).empty();
    if (!is_listed && !MayLoadHostWide(context, copy)) continue;
    return OfferRemedy(finding, v1::Remedy::REGISTER, toolkit,
                       is_listed ? Strings() : Strings{soname});
  }
}

// Whether python.cuda has found one of `owners` to be built for another CUDA than torch.
bool IsBuiltForOtherCuda(const SubjectContext& context, const Strings& owners) {
  return Any(context.findings.all(), [&](const v1::Finding& one) {
    return one.id() == FindingId::kPythonCuda && Blocks(one) &&
           Any(owners, [&](auto& owner) { return Contains(one.involves(), Printable(owner)); });
  });
}

// Says that the subject's user may not read the library, or the folders that may hold it.
void AddDeniedAccess(const SubjectContext& context, bool exists, CauseAndFix& advice) {
  advice.cause = Format("The user {} may not read {}. {}", context.subject.user().name(),
                        JoinSome(context.model.denied()), exists ? "" : advice.cause);
  if (exists)
    advice.fix = "Let that user alone read it (setfacl), or install it where that user can.";
}

void ReportMissingLibrary(SubjectContext& context, const std::string& soname,
                          const LibraryDemand& need) {
  Strings copies = context.copies.Of(soname);
  const std::string beside = RealPath(Parent(need.files[0])).value_or("") + "/" + soname;
  if (copies.empty() && FileSize(beside)) copies = {beside};
  // With no copy in sight, any folder that could not be read may hold one.
  const Strings& denied = context.model.denied();
  const bool is_denied =
      copies.empty() ? !denied.empty() && !IsDriverLibrary(soname) : Contains(denied, copies[0]);
  // The service's own user may well see what this one cannot.
  if (is_denied && geteuid() != context.subject.user().uid()) {
    context.findings.AddCheck(CheckId::kLoaderResolve, soname, v1::Check::UNKNOWN,
                              Format("this user may not read {}", JoinSome(denied)),
                              v1::Check::ACCESS_DENIED);
    return;
  }
  const bool exists =
      !copies.empty() && (is_denied || !absl::IsNotFound(context.model.Read(copies[0]).status()));
  CauseAndFix advice = exists ? ExplainUnreachable(context, soname, copies[0])
                              : ExplainAbsent(context, soname, need.cuda_major);
  // A copy elsewhere is no cure for a file that the environment has lost.
  advice = ExplainRemoved(context, soname).value_or(advice);
  if (is_denied) AddDeniedAccess(context, exists, advice);
  const std::string what = need.siblings.empty()
                               ? soname + ", which is"
                               : Format("{} and {} more, which are", soname, need.siblings.size());
  const std::string summary =
      Format("{} {} {} {}", JoinSome(need.owners), need.owners.size() == 1 ? "needs" : "need", what,
             exists ? "on this host but out of the loader's reach" : "not on this host");
  v1::Finding& finding = context.findings.Add(
      need.severity, exists ? FindingId::kLoaderUnreachable : FindingId::kLoaderMissing, soname,
      summary, advice.cause, advice.fix);
  AddDetail(finding, "file", JoinSome(need.files, 1));
  for (const std::string& sibling : need.siblings) AddFileDetail(finding, "also", sibling);
  AddInvolved(finding, need.files);
  if (is_denied) AddInvolved(finding, denied);
  AddInvolved(finding, copies);
  if (const auto cached = context.model.cache().find(soname); cached != context.model.cache().end())
    AddInvolved(finding, {cached->second});
  if (exists) {
    AddDetail(finding, "found", JoinSome(copies, 2));
    if (!is_denied && need.severity == kError) OfferRegistration(context, soname, copies, finding);
    return;
  }
  AddInvolved(finding, context.copies.OtherMajorsOf(soname));
  if ((IsCudaLibrary(soname) || IsTorchLibrary(soname)) &&
      IsBuiltForOtherCuda(context, need.owners))
    finding.add_caused_by(Name(FindingId::kPythonCuda));
}

// The one CUDA major that a package is built for, or 0. TensorFlow links no CUDA library, and shows
// its major only in the names of the wheels that it requires.
uint32_t CudaMajorFor(SubjectContext& context, const Distribution& package) {
  std::set<uint32_t> majors;
  if (const auto build = context.builds.find(&package); build != context.builds.end())
    majors = build->second.majors;
  if (majors.empty()) {
    for (const Requirement& one : package.requirements)
      majors.insert(Version::Of(CudaInName(one.name))[0]);
    majors.erase(0);
  }
  return majors.size() == 1 ? *majors.begin() : 0;
}

// Attempts come with the worst first, and those that are less sure add nothing to such a demand.
void AddDemand(SubjectContext& context, const LoadAttempt& attempt, const LoadedFile& requester,
               LibraryDemand& need) {
  const bool is_used = attempt.role != LoadAttempt::Role::kPlugIn || attempt.links_torch;
  const Severity severity = std::max(ErrorIf(is_used), attempt.worst);
  if (severity > need.severity) return;
  need.severity = severity;
  // Python itself opens a file only for a package, which a trial has named already.
  const bool is_python = !context.python.location.prefix.empty() && &requester == &attempt.File(0);
  if (is_python && !need.owners.empty()) return;
  const Distribution* owner = context.python.OwnerOf(requester.path);
  std::string label = context.Owner(requester.path);
  std::string file = requester.path;
  // ctypes opens a library on behalf of the Python code that calls it.
  if (attempt.seen_in != nullptr && StrContains(BaseName(file), "ctypes")) {
    const facts::Trial::Step& step = *attempt.seen_in->step;
    owner = context.python.Find(step.package());
    label = owner != nullptr ? owner->Label() : context.subject.name();
    if (!step.frames().empty()) file = *step.frames().rbegin();
  }
  AddOnce(need.files, file);
  AddOnce(need.owners, label);
  if (need.cuda_major == 0 && owner != nullptr) need.cuda_major = CudaMajorFor(context, *owner);
}

// A library such as Abseil comes in dozens of parts, and the lack of it is one cause.
void MergeSiblings(SubjectContext& context, std::map<std::string, LibraryDemand>& needs) {
  std::map<std::tuple<std::string, Severity>, LibraryDemand*> firsts;
  for (auto entry = needs.begin(); entry != needs.end();) {
    auto& [soname, need] = *entry;
    // So is a folder of the environment that is out of reach. A copy elsewhere has its own remedy.
    const Strings copies = context.copies.Of(soname);
    std::string cause = copies.empty() ? ProjectOfLibrary(soname) : soname;
    if (!copies.empty() && context.python.libraries.contains(copies[0])) cause = Parent(copies[0]);
    LibraryDemand*& first = firsts[{cause, need.severity}];
    if (first == nullptr) {
      first = &need;
      ++entry;
      continue;
    }
    first->siblings.push_back(soname);
    for (const std::string& owner : need.owners) AddOnce(first->owners, owner);
    entry = needs.erase(entry);
  }
}

}  // namespace

void ExplainMissingLibraries(SubjectContext& context, const std::vector<LoadAttempt>& attempts) {
  std::map<std::string, LibraryDemand> needs;
  for (const LoadAttempt& attempt : attempts) {
    for (const LoadFault& fault : attempt.load.faults) {
      const LoadedFile& requester = attempt.File(fault.requester);
      // If the requester is itself a copy that the loader did not find, making it reachable also
      // makes its neighbours so.
      const bool is_reached_with_asker = requester.route == Route::kSubstitute &&
                                         Exists(Parent(requester.path) + "/" + fault.library);
      if (fault.kind != LoadFault::Kind::kNotFound || is_reached_with_asker) continue;
      LibraryDemand& need = needs[fault.library];
      AddDemand(context, attempt, requester, need);
    }
  }
  MergeSiblings(context, needs);
  for (const auto& [soname, need] : needs) ReportMissingLibrary(context, soname, need);
}

}  // namespace gpuform::agent

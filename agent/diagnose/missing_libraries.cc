// loader.unreachable and loader.missing.
#include <unistd.h>

#include "agent/diagnose/examination.h"
#include "agent/diagnose/package_names.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

struct Need {
  Severity severity = kWarning;
  // Files, and the distributions or names by which people know them.
  Strings files;
  Strings owners;
};

struct Advice {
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
bool MayLoadHostWide(const Examination& exam, const std::string& library) {
  const std::string prefix = PrefixOfLibrary(library);
  const bool in_environment = !SiteOf(library).empty() || IsFolder(prefix + "/conda-meta") ||
                              Exists(prefix + "/pyvenv.cfg") ||
                              exam.python.libraries.contains(library);
  return IsCudaLibrary(BaseName(library)) && !in_environment;
}

std::string AddToOwnLibraryPath(const Examination& exam, const std::string& folder) {
  const bool is_unit = exam.subject.has_unit();
  return Format("Add {} to LD_LIBRARY_PATH for {} alone{}.", folder,
                is_unit ? exam.subject.name() : "that program",
                is_unit ? ", in its unit or under its `environment` in the playbook" : "");
}

Advice WhyUnreachable(const Examination& exam, const std::string& soname, const std::string& copy) {
  const std::string folder = Parent(copy);
  if (const std::string conf = ConfThatNames("/etc/ld.so.conf", folder); !conf.empty()) {
    return {Format("{} names that folder, but the loader reads only its cache, and ldconfig has "
                   "not been run since.",
                   conf),
            "Run ldconfig."};
  }
  if (BaseName(copy) != soname) {
    return {Format("The file is there, but the link {} to it is not.", soname),
            Format("Run `ldconfig -n {}`. {}", folder, AddToOwnLibraryPath(exam, folder))};
  }
  const std::string searched =
      Format("not in the loader's cache, {} LD_LIBRARY_PATH, nor in an RPATH",
             exam.Variable("LD_LIBRARY_PATH").empty() ? "nor in any" : "nor in");
  if (exam.python.libraries.contains(copy)) {
    return {Format("{} put it in a folder that is {}, and nothing loads it first.",
                   exam.Owner(copy), searched),
            AddToOwnLibraryPath(exam, folder)};
  }
  Advice advice = {Format("That folder is {}.", searched), AddToOwnLibraryPath(exam, folder)};
  if (MayLoadHostWide(exam, copy))
    advice.fix = Format("Add {} to the playbook's `libraries`. By hand: {}", soname, advice.fix);
  return advice;
}

Advice WhyMissing(Examination& exam, const std::string& soname) {
  if (IsDriverLibrary(soname)) {
    return {"It comes with NVIDIA's driver, not with a toolkit or a wheel.",
            exam.machine.container().empty()
                ? "Install the driver's libraries in the version of the loaded kernel module."
                : "Start the container with the GPUs and the driver (docker run --gpus all)."};
  }
  if (IsTorchLibrary(soname)) {
    const Distribution* torch = exam.python.Find("torch");
    if (torch == nullptr)
      return {"It is part of torch, which is not in this environment.",
              "Install torch, or name the environment with --python."};
    return {Format("It is part of torch, and {} has no such file. A build for the CPU has no CUDA "
                   "libraries.",
                   torch->Label()),
            "Install a CUDA build of torch."};
  }
  Advice advice = {"No copy is in this environment, in a toolkit or in the usual folders.",
                   HowToGetLibrary(soname, exam.machine)};
  if (const auto cached = exam.model.cache().find(soname); cached != exam.model.cache().end()) {
    advice.cause =
        Format("The loader's cache has it at {}, and that file is gone.", cached->second);
  }
  if (const Strings others = exam.copies.OtherMajorsOf(soname);
      !others.empty() && !soname.ends_with(".so")) {
    advice.cause = Format(
        "The host has only {}. That is another ABI: no path change can help, and a link between "
        "the two would only hide the fault.",
        JoinSome(others, 2));
    if (const uint32_t major = CudaMajorOf(BaseName(others.back())); major != 0) {
      advice.fix = Format("Install that package's build for CUDA {}. Or: {}", major, advice.fix);
    }
  }
  return advice;
}

void OfferRegistration(const Examination& exam, const std::string& soname, const Strings& copies,
                       v1::Finding& finding) {
  for (const std::string& copy : copies) {
    const std::string toolkit = PrefixOfLibrary(copy);
    if (!SiteOf(copy).empty() || !BaseName(Parent(copy)).starts_with("lib") || toolkit == "/usr")
      continue;
    const bool listed = !ConfThatNames("/etc/ld.so.conf", Parent(copy)).empty();
    if (!listed && !MayLoadHostWide(exam, copy)) continue;
    return Offer(finding, v1::Remedy::REGISTER, toolkit, listed ? Strings() : Strings{soname});
  }
}

void Explain(Examination& exam, const std::string& soname, const Need& need) {
  const std::string who =
      Format("{} {}", JoinSome(need.owners), need.owners.size() == 1 ? "needs" : "need");
  Strings copies = exam.copies.Of(soname);
  const std::string beside = RealPath(Parent(need.files[0])).value_or("") + "/" + soname;
  if (copies.empty() && FileSize(beside)) copies = {beside};
  const Strings& denied = exam.model.denied();
  const bool hidden =
      !copies.empty() ? Contains(denied, copies[0]) : !denied.empty() && !IsDriverLibrary(soname);
  // The service's own user may well see what this one cannot.
  if (hidden && geteuid() != exam.subject.user().uid()) {
    return exam.notes.Unknown("loader.resolve", soname,
                              Format("this user may not read {}", JoinSome(denied)));
  }
  const bool exists =
      !copies.empty() && (hidden || !absl::IsNotFound(exam.model.Read(copies[0]).status()));
  Advice advice = exists ? WhyUnreachable(exam, soname, copies[0]) : WhyMissing(exam, soname);
  if (hidden)
    advice.cause = Format("The user {} may not read {}. {}", exam.subject.user().name(),
                          JoinSome(denied), exists ? "" : advice.cause);
  if (hidden && exists)
    advice.fix = "Let that user alone read it (setfacl), or install it where that user can.";
  v1::Finding& finding = exam.notes.Add(
      need.severity, exists ? "loader.unreachable" : "loader.missing", soname,
      exists ? Format("{} {}, which is on this host but out of the loader's reach", who, soname)
             : Format("{} {}, which is not on this host", who, soname),
      advice.cause, advice.fix);
  AddDetail(finding, "file", JoinSome(need.files, 1));
  if (exists) AddDetail(finding, "found", JoinSome(copies, 2));
  if (exists && !hidden && need.severity == kError)
    OfferRegistration(exam, soname, copies, finding);
  const bool other_cuda = Any(exam.notes.report().findings(), [&](const v1::Finding& one) {
    return one.id() == "python.cuda" && Blocks(one) &&
           Any(need.owners, [&](auto& owner) { return StrContains(one.summary(), owner); });
  });
  if (!exists && other_cuda && (IsCudaLibrary(soname) || IsTorchLibrary(soname)))
    finding.add_caused_by("python.cuda");
}

}  // namespace

void ExplainMissingLibraries(Examination& exam, const std::vector<Attempt>& attempts) {
  std::map<std::string, Need> needs;
  for (const Attempt& attempt : attempts) {
    for (const LoadFault& fault : attempt.load.faults) {
      const LoadedFile& asker = attempt.File(fault.asker);
      // A stand-in's neighbours are reached with it.
      const bool follows =
          asker.route == Route::kStandIn && Exists(Parent(asker.path) + "/" + fault.library);
      if (fault.kind != LoadFault::Kind::kNotFound || follows) continue;
      Need& need = needs[fault.library];
      if (attempt.role != Attempt::Role::kPlugIn || attempt.links_torch) need.severity = kError;
      AddOnce(need.files, asker.path);
      AddOnce(need.owners, exam.Owner(asker.path));
    }
  }
  for (const auto& [soname, need] : needs) Explain(exam, soname, need);
}

}  // namespace gpuform::agent

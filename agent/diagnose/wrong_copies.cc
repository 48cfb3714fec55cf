// Finds files that load but are not the right ones: parts of two releases (loader.mixed), a stub or
// an unfit cuda-compat in place of the driver (loader.stub), and a link from one major's name to
// another (abi.version).
#include "agent/diagnose/subject_faults.h"
#include "agent/inspect/driver_library.h"
#include "agent/inspect/releases.h"
#include "agent/inspect/runtime_loads.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The same name for all parts of one library, such as libcublas and libcublasLt, which call each
// other through private interfaces. Empty for any other soname.
std::string SuiteOf(const std::string& soname) {
  for (const char* suite : {"libcublas", "libcudnn", "libcusolver", "libcufft", "libnpp"}) {
    if (soname.starts_with(suite) && !StrContains(soname, "Mp") && StrContains(soname, ".so."))
      return suite + soname.substr(soname.find(".so."));
  }
  return "";
}

// A library's release, from its file's name or else from its wheel. Empty if neither says.
std::string ReleaseOfLibrary(const SubjectContext& context, const LoadedFile& file) {
  if (std::string named = ReleaseInName(file.binary->real, 3); !named.empty()) return named;
  const Distribution* owner = context.python.OwnerOf(file.path);
  return owner == nullptr ? "" : owner->version;
}

// `a` and `b` are two parts of one library, and `a` was loaded first.
void CheckSameRelease(SubjectContext& context, const LoadedFile& a, const LoadedFile& b) {
  const std::string first = ReleaseOfLibrary(context, a);
  const std::string second = ReleaseOfLibrary(context, b);
  const bool both_known = !first.empty() && !second.empty();
  if (both_known ? Version::Of(first).Text(3) == Version::Of(second).Text(3)
                 : Parent(a.binary->real) == Parent(b.binary->real))
    return;
  const std::string& soname = b.binary->elf.soname();
  // A copy elsewhere is harmless if it has the same bytes as the file beside `a`.
  const Binary* own = context.model.Read(Parent(a.binary->real) + "/" + soname).value_or(nullptr);
  if (!both_known && own != nullptr && own != b.binary && own->elf.bytes() == b.binary->elf.bytes())
    return;
  const bool a_is_stray = a.route == Route::kLibraryPath || a.route == Route::kPreload;
  const LoadedFile& stray = a_is_stray && b.route != Route::kLibraryPath ? a : b;
  const LoadedFile& other = &stray == &a ? b : a;
  const std::string suite = LibraryStem(SuiteOf(soname));
  // cuDNN compares this part's release with its own, and then fails every convolution.
  const bool is_sure = soname == kOptionalCudnnEngine;
  v1::Finding& finding = context.findings.Add(
      ErrorIf(is_sure), FindingId::kLoaderMixed, suite,
      Format("the parts of {} come from two releases", suite),
      Format("{}. The parts call each other through private interfaces, so a call can fail though "
             "every symbol resolves.",
             WhyPicked(context, stray)),
      is_sure ? "Upgrade the program's own cuDNN to 9.21 or later, or take the other one off the "
                "loader's path: for a playbook's toolkit, set `ldconfig: false`."
              : HowToAvoidCopy(context, stray,
                               Parent(other.binary->real) + "/" + stray.binary->elf.soname()));
  if (!finding.details().empty()) return;
  AddInvolved(finding, {a.path, a.binary->real, b.path, b.binary->real});
  for (const auto& [file, release] : {std::pair(&a, first), std::pair(&b, second)}) {
    AddDetail(finding, "loads",
              Format("{} ({})", file->binary->real, release.empty() ? "release unknown" : release));
  }
}

// Reports a file that was asked for as one major of a library, and is another.
void CheckSoname(SubjectContext& context, const LoadedFile& file) {
  const std::string& soname = file.binary->elf.soname();
  for (const std::string& name : file.names) {
    const bool same_library = LibraryStem(name) == LibraryStem(soname) &&
                              StrContains(name, ".so.") && StrContains(soname, ".so.");
    if (!same_library || name.starts_with(soname) || soname.starts_with(name + ".")) continue;
    v1::Finding& finding = context.findings.Add(
        ErrorIf(IsCudaLibrary(name)), FindingId::kAbiVersion, file.path,
        Format("{} is really {}", name, soname),
        Format("{}. Someone linked or copied one major to the name of another, and "
               "they differ in ABI.",
               WhyPicked(context, file)),
        Format("Remove {}. Then install a real {}, or a build that uses {}.", file.path, name,
               soname));
    AddInvolved(finding, {name, soname, file.binary->real});
    AddDetail(finding, "needs", name);
    AddDetail(finding, "has", Format("{}, in {}", soname, file.binary->real));
  }
}

bool IsInStubsFolder(const LoadedFile& file) {
  return BaseName(RealPath(Parent(file.path)).value_or("")) == "stubs" ||
         BaseName(Parent(file.path)) == "stubs";
}

bool IsStub(const SubjectContext& context, const LoadedFile& file) {
  // On a host with no GPU, a copy of the stub is no fault: it lets a build machine import packages.
  const bool is_copy = context.HasGpu() && BaseName(file.path).starts_with("libcuda.so") &&
                       IsDriverStub(file.binary->elf);
  return is_copy || IsInStubsFolder(file) || BaseName(Parent(file.binary->real)) == "stubs";
}

// The driver's own copy of a library, or "".
std::string FindDriverOwnCopy(SubjectContext& context, const ProcessImage& image,
                              const std::string& soname) {
  Strings copies = context.copies.Of(soname);
  for (const LoadedFile& file : context.model.Search(soname, image.files(), 0, false))
    copies.insert(copies.begin(), file.path);
  for (const std::string& copy : copies) {
    const std::string real = RealPath(copy).value_or("");
    if (const auto binary = context.model.Read(copy); binary.ok() && IsDriverStub((*binary)->elf))
      continue;
    if (!StrContains(real, "/stubs/") && !StrContains(real, "/compat") &&
        !StrContains(copy, "/stubs/"))
      return copy;
  }
  return "";
}

void ReportStub(SubjectContext& context, const ProcessImage& image, const LoadedFile& file,
                Severity severity) {
  const std::string soname =
      file.binary->elf.soname().empty() ? BaseName(file.path) : file.binary->elf.soname();
  const std::string real = FindDriverOwnCopy(context, image, soname);
  // The folder of a stray stub holds real libraries too, and must stay on the loader's path.
  const bool is_stray = !IsInStubsFolder(file) && file.route != Route::kPreload;
  v1::Finding& finding = context.findings.Add(
      severity, FindingId::kLoaderStub, Parent(file.path),
      is_stray ? Format("{} is a link stub", file.path)
               : Format("link stubs in {} are on the loader's path", Parent(file.path)),
      Format("{}. A stub is only for linking: a process that loads the one for "
             "libcuda gets CUDA error 34.",
             WhyPicked(context, file)),
      (is_stray ? HowToRemoveStub(file.path) : HowToAvoidCopy(context, file, "")) +
          " The linker finds stubs through LIBRARY_PATH.");
  if (!finding.details().empty()) return;
  AddFileDetail(finding, "stub", file.path);
  AddDetail(finding, "real", real.empty() ? Format("no real {} is on this host", soname) : real);
  AddInvolved(finding, {real});
}

// Reports a libcuda whose version does not fit the kernel module. A newer cuda-compat that does fit
// is recorded in the workload instead.
void CheckDriverVersion(SubjectContext& context, const ProcessImage& image,
                        const LoadedFile& file) {
  const std::string version = ReleaseInName(file.binary->real, 2);
  const std::string& module = context.machine.gpus().driver();
  const bool is_compat = StrContains(file.binary->real, "/compat");
  if (version.empty() || module.empty() || version == module) return;
  // FindGpuFaults reports the host's own copy, as driver.mismatch.
  if (!is_compat && Contains(context.machine.driver_libraries(), file.binary->real)) return;
  const bool is_newer = is_compat && Version::Of(version)[0] > Version::Of(module)[0];
  const bool is_consumer_gpu = LacksForwardCompatibility(context.machine.gpus());
  if (is_newer && !is_consumer_gpu) return context.workload.set_compat_driver(version);
  const bool is_same_branch = is_compat && Version::Of(version)[0] == Version::Of(module)[0];
  const std::string real = FindDriverOwnCopy(context, image, "libcuda.so.1");
  v1::Finding& finding = context.findings.Add(
      ErrorIf(!is_same_branch), FindingId::kLoaderStub, Parent(file.path),
      Format("libcuda {}{} is loaded in place of driver {}", version,
             is_compat ? " from cuda-compat" : "", module),
      Format(
          "{}. {}", WhyPicked(context, file),
          is_newer
              ? "Forward compatibility works only on data-centre GPUs: these give CUDA error 804."
              : "It must match the kernel module, or be a newer cuda-compat: otherwise CUDA "
                "gives error 803."),
      HowToAvoidCopy(context, file, ""));
  AddInvolved(finding, {file.path});
  AddFileDetail(finding, "wins", file.binary->real);
  AddDetail(finding, "real", real.empty() ? "the driver's own libcuda.so.1 was not found" : real);
  AddInvolved(finding, {real});
}

}  // namespace

std::string WhyPicked(const SubjectContext& context, const LoadedFile& file) {
  const Settings& environment = context.subject.environment();
  switch (file.route) {
    case Route::kLibraryPath:
      return Format("{} has {}", NameAndOrigin(environment, "LD_LIBRARY_PATH"), file.via);
    case Route::kPreload:
      return Format("{} names {}",
                    StrContains(context.Variable("LD_PRELOAD"), BaseName(file.path))
                        ? NameAndOrigin(environment, "LD_PRELOAD")
                        : "/etc/ld.so.preload",
                    file.path);
    case Route::kRpath:
    case Route::kRunpath:
      return Format("The {} of {} leads to {}", file.route == Route::kRpath ? "RPATH" : "RUNPATH",
                    file.via, RealPath(Parent(file.path)).value_or(file.path));
    case Route::kCache: {
      const std::string conf = FindConfListing("/etc/ld.so.conf", Parent(file.path));
      return Format("The loader's cache gives {}{}", file.path, conf.empty() ? "" : ", by " + conf);
    }
    case Route::kByPath:
      return Format("{} is opened first, by its path", file.path);
    case Route::kSystem:
    case Route::kSubstitute:
      break;
  }
  return Format("The loader takes {}", file.path);
}

std::string HowToAvoidCopy(const SubjectContext& context, const LoadedFile& file,
                           const std::string& better) {
  if (file.route == Route::kLibraryPath)
    return Format("Take {} out of {}.", file.via,
                  NameAndOrigin(context.subject.environment(), "LD_LIBRARY_PATH"));
  if (file.route == Route::kPreload) return Format("Stop preloading {}.", file.path);
  const std::string conf = FindConfListing("/etc/ld.so.conf", Parent(file.path));
  // Only those two folders can leave the loader's path. Any other has libraries that the host
  // needs.
  const bool folder_is_at_fault =
      !conf.empty() && Contains(Strings{"stubs", "compat"}, BaseName(Parent(file.path)));
  if (better.empty())
    return !folder_is_at_fault
               ? Format("Move {} out of its folder, and run ldconfig.", file.path)
               : Format("Take {} out of {}, and run ldconfig.", Parent(file.path), conf);
  if (!Exists(better)) return "Install all of its parts from one release.";
  // LD_LIBRARY_PATH cannot beat an RPATH or a path, but LD_PRELOAD can.
  return file.route == Route::kRpath || file.route == Route::kByPath
             ? Format("Upgrade {}. Until then, for this program alone: LD_PRELOAD={}", file.path,
                      better)
             : Format("Put {} first on LD_LIBRARY_PATH for this program alone, or upgrade {}.",
                      Parent(better), file.path);
}

void FindWrongCopies(SubjectContext& context, const ProcessImage& image, size_t first) {
  const std::vector<LoadedFile>& files = image.files();
  for (size_t i = first; i < files.size(); ++i) {
    if (files[i].binary == nullptr || files[i].route == Route::kSubstitute) continue;
    CheckSoname(context, files[i]);
    if (files[i].route != Route::kByPath && IsStub(context, files[i]))
      ReportStub(context, image, files[i], kError);
    const std::string suite = SuiteOf(files[i].binary->elf.soname());
    for (size_t j = 0; j < i && !suite.empty(); ++j) {
      if (files[j].binary == nullptr || files[j].route == Route::kSubstitute) continue;
      if (SuiteOf(files[j].binary->elf.soname()) == suite &&
          files[j].binary->elf.soname() != files[i].binary->elf.soname())
        CheckSameRelease(context, files[j], files[i]);
    }
  }
}

void FindWrongDriver(SubjectContext& context, const ProcessImage& image) {
  // No ELF tag names these: CUDA's runtime opens the first two, and some frameworks the third.
  for (const std::string& name : Strings{"libcuda.so.1", "libnvidia-ml.so.1", "libcuda.so"}) {
    const int loaded = image.Find(name);
    for (const LoadedFile& file : loaded >= 0
                                      ? std::vector{image.files()[loaded]}
                                      : context.model.Search(name, image.files(), 0, true)) {
      if (file.binary == nullptr) continue;
      if (IsStub(context, file)) {
        ReportStub(context, image, file, ErrorIf(name != "libcuda.so"));
      } else if (name == "libcuda.so.1") {
        CheckDriverVersion(context, image, file);
      }
    }
  }
}

}  // namespace gpuform::agent

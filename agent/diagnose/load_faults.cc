// Loads each of a subject's binaries in the loader's model, as the subject would, and has
// the faults explained.
#include "agent/diagnose/load_filter.h"
#include "agent/diagnose/observed_loads.h"
#include "agent/diagnose/subject_faults.h"
#include "agent/inspect/runtime_loads.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using Kind = LoadFault::Kind;
using Role = LoadAttempt::Role;

bool IsPythonSymbol(std::string_view name) {
  return name.starts_with("Py") || name.starts_with("_Py");
}

// Keeps two modelled processes, the program just started and the same after `import torch`, and
// opens each binary in a copy of one of them.
class LoadSimulation {
 public:
  explicit LoadSimulation(SubjectContext& context)
      : context_(context),
        python_(context.python),
        bare_process_(context.model,
                      // Another copy stands in for a library that is not found, so that the faults
                      // behind it show too.
                      [&context](const std::string& name) {
                        const Strings copies =
                            IsDriverLibrary(name) ? Strings() : context.copies.Of(name);
                        return copies.empty() ? "" : copies[0];
                      }),
        torch_process_(bare_process_) {}

  void Run() {
    const int mark = context_.findings.Mark();
    if (!context_.model.cache_error().ok()) {
      context_.findings.AddUnknownCheck(CheckId::kLoaderCache, "/etc/ld.so.cache",
                                        context_.model.cache_error());
    }
    StartProgram();
    ImportTorchIfInstalled();
    FindWrongDriver(context_, torch_process_);
    for (const std::string& file : context_.subject.elves()) TryToLoad(file, Role::kRequired);
    if (context_.subject.elves().empty()) LoadEnvironment();
    const Strings optional = DropHarmlessFaults(context_, {opened_, reached_}, attempts_);
    // A finding names the first faulty file of a package, and sgl_kernel loads common_ops first.
    std::stable_partition(attempts_.begin(), attempts_.end(),
                          [](auto& one) { return StrContains(one.root, "/common_ops."); });
    ExplainFaults();
    RecordLoadedFiles();
    if (attempt_count_ == 0) return;
    context_.findings.AddSummaryCheck(
        mark, CheckId::kLoaderResolve, CheckSubject(),
        Format("followed the libraries, versions and symbols of {}{}",
               Count(reached_.size(), "file"),
               optional.empty() ? ""
                                : "; absent, but only optional parts or a GPU would need them: " +
                                      JoinSome(optional, 12)));
  }

 private:
  // Adds the loads that were seen to fail to those that the model predicts, and explains them all.
  void ExplainFaults() {
    std::vector<LoadAttempt> all;
    if (!python_.location.prefix.empty()) {
      all = ReplayFailedLoads(context_, bare_process_);
    } else if (context_.subject.elves().empty()) {
      all = TryNativeBackends(context_, bare_process_);
    }
    for (LoadAttempt& attempt : attempts_) {
      if (attempt.load.faults.empty()) continue;
      attempt.worst = WorstSeverityOf(context_, attempt);
      const auto tried = std::ranges::find(context_.steps, attempt.root,
                                           [](auto& one) { return one.step->name(); });
      if (tried != context_.steps.end() && tried->HasFailed()) attempt.seen_in = &*tried;
      all.push_back(std::move(attempt));
    }
    // The first attempt that has a fault decides how its finding reads.
    std::ranges::stable_sort(all, {}, &LoadAttempt::worst);
    const int mark = context_.findings.Mark();
    ExplainMissingLibraries(context_, all);
    ExplainMissingSymbols(context_, all);
    AddWhatWasSeen(context_, all, mark);
  }

  std::string CheckSubject() const {
    if (!context_.subject.elves().empty()) return Join(context_.subject.elves());
    return python_.location.prefix.empty() ? context_.subject.program() : python_.location.prefix;
  }

  void RecordLoadedFiles() {
    facts::Workload& workload = context_.workload;
    for (const Binary* binary : reached_) {
      workload.add_loaded(binary->real);
      if (!python_.distributions.empty()) continue;
      // Native code has no package to say which CUDA it is for, so its sonames must.
      for (const std::string& name : binary->elf.needed()) {
        if (CudaMajorOf(name) <= Version::Of(workload.cuda())[0]) continue;
        workload.set_cuda(std::to_string(CudaMajorOf(name)));
        workload.set_cuda_user(BaseName(binary->real));
      }
    }
  }

  void StartProgram() {
    const std::string& interpreter = python_.location.interpreter;
    const bool is_python = !python_.location.prefix.empty();
    std::string program = is_python ? interpreter : context_.subject.program();
    // A script or a missing interpreter shows no libraries, so the usual ones are assumed.
    Strings assumed;
    if (!ElfFile::HasMagic(program)) {
      program.clear();
      assumed = is_python ? Strings{"libm.so.6", "libc.so.6"} : Strings{"libc.so.6"};
    }
    // A function that is bound lazily and missing kills the program at the call, which is no
    // better.
    bare_process_.BindEagerly();
    const Load started = bare_process_.Start(program, assumed);
    has_interpreter_ = Any(bare_process_.files(), [](const LoadedFile& file) {
      return file.binary != nullptr && file.binary->elf.Defines({"Py_Initialize"});
    });
    if (!program.empty()) RecordAttempt({program, Role::kRequired, bare_process_, started}, 0);
  }

  void ImportTorchIfInstalled() {
    torch_process_ = bare_process_;
    const size_t first = bare_process_.files().size();
    const auto loads =
        ImportTorch(python_, !context_.Variable("TORCH_USE_RTLD_GLOBAL").empty(), torch_process_);
    for (size_t i = 0; i < loads.size(); ++i) {
      const std::string root = loads[i].closure.empty()
                                   ? python_.PackageFolder("torch")
                                   : torch_process_.files()[loads[i].closure[0]].path;
      // The files that torch brought in are checked once, with its last load.
      const bool is_last = i + 1 == loads.size();
      RecordAttempt({root, Role::kRequired, torch_process_, loads[i], true},
                    is_last ? first : torch_process_.files().size());
    }
    // The GPU probe can compile with torch's NVRTC, whose builtins it must load first.
    for (const char* library : {"libnvrtc-builtins.so", "libnvrtc.so"}) {
      for (const LoadedFile& file : torch_process_.files()) {
        if (BaseName(file.path).starts_with(library)) context_.workload.add_nvrtc(file.path);
      }
    }
  }

  // Loads the extension modules, and then each library that none of them has brought in.
  void LoadEnvironment() {
    const std::string own_tag = ".cpython-" + Join(Split(python_.location.version, "."), "") + "-";
    Strings others;
    for (const auto& [path, owner] : python_.libraries) {
      const std::string name = BaseName(path);
      if (StrContains(name, ".pypy")) continue;
      if (StrContains(name, ".cpython-") && !StrContains(name, own_tag) &&
          !python_.location.version.empty()) {
        CheckOtherPython(path, own_tag);
        continue;
      }
      const Binary* binary = context_.model.Read(path).value_or(nullptr);
      const std::string entry = "PyInit_" + Split(name, ".").at(0);
      const bool is_module =
          StrContains(name, ".cpython-") || (binary != nullptr && binary->elf.Defines({entry}));
      if (is_module || PackageSources::LoadsAtImport(path) ||
          (name.ends_with(".abi3.so") && !name.starts_with("lib"))) {
        TryToLoad(path, Role::kExtension);
      } else {
        others.push_back(path);
      }
    }
    for (const std::string& path : others) TryToLoad(path, Role::kPlugIn);
  }

  // Reports a module that is built for another Python, unless its package also has one for this.
  void CheckOtherPython(const std::string& path, const std::string& own_tag) {
    const std::string stem = path.substr(0, path.rfind(".cpython-"));
    const Distribution* owner = python_.OwnerOf(path);
    const auto fits = [&](auto& file) {
      return StrContains(file.path, own_tag) || StrContains(file.path, ".abi3.");
    };
    if (!Glob(stem + own_tag + "*").empty() || Exists(stem + ".so") || Exists(stem + ".py") ||
        (owner != nullptr && Any(owner->files, fits)))
      return;
    v1::Finding& finding = context_.findings.Add(
        ErrorIf(PackageSources::LoadsAtImport(path)), FindingId::kAbiVersion, TopPackageOf(path),
        Format("{} is built for another Python than {}", context_.Owner(path),
               python_.location.version),
        "Python does not see such a module, and says that there is none.",
        "Install the package again with this environment's Python.");
    if (finding.details().empty()) AddDetail(finding, "file", path);
  }

  void ReportUnreadable(const std::string& path, Role role, const Status& error) {
    // A linker script may have a library's name.
    const bool is_script =
        role == Role::kPlugIn && StrContains(ReadFile(path, 4096).value_or(""), "(");
    const bool is_foreign = role != Role::kRequired && context_.model.IsForOtherProcessor(path);
    if (!is_script && !is_foreign)
      context_.findings.AddUnknownCheck(CheckId::kElfRead, RealPath(path).value_or(path), error);
  }

  void TryToLoad(const std::string& path, Role role) {
    const auto binary = context_.model.Read(path);
    if (!binary.ok()) return ReportUnreadable(path, role, binary.status());
    if (role != Role::kRequired && reached_.contains(*binary)) return;
    opened_.push_back(path);
    const ElfFile& elf = (*binary)->elf;
    if (elf.is_program() || !elf.is_dynamic()) {
      LoadAttempt attempt = {path, role, bare_process_};
      attempt.load = attempt.image.Start(path);
      return RecordAttempt(std::move(attempt), 0);
    }
    const Distribution* owner = python_.OwnerOf(path);
    const bool after_torch =
        Any(elf.needed(), IsTorchLibrary) || (owner != nullptr && owner->Requires("torch"));
    for (const ProcessImage* state :
         {after_torch ? &torch_process_ : &bare_process_, &torch_process_}) {
      LoadAttempt attempt = {path, role, *state};
      attempt.load = attempt.image.Open(path);
      attempt.links_torch =
          Any(attempt.load.closure,
              [&](int one) { return IsTorchLibrary(BaseName(attempt.File(one).path)); }) ||
          Any(elf.needed(), IsTorchLibrary);
      if (attempt.load.faults.empty() && state == &bare_process_ && role == Role::kExtension)
        CheckOrderWithTorch(context_, attempt, torch_process_);
      // A file that fails in the bare process gets a second try, since torch may be imported first.
      if (attempt.load.faults.empty() || state == &torch_process_)
        return RecordAttempt(std::move(attempt), state->files().size());
    }
  }

  // Finishes an attempt. The files of its image from index `first` on are those that it brought in.
  void RecordAttempt(LoadAttempt attempt, size_t first) {
    ++attempt_count_;
    for (const LoadFault& fault : OpenRuntimeDependencies(first, attempt.image))
      attempt.load.faults.push_back(fault);
    if (attempt.role != Role::kPlugIn || attempt.load.faults.empty()) {
      const bool is_unused = attempt.role != Role::kRequired && !context_.WasLoaded(attempt.root) &&
                             context_.TrialCovers(python_.OwnerOf(attempt.root));
      context_.findings.LimitSeverity(ErrorIf(!is_unused));
      FindWrongCopies(context_, attempt.image, first);
      context_.findings.LimitSeverity(kError);
    }
    for (const LoadedFile& file : attempt.image.files()) {
      if (file.binary != nullptr && file.route != Route::kSubstitute) reached_.insert(file.binary);
    }
    std::erase_if(attempt.load.faults, [&](const LoadFault& fault) {
      if (fault.kind == Kind::kDamaged) {
        context_.findings.AddUnknownCheck(CheckId::kElfRead,
                                          RealPath(fault.library).value_or(fault.library),
                                          context_.model.Read(fault.library).status());
      }
      return fault.kind == Kind::kDamaged ||
             (!has_interpreter_ && IsPythonSymbol(fault.symbol.name));
    });
    if (!attempt.load.faults.empty()) attempts_.push_back(std::move(attempt));
  }

  SubjectContext& context_;
  const PythonEnvironment& python_;
  ProcessImage bare_process_;
  ProcessImage torch_process_;
  // Whether the real interpreter is in the image. Otherwise its symbols are taken on trust.
  bool has_interpreter_ = false;
  size_t attempt_count_ = 0;
  std::set<const Binary*> reached_;
  Strings opened_;
  // Only the attempts that have faults.
  std::vector<LoadAttempt> attempts_;
};

}  // namespace

bool IsTorchLibrary(const std::string& soname) {
  static const Strings kNames = Split(
      "libc10.so libc10_cuda.so libtorch.so libtorch_cpu.so libtorch_cuda.so libtorch_python.so",
      " ");
  return Contains(kNames, soname);
}

void FindLoadFaults(SubjectContext& context) { LoadSimulation(context).Run(); }

}  // namespace gpuform::agent

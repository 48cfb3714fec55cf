// Loads each of a subject's binaries in the loader's model, and sorts out which faults count.
#include "agent/diagnose/examination.h"
#include "agent/inspect/late_loads.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform {
namespace {

using Kind = LoadFault::Kind;
using Role = Attempt::Role;

bool IsPythonSymbol(std::string_view name) {
  return name.starts_with("Py") || name.starts_with("_Py");
}

// Files that differ only in their numbers are builds of one thing, and their package picks one:
// libtorchcodec_core4.so and core7.so, or sm90/common_ops.so and sm100/common_ops.so.
std::string FamilyOf(const std::string& path) { return Join(Split(path, "0123456789"), ""); }

std::string KeyOf(const LoadFault& fault) {
  return Format("{} {} {}", fault.library, fault.symbol.name, fault.symbol.version);
}

class Loads {
 public:
  explicit Loads(Examination& exam)
      : exam_(exam),
        python_(exam.python),
        bare_(exam.model,
              [&exam](const std::string& name) {
                const Strings copies = IsDriverLibrary(name) ? Strings() : exam.copies.Of(name);
                return copies.empty() ? "" : copies[0];
              }),
        with_torch_(bare_) {}

  void Run() {
    const int mark = exam_.notes.size();
    if (!exam_.model.cache_error().ok()) {
      exam_.notes.Unknown("loader.cache", "/etc/ld.so.cache", MessageOf(exam_.model.cache_error()));
    }
    Start();
    FindWrongDriver(exam_, with_torch_);
    for (const std::string& file : exam_.subject.elves()) Try(file, Role::kRequired);
    if (exam_.subject.elves().empty()) TryEnvironment();
    Sift();
    // The first file with a fault stands for its package, and sgl_kernel loads this one first.
    std::stable_partition(attempts_.begin(), attempts_.end(),
                          [](auto& one) { return Mentions(one.root, "/common_ops."); });
    ExplainMissingLibraries(exam_, attempts_);
    ExplainMissingSymbols(exam_, attempts_);
    for (const Binary* binary : reached_) {
      exam_.workload.add_loaded(binary->real);
      // Native code has no package to say which CUDA it is for.
      for (const std::string& name :
           python_.distributions.empty() ? binary->elf.needed() : Strings()) {
        if (CudaMajorOf(name) <= Version::Of(exam_.workload.cuda())[0]) continue;
        exam_.workload.set_cuda(std::to_string(CudaMajorOf(name)));
        exam_.workload.set_cuda_user(BaseName(binary->real));
      }
    }
    if (tried_ == 0) return;
    const std::string subject = !exam_.subject.elves().empty()    ? Join(exam_.subject.elves())
                                : python_.location.prefix.empty() ? exam_.subject.program()
                                                                  : python_.location.prefix;
    std::sort(optional_.begin(), optional_.end());
    exam_.notes.Conclude(
        mark, "loader.resolve", subject,
        Format("followed the libraries, versions and symbols of {}{}",
               Count(reached_.size(), "file"),
               optional_.empty() ? ""
                                 : "; absent, but only optional parts or a GPU would need them: " +
                                       JoinSome(optional_, 12)));
  }

 private:
  void Start() {
    const std::string& interpreter = python_.location.interpreter;
    const bool is_python = !python_.location.prefix.empty();
    std::string program = is_python ? interpreter : exam_.subject.program();
    // A shim or a missing interpreter says nothing of the libraries.
    if (!ElfFile::HasMagic(program)) program.clear();
    bare_.BindEagerly();
    const Load started = bare_.Start(program, !program.empty() ? Strings()
                                              : is_python      ? Strings{"libm.so.6", "libc.so.6"}
                                                               : Strings{"libc.so.6"});
    knows_python_ = Any(bare_.files(), [](const LoadedFile& file) {
      return file.binary != nullptr && file.binary->elf.Defines({"Py_Initialize"});
    });
    if (!program.empty()) Keep({program, Role::kRequired, bare_, started}, 0);
    with_torch_ = bare_;
    const size_t first = bare_.files().size();
    const auto loads =
        ImportTorch(python_, !exam_.Variable("TORCH_USE_RTLD_GLOBAL").empty(), with_torch_);
    for (size_t i = 0; i < loads.size(); ++i) {
      const std::string root = loads[i].closure.empty()
                                   ? python_.PackageFolder("torch")
                                   : with_torch_.files()[loads[i].closure[0]].path;
      Keep({root, Role::kRequired, with_torch_, loads[i], true},
           i + 1 == loads.size() ? first : with_torch_.files().size());
    }
    for (const LoadedFile& file : with_torch_.files()) {
      if (BaseName(file.path).starts_with("libnvrtc-builtins.so"))
        exam_.workload.add_nvrtc(file.path);
    }
    for (const LoadedFile& file : with_torch_.files()) {
      if (BaseName(file.path).starts_with("libnvrtc.so")) exam_.workload.add_nvrtc(file.path);
    }
  }

  void TryEnvironment() {
    const std::string own_tag = ".cpython-" + Join(Split(python_.location.version, "."), "") + "-";
    Strings others;
    for (const auto& [path, owner] : python_.libraries) {
      const std::string name = BaseName(path);
      if (Mentions(name, ".pypy")) continue;
      if (Mentions(name, ".cpython-") && !Mentions(name, own_tag) &&
          !python_.location.version.empty()) {
        CheckOtherPython(path, own_tag);
        continue;
      }
      const Binary* binary = exam_.model.Read(path).value_or(nullptr);
      const std::string entry = "PyInit_" + Split(name, ".").at(0);
      const bool is_module =
          Mentions(name, ".cpython-") || (binary != nullptr && binary->elf.Defines({entry}));
      if (is_module || PackageSources::LoadsAtOnce(path) ||
          (name.ends_with(".abi3.so") && !name.starts_with("lib"))) {
        Try(path, Role::kExtension);
      } else {
        others.push_back(path);
      }
    }
    for (const std::string& path : others) Try(path, Role::kPlugIn);
  }

  // A module for another Python is harmless beside one for this.
  void CheckOtherPython(const std::string& path, const std::string& own_tag) {
    const std::string stem = path.substr(0, path.rfind(".cpython-"));
    const Distribution* owner = python_.OwnerOf(path);
    const auto fits = [&](auto& file) {
      return Mentions(file.path, own_tag) || Mentions(file.path, ".abi3.");
    };
    if (!Glob(stem + own_tag + "*").empty() || Exists(stem + ".so") || Exists(stem + ".py") ||
        (owner != nullptr && Any(owner->files, fits)))
      return;
    v1::Finding& finding = exam_.notes.Add(
        PackageSources::LoadsAtOnce(path) ? kError : kWarning, "abi.version", TopPackageOf(path),
        Format("{} is built for another Python than {}", exam_.Owner(path),
               python_.location.version),
        "Python does not see such a module, and says that there is none.",
        "Install the package again with this environment's Python.");
    if (finding.details().empty()) AddDetail(finding, "file", path);
  }

  void Try(const std::string& path, Role role) {
    const auto binary = exam_.model.Read(path);
    if (!binary.ok()) {
      // A linker script may have a library's name.
      const bool is_script =
          role == Role::kPlugIn && Mentions(ReadFile(path, 4096).value_or(""), "(");
      const bool is_foreign =
          role != Role::kRequired && Mentions(MessageOf(binary.status()), "another kind");
      if (!is_script && !is_foreign)
        exam_.notes.Unknown("elf.read", RealPath(path).value_or(path), MessageOf(binary.status()));
      return;
    }
    if (role != Role::kRequired && reached_.contains(*binary)) return;
    ++families_[FamilyOf(path)];
    const ElfFile& elf = (*binary)->elf;
    if (elf.is_program() || !elf.is_dynamic()) {
      Attempt attempt = {path, role, bare_};
      attempt.load = attempt.image.Start(path);
      return Keep(std::move(attempt), 0);
    }
    const Distribution* owner = python_.OwnerOf(path);
    const bool after_torch =
        Any(elf.needed(), IsTorchLibrary) || (owner != nullptr && owner->Requires("torch"));
    for (const ProcessImage* state : {after_torch ? &with_torch_ : &bare_, &with_torch_}) {
      Attempt attempt = {path, role, *state};
      attempt.load = attempt.image.Open(path);
      attempt.links_torch =
          Any(attempt.load.closure,
              [&](int one) { return IsTorchLibrary(BaseName(attempt.File(one).path)); }) ||
          Any(elf.needed(), IsTorchLibrary);
      // Whatever needs torch's libraries is imported after torch.
      if (attempt.load.faults.empty() || state == &with_torch_)
        return Keep(std::move(attempt), state->files().size());
    }
  }

  void Keep(Attempt attempt, size_t first) {
    ++tried_;
    for (const LoadFault& fault : OpenCompanions(first, attempt.image))
      attempt.load.faults.push_back(fault);
    if (attempt.role != Role::kPlugIn || attempt.load.faults.empty())
      FindWrongCopies(exam_, attempt.image, first);
    for (const LoadedFile& file : attempt.image.files()) {
      if (file.binary != nullptr && file.route != Route::kStandIn) reached_.insert(file.binary);
    }
    std::erase_if(attempt.load.faults, [&](const LoadFault& fault) {
      if (fault.kind == Kind::kDamaged) {
        exam_.notes.Unknown("elf.read", RealPath(fault.library).value_or(fault.library),
                            MessageOf(exam_.model.Read(fault.library).status()));
      }
      return fault.kind == Kind::kDamaged || (!knows_python_ && IsPythonSymbol(fault.symbol.name));
    });
    if (!attempt.load.faults.empty()) attempts_.push_back(std::move(attempt));
  }

  // Whether Python code has loaded that library by the time that it is needed.
  bool IsPreloaded(const Attempt& attempt, const std::string& soname) {
    const Strings copies = exam_.copies.Of(soname);
    const Distribution* owner = python_.OwnerOf(attempt.root);
    // torch's ways are in the model, and sgl_kernel opens its copy only after it has failed.
    if (copies.empty() || attempt.role == Role::kRequired ||
        Mentions(attempt.root, "/sgl_kernel/") || (owner != nullptr && owner->name == "torch") ||
        IsTorchLibrary(soname)) {
      return false;
    }
    if (IsCudaLibrary(soname) && exam_.sources.UsesPathfinder(attempt.root)) return true;
    if (!python_.libraries.contains(copies[0])) return false;
    if (exam_.sources.Opens(attempt.root, soname)) return true;
    const Distribution* provider = python_.OwnerOf(copies[0]);
    if (provider != nullptr && provider->IsRuntime()) return false;
    return exam_.sources.Opens(copies[0], soname) ||
           (!IsCudaLibrary(soname) &&
            reached_.contains(exam_.model.Read(copies[0]).value_or(nullptr)));
  }

  bool IsOptional(const Attempt& attempt, const std::string& soname) {
    if (IsDriverLibrary(soname) &&
        (!exam_.HasGpu() || (attempt.role != Role::kRequired && LibraryStem(soname) != "libcuda")))
      return true;
    // Another root may be only part of a system.
    if (exam_.machine.glibc().empty() &&
        Contains(Split("libc libm libdl librt libpthread libstdc++ libgcc_s ld-linux-x86-64 "
                       "ld-linux-aarch64",
                       " "),
                 LibraryStem(soname)))
      return true;
    if (attempt.role == Role::kRequired) return false;
    const bool is_toolkits =
        ComponentWithLibrary(soname) != nullptr || soname.starts_with("libnvrtc");
    if (attempt.role == Role::kExtension) {
      // The distribution looks after its own, and nothing serves from a package's tests.
      const bool is_aside =
          IsWithin(attempt.root, "/usr/lib") || GlobMatches("*-packages/*/test*/*", attempt.root);
      if (is_aside && !is_toolkits && !attempt.links_torch) return true;
      // One module of many that is named after its library is a binding for those who have that.
      const std::string module =
          Lower(Join(Split(Split(BaseName(attempt.root), ".").at(0), "_"), ""));
      const auto beside = [&](auto& one) { return Parent(one.first) == Parent(attempt.root); };
      const bool is_binding =
          Lower(soname).starts_with("lib" + module) &&
          std::count_if(python_.libraries.begin(), python_.libraries.end(), beside) > 3;
      return !attempt.links_torch && !is_toolkits &&
             (is_binding || exam_.sources.ImportsOnDemand(attempt.root));
    }
    const Distribution* owner = python_.OwnerOf(attempt.root);
    if (Mentions(attempt.root, "/nvidia/") || (owner != nullptr && owner->IsRuntime())) return true;
    return attempt.links_torch ? !IsCudaLibrary(soname) && !IsTorchLibrary(soname) : !is_toolkits;
  }

  bool IsSurelyLoaded(const Attempt& attempt) const {
    // sgl_kernel takes sm90/ on SM 9.0, and sm100/ on anything else.
    const bool is_picked = Any(exam_.machine.capabilities(), [&](uint32_t gpu) {
      return Mentions(attempt.root, gpu == 90 ? "/sgl_kernel/sm90/" : "/sgl_kernel/sm100/");
    });
    return attempt.role == Role::kRequired || is_picked ||
           PackageSources::LoadsAtOnce(attempt.root);
  }

  // Leaves only the faults that the subject would meet.
  void Sift() {
    std::map<std::string, std::set<std::string>> sufferers;
    for (const Attempt& attempt : attempts_) {
      for (const LoadFault& fault : attempt.load.faults)
        sufferers[FamilyOf(attempt.root) + KeyOf(fault)].insert(attempt.root);
    }
    for (Attempt& attempt : attempts_) {
      const std::string family = FamilyOf(attempt.root);
      bool is_unused = false;
      std::erase_if(attempt.load.faults, [&](const LoadFault& fault) {
        const bool avoidable =
            !IsSurelyLoaded(attempt) && sufferers[family + KeyOf(fault)].size() < families_[family];
        if (fault.kind != Kind::kNotFound) return avoidable;
        if (!avoidable && IsPreloaded(attempt, fault.library)) return true;
        if (!avoidable && !IsOptional(attempt, fault.library)) return false;
        AddOnce(optional_, fault.library);
        is_unused |= !IsDriverLibrary(fault.library) && attempt.role != Role::kRequired;
        return true;
      });
      // What cannot load for want of an optional library has no other faults that matter.
      if (is_unused && !(attempt.links_torch && attempt.role == Role::kExtension))
        attempt.load.faults.clear();
    }
  }

  Examination& exam_;
  const PythonEnvironment& python_;
  ProcessImage bare_;
  ProcessImage with_torch_;
  bool knows_python_ = false;
  size_t tried_ = 0;
  std::set<const Binary*> reached_;
  std::map<std::string, size_t> families_;
  // Those with faults.
  std::vector<Attempt> attempts_;
  Strings optional_;
};

}  // namespace

bool IsTorchLibrary(const std::string& soname) {
  static const Strings kNames = Split(
      "libc10.so libc10_cuda.so libtorch.so libtorch_cpu.so libtorch_cuda.so libtorch_python.so",
      " ");
  return Contains(kNames, soname);
}

void FindLoadFaults(Examination& exam) { Loads(exam).Run(); }

}  // namespace gpuform

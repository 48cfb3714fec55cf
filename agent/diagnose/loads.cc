// Loads each of a subject's binaries in the loader's model.
#include "agent/diagnose/examination.h"
#include "agent/diagnose/load_sieve.h"
#include "agent/inspect/late_loads.h"
#include "common/components.h"
#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using Kind = LoadFault::Kind;
using Role = Attempt::Role;

bool IsPythonSymbol(std::string_view name) {
  return name.starts_with("Py") || name.starts_with("_Py");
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
    const Strings optional = SiftFaults(exam_, {opened_, reached_}, attempts_);
    // The first file with a fault stands for its package, and sgl_kernel loads this one first.
    std::stable_partition(attempts_.begin(), attempts_.end(),
                          [](auto& one) { return StrContains(one.root, "/common_ops."); });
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
    exam_.notes.Conclude(
        mark, "loader.resolve", subject,
        Format("followed the libraries, versions and symbols of {}{}",
               Count(reached_.size(), "file"),
               optional.empty() ? ""
                                : "; absent, but only optional parts or a GPU would need them: " +
                                      JoinSome(optional, 12)));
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
      if (StrContains(name, ".pypy")) continue;
      if (StrContains(name, ".cpython-") && !StrContains(name, own_tag) &&
          !python_.location.version.empty()) {
        CheckOtherPython(path, own_tag);
        continue;
      }
      const Binary* binary = exam_.model.Read(path).value_or(nullptr);
      const std::string entry = "PyInit_" + Split(name, ".").at(0);
      const bool is_module =
          StrContains(name, ".cpython-") || (binary != nullptr && binary->elf.Defines({entry}));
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
      return StrContains(file.path, own_tag) || StrContains(file.path, ".abi3.");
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
          role == Role::kPlugIn && StrContains(ReadFile(path, 4096).value_or(""), "(");
      const bool is_foreign =
          role != Role::kRequired && StrContains(MessageOf(binary.status()), "another kind");
      if (!is_script && !is_foreign)
        exam_.notes.Unknown("elf.read", RealPath(path).value_or(path), MessageOf(binary.status()));
      return;
    }
    if (role != Role::kRequired && reached_.contains(*binary)) return;
    opened_.push_back(path);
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

  Examination& exam_;
  const PythonEnvironment& python_;
  ProcessImage bare_;
  ProcessImage with_torch_;
  bool knows_python_ = false;
  size_t tried_ = 0;
  std::set<const Binary*> reached_;
  Strings opened_;
  // Those with faults.
  std::vector<Attempt> attempts_;
};

}  // namespace

bool IsTorchLibrary(const std::string& soname) {
  static const Strings kNames = Split(
      "libc10.so libc10_cuda.so libtorch.so libtorch_cpu.so libtorch_cuda.so libtorch_python.so",
      " ");
  return Contains(kNames, soname);
}

void FindLoadFaults(Examination& exam) { Loads(exam).Run(); }

}  // namespace gpuform::agent

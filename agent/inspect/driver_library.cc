#include "agent/inspect/driver_library.h"

#include <dlfcn.h>
#include <link.h>

#include "agent/host/sandbox.h"
#include "agent/inspect/loader_config.h"
#include "agent/inspect/probes.h"
#include "agent/inspect/releases.h"
#include "common/findings.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Loads libcuda.so.1 by its name, and checks the file that the loader picks. It never calls cuInit,
// which would start every GPU.
class DriverProbe {
 public:
  explicit DriverProbe(const probe::Driver& request)
      : request_(request), library_path_(Split(Environment("LD_LIBRARY_PATH"), ":;")) {
    const LoaderCache cache = ReadLoaderCache(kCacheFile).value_or(LoaderCache());
    if (cache.contains(kDriverLibrary)) cached_ = cache.at(kDriverLibrary);
  }

  probe::Result Run() const {
    void* library = dlopen(kDriverLibrary, RTLD_NOW);
    link_map* loaded = nullptr;
    if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0)
      return ExplainLoadFailure(dlerror());
    const std::string path = loaded->l_name;
    int version = 0;
    const int code = CallByName(library, "cuDriverGetVersion", &version).value_or(0);
    if (code == kStubError || IsStubFile(path)) {
      return WrongFile(Format("{} wins{}. It is a link stub, so CUDA gives error 34.",
                              WithRealPath(path), RouteText(path)),
                       FixForStub(path));
    }
    const std::string fault =
        dlsym(library, "cuInit") == nullptr ? "It has no cuInit." : VersionFault(path);
    if (!fault.empty())
      return WrongFile(Format("{} wins{}. {}", WithRealPath(path), RouteText(path), fault),
                       FixForWrongFile(path));
    if (const std::string next = NextCacheEntry(); path == cached_ && IsStubFile(next)) {
      return WrongFile(Format("{} is a link stub. It wins over {} once ldconfig runs, as any "
                              "package's installation may have it do.",
                              WithRealPath(next), path),
                       FixForStub(next));
    }
    probe::Result result =
        ProbeResult(v1::Check::PASS, "a fresh process loaded " + WithRealPath(path));
    for (const std::string& input : InputFiles(path)) result.add_inputs(input);
    AddLoadedFiles(result);
    return result;
  }

 private:
  static constexpr char kCacheFile[] = "/etc/ld.so.cache";
  static constexpr char kConfFile[] = "/etc/ld.so.conf";
  // CUDA_ERROR_STUB_LIBRARY.
  static constexpr int kStubError = 34;

  // The evidence of a failure has two lines: its cause, and its fix.
  static probe::Result Failure(const std::string& cause, const std::string& fix) {
    return ProbeResult(v1::Check::FAIL, cause + "\n" + fix);
  }

  // A failure in which libcuda loads, but from a file that is not the driver's.
  static probe::Result WrongFile(const std::string& cause, const std::string& fix) {
    probe::Result result = Failure(cause, fix);
    result.set_check_id(Name(CheckId::kDriverCopy));
    return result;
  }

  static bool IsStubFile(const std::string& path) {
    const auto elf = ElfFile::Open(path);
    return elf.ok() && IsDriverStub(*elf);
  }

  // The path, followed by its real path if that has another file name.
  static std::string WithRealPath(const std::string& path) {
    const std::string real = RealPath(path).value_or(path);
    return BaseName(real) == BaseName(path) ? path : Format("{} ({})", path, real);
  }

  // The first libcuda.so.1 in those folders. Empty if they have none.
  static std::string FirstIn(const Strings& folders) {
    for (const std::string& folder : folders) {
      const std::string path = Format("{}/{}", folder, kDriverLibrary);
      if (RealPath(path)) return path;
    }
    return "";
  }

  // The file that the cache would give after the next ldconfig.
  static std::string NextCacheEntry() { return FirstIn(ConfiguredFolders(kConfFile, {})); }

  // Works out why dlopen failed with `error`.
  probe::Result ExplainLoadFailure(const std::string& error) const {
    const std::string first = FirstIn(library_path_);
    if (!first.empty() && RealPath(first) != RealPath(cached_)) {
      return Failure(Format("{} wins{}, and does not load: {}", first, RouteText(first), error),
                     FixForWrongFile(first));
    }
    const std::string reinstall = Format(
        "Install the driver's libraries again in version {}, that of the loaded kernel module, and "
        "run ldconfig. A toolkit's stub cannot stand in for them.",
        request_.module());
    if (cached_.empty()) {
      const std::string next = NextCacheEntry();
      if (next.empty() || IsStubFile(next)) return Failure(error, reinstall);
      return Failure(Format("{} is not in the loader's cache: {}", next, error), "Run ldconfig.");
    }
    const bool is_unreadable = !OpenRegularFile(cached_).ok() && errno == EACCES;
    return Failure(
        Format("The loader's cache gives {}, which does not load: {}", cached_, error),
        is_unreadable ? Format("Let every user read {}.", WithRealPath(cached_)) : reinstall);
  }

  static bool IsPreloaded(const std::string& path) {
    return Any(Split(Environment("LD_PRELOAD"), ": "),
               [&](auto& one) { return one == path || one == BaseName(path); });
  }

  bool IsOnLibraryPath(const std::string& path) const {
    return Any(library_path_, [&](auto& one) { return RealPath(one) == RealPath(Parent(path)); });
  }

  // ", by SETTING" for whatever makes the loader look at `path`. Empty for a default folder.
  std::string RouteText(const std::string& path) const {
    if (IsPreloaded(path)) return ", by " + request_.preload_setting();
    if (IsOnLibraryPath(path)) return ", by " + request_.library_path_setting();
    const std::string conf = FindConfListing(kConfFile, Parent(path));
    return conf.empty() ? "" : ", by " + conf;
  }

  // A stub in its toolkit's stubs/ folder should stay there; only the setting that leads to it is
  // wrong.
  std::string FixForStub(const std::string& path) const {
    const bool is_in_stubs_folder = BaseName(RealPath(Parent(path)).value_or("")) == "stubs";
    return is_in_stubs_folder || IsPreloaded(path) ? FixForWrongFile(path) : HowToRemoveStub(path);
  }

  // The fix that keeps the loader from picking `path`.
  std::string FixForWrongFile(const std::string& path) const {
    if (IsPreloaded(path)) return Format("Take {} out of {}.", path, request_.preload_setting());
    // Any other folder may hold libraries that are needed.
    const std::string name = BaseName(RealPath(Parent(path)).value_or(""));
    if (name != "stubs" && !name.starts_with("compat")) return HowToRemoveStub(path);
    if (IsOnLibraryPath(path))
      return Format("Take {} out of {}.", Parent(path), request_.library_path_setting());
    const std::string conf = FindConfListing(kConfFile, Parent(path));
    return conf.empty() ? "Run ldconfig."
                        : Format("Take {} out of {}, and run ldconfig.", Parent(path), conf);
  }

  // Why the library does not work with the kernel module. Empty if it does, or its name has no
  // version.
  std::string VersionFault(const std::string& path) const {
    const std::string real = RealPath(path).value_or(path);
    const std::string version = ReleaseInName(real, 2);
    if (version.empty() || version == request_.module()) return "";
    const bool is_compat = StrContains(real, "/compat");
    // The doctor reports a mismatch of the host's own copy, as driver.mismatch.
    if (!is_compat && RealPath(cached_) == real) return "";
    const uint32_t branch = Version::Of(version)[0];
    const uint32_t loaded = Version::Of(request_.module())[0];
    if (branch > loaded) {
      if (!request_.lacks_forward_compatibility()) return "";
      return "Forward compatibility works only on data-centre GPUs: these give CUDA error 804.";
    }
    if (is_compat && branch == loaded) return "";
    return Format("It is version {}, and the kernel module is {}, so CUDA gives error 803.",
                  version, request_.module());
  }

  // Every path whose creation, removal or change could make the loader pick another file.
  Strings InputFiles(const std::string& winner) const {
    Strings inputs = Glob("/etc/ld.so.conf.d/*");
    inputs.insert(inputs.end(), {kConfFile, "/etc/ld.so.conf.d", Parent(winner)});
    for (const std::string& folder : ConfiguredFolders(kConfFile, {}))
      inputs.push_back(Format("{}/{}", folder, kDriverLibrary));
    for (const std::string& folder : library_path_) {
      Strings places = Glob(folder + "/glibc-hwcaps/*");
      places.push_back(folder);
      inputs.insert(inputs.end(), {folder, folder + "/glibc-hwcaps"});
      for (const std::string& place : places)
        inputs.push_back(Format("{}/{}", place, kDriverLibrary));
    }
    for (const std::string& file : Split(Environment("LD_PRELOAD"), ": ")) inputs.push_back(file);
    return inputs;
  }

  const probe::Driver& request_;
  const Strings library_path_;
  // What the loader's cache gives. Empty if it has none.
  std::string cached_;
};

}  // namespace

bool IsDriverStub(const ElfFile& elf) {
  // The driver calls some of these itself, and a shim in front of it opens or links the real
  // driver.
  static const Strings kSystemCalls =
      Split("ioctl open open64 openat syscall dlopen dlsym getenv secure_getenv", " ");
  static const Strings kSystemLibraries =
      Split("libc.so libm.so libdl.so librt.so libpthread.so libgcc_s.so libstdc++.so ld-", " ");
  const auto is_not_system = [](const std::string& needed) {
    return !Any(kSystemLibraries, [&](auto& start) { return needed.starts_with(start); });
  };
  return elf.Defines({.name = "cuInit"}) && !Any(elf.needed(), is_not_system) &&
         !Any(elf.Imports(), [](const ElfSymbol& one) { return Contains(kSystemCalls, one.name); });
}

std::string HowToRemoveStub(const std::string& path) {
  // If the link's target is in the same folder it must go too, or ldconfig would link it again.
  const std::string real = RealPath(path).value_or(path);
  const bool is_beside = BaseName(real) != BaseName(path) && Parent(real) == RealPath(Parent(path));
  return Format(
      "Remove {}, and run ldconfig. If it took the place of the driver's own file, install the "
      "driver's libraries again.",
      is_beside ? Format("{} and {}", path, real) : path);
}

bool LacksForwardCompatibility(const probe::Gpus& gpus) {
  return Any(gpus.gpus(), [](auto& gpu) {
    return StrContains(gpu.name(), "GeForce") || StrContains(gpu.name(), "TITAN");
  });
}

probe::Request DriverProbeFor(const probe::Gpus& gpus) {
  probe::Request request;
  request.mutable_driver()->set_module(gpus.driver());
  request.mutable_driver()->set_lacks_forward_compatibility(LacksForwardCompatibility(gpus));
  return request;
}

probe::Result ProbeDriver(const probe::Driver& request) { return DriverProbe(request).Run(); }

}  // namespace gpuform::agent

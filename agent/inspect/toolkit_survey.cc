#include "agent/inspect/toolkit_survey.h"

#include "agent/host/machine.h"
#include "agent/inspect/existing_toolkit.h"
#include "agent/inspect/header_bridges.h"
#include "agent/inspect/host_compiler.h"
#include "agent/inspect/releases.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

constexpr int kMaxLinks = 16;
// Debian's and Ubuntu's packages spread a toolkit over /usr, and keep its programs here.
constexpr char kDebianPrograms[] = "/usr/lib/nvidia-cuda-toolkit/bin";

// For a path that does not resolve: the path, and what it becomes after each link on the way.
Strings LinkChainOf(std::string path) {
  Strings chain = {path};
  while (chain.size() < kMaxLinks && !RealPath(path)) {
    std::string link = path;
    while (link.size() > 1 && !Exists(link)) link = Parent(link);
    const auto target = RealPath(link) ? std::nullopt : ReadLink(link);
    if (!target) break;
    path =
        (target->starts_with('/') ? "" : Parent(link) + "/") + *target + path.substr(link.size());
    const bool loops = Contains(chain, path);
    chain.push_back(path);
    if (loops) break;
  }
  return chain;
}

// Reads one toolkit for the doctor. Read may be called once.
class ToolkitReader {
 public:
  ToolkitReader(const std::string& path, const Settings& environment)
      : root_(path), environment_(environment) {
    toolkit_.set_path(path);
  }

  StatusOr<facts::Toolkit> Read(const Strings& headers) {
    const auto real = RealPath(root_);
    if (!real && errno == EACCES) return SystemError("cannot read {}", root_);
    if (!real || !IsFolder(*real)) {
      for (const std::string& hop : LinkChainOf(root_)) toolkit_.add_chain(hop);
      return toolkit_;
    }
    toolkit_.set_real(*real);
    RETURN_IF_ERROR(ReadLayout());
    ReadReleases();
    if (toolkit_.has_nvcc()) FindMissingParts();
    ReadHostCompiler(environment_, toolkit_);
    for (const std::string& header : headers) {
      if (HasHeader(header)) toolkit_.add_own_headers(header);
      if (!HasHeader(header) && !IsOnSearchPath(header, {"CPATH", "CPLUS_INCLUDE_PATH"},
                                                {"/usr/include", "/usr/local/include"})) {
        toolkit_.add_absent_headers(header);
      }
    }
    if (!IsDistributionToolkit()) RETURN_IF_ERROR(FindBridges(toolkit_));
    return toolkit_;
  }

 private:
  bool IsDistributionToolkit() const { return toolkit_.real() == "/usr"; }
  std::string IncludeFolder() const { return root_ + "/" + toolkit_.include_folder(); }
  std::string LibraryFolder() const { return root_ + "/" + toolkit_.library_folder(); }
  bool HasHeader(const std::string& name) const {
    return FileSize(IncludeFolder() + "/" + name) || FileSize(IncludeFolder() + "/cccl/" + name);
  }

  // Whether the compiler would find `file`: in `folders`, in the folders that `variables` list, or
  // through an -I or -L flag in the environment.
  bool IsOnSearchPath(const std::string& file, const Strings& variables, Strings folders) const {
    for (const std::string& variable : variables) {
      for (const std::string& folder : Split(ValueOf(environment_, variable), ":"))
        folders.push_back(folder);
    }
    for (const char* variable : {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS",
                                 "FLASHINFER_EXTRA_CUDAFLAGS", "FLASHINFER_EXTRA_LDFLAGS"}) {
      for (const std::string& flag : Split(ValueOf(environment_, variable), " ")) {
        if (flag.starts_with("-I") || flag.starts_with("-L")) folders.push_back(flag.substr(2));
      }
    }
    return Any(folders, [&](const std::string& folder) {
      return FileSize(folder + "/" + file).has_value();
    });
  }

  Status ReadLayout() {
    toolkit_.set_has_nvcc(Exists(root_ + "/bin/nvcc"));
    if (IsDistributionToolkit()) {
      toolkit_.set_layout("apt");
      toolkit_.set_include_folder("include");
      toolkit_.set_library_folder(Format("lib/{}", kMultiarch));
      if (toolkit_.has_nvcc()) toolkit_.add_components("nvcc");
      return OkStatus();
    }
    ASSIGN_OR_RETURN(const ExistingToolkit found,
                     ReadExistingToolkit(root_, [](auto&) { return false; }));
    toolkit_.set_layout(IsWithin(found.root, Layout().store) ? "gpuform" : found.layout);
    toolkit_.set_version(found.version);
    toolkit_.set_release(found.release);
    toolkit_.set_include_folder(found.include);
    toolkit_.set_library_folder(found.lib);
    toolkit_.mutable_components()->Assign(found.components.begin(), found.components.end());
    LoaderModel model(LoaderSettingsOf(environment_, "/"));
    for (const char* pattern : {"/libnvrtc-builtins.so.*.*", "/libnvrtc.so.*"}) {
      if (const Strings files = Glob(LibraryFolder() + pattern); !files.empty())
        toolkit_.add_nvrtc(files[0]);
    }
    for (const stored::Tree::Part& part : found.parts) {
      for (const v1::File& file : part.contents().files()) {
        if (ComponentWithLibrary(file.soname()) == nullptr ||
            Contains(toolkit_.unreachable(), file.soname()))
          continue;
        if (model.Search(file.soname(), {LoadedFile()}, 0, true).empty())
          toolkit_.add_unreachable(file.soname());
      }
    }
    toolkit_.set_loader_conf(FindConfListing(Layout().LoaderMainConf(), LibraryFolder()));
    return OkStatus();
  }

  static void AddPart(google::protobuf::RepeatedPtrField<facts::Toolkit::Part>* parts,
                      const std::string& name, const std::string& value) {
    facts::Toolkit::Part& part = *parts->Add();
    part.set_name(name);
    part.set_value(value);
  }

  // Records the release that each program and header states, so that a mixed toolkit can be
  // detected.
  void ReadReleases() {
    std::string nvcc = ReleaseInProgram(root_ + "/bin/nvcc");
    if (nvcc.empty() && IsDistributionToolkit())
      nvcc = ReleaseInProgram(Format("{}/nvcc", kDebianPrograms));
    for (const auto& [name, release] : std::initializer_list<std::pair<const char*, std::string>>{
             {"nvcc", nvcc},
             {"ptxas", ReleaseInProgram(root_ + "/bin/ptxas")},
             {"cicc", ReleaseInProgram(root_ + "/nvvm/bin/cicc")},
             {"cuda.h", ReleaseInHeader(IncludeFolder() + "/cuda.h", "CUDA_VERSION")},
             {"cuda_runtime_api.h",
              ReleaseInHeader(IncludeFolder() + "/cuda_runtime_api.h", "CUDART_VERSION")}}) {
      if (!release.empty()) AddPart(toolkit_.mutable_releases(), name, release);
    }
    // Frameworks ask nvcc for the toolkit's version, so its answer wins.
    if (!toolkit_.releases().empty() && (!nvcc.empty() || toolkit_.version().empty())) {
      toolkit_.set_version(Version::Of(toolkit_.releases(0).value()).Text(2));
    }
    if (!toolkit_.release().starts_with(toolkit_.version() + "."))
      toolkit_.set_release(toolkit_.version());
  }

  // Lists what nvcc needs to compile and link and does not find, each with the component that has
  // it.
  void FindMissingParts() {
    const auto require = [&](bool there, const std::string& part, const char* component) {
      if (!there) AddPart(toolkit_.mutable_missing(), part, component);
    };
    require(HasHeader("cuda_runtime.h"), "include/cuda_runtime.h", "cudart");
    if (IsDistributionToolkit()) return;
    require(FileSize(root_ + "/bin/nvcc").has_value(), "bin/nvcc, whose link leads nowhere",
            "nvcc");
    require(
        !ReadLink(root_ + "/bin/nvcc") || Exists(root_ + "/bin/nvcc.profile"),
        "bin/nvcc.profile: bin/nvcc is only a link, and nvcc looks for its parts beside the link",
        "");
    require(FileSize(root_ + "/bin/ptxas").has_value(), "bin/ptxas", "nvcc");
    require(HasHeader("crt/host_config.h"), "include/crt/", "crt");
    require(FileSize(root_ + "/nvvm/bin/cicc").has_value(), "nvvm/bin/cicc", "nvvm");
    require(!Glob(toolkit_.real() + "/nvvm/libdevice/*.bc").empty(), "nvvm/libdevice/", "nvvm");
    require(HasHeader("nv/target") || Version::Of(toolkit_.version())[0] < 12, "include/nv/target",
            "cccl");
    const std::string target = Format("{}/{}", root_, kTargetFolder);
    require(!IsFolder(target) || IsFolder(target + "/include"),
            Format("{}/include, where nvcc looks once that folder exists", kTargetFolder), "");
    const bool has_lib64 = IsFolder(root_ + "/lib64");
    const Strings system = {Format("/usr/lib/{}", kMultiarch), "/usr/lib64", "/usr/lib",
                            "/usr/local/lib"};
    require(has_lib64 || IsFolder(target + "/lib"), "lib64", "");
    require(IsOnSearchPath("libcudart_static.a", {"LIBRARY_PATH"}, {LibraryFolder()}),
            "libcudart_static.a", "cudart");

    // The linker also finds these outside the toolkit.
    const auto require_for_linking = [&](const std::string& file, const std::string& part) {
      Strings folders = system;
      folders.insert(folders.end(), {LibraryFolder(), LibraryFolder() + "/stubs"});
      if (!IsOnSearchPath(file, {"LIBRARY_PATH"}, folders))
        AddPart(toolkit_.mutable_missing_for_linking(), part, "cudart");
    };
    require_for_linking("libcudart.so", "the unversioned libcudart.so");
    require(FileSize(LibraryFolder() + "/libcudart.so") || !toolkit_.missing_for_linking().empty(),
            "its own libcudart.so", "cudart");
    require_for_linking("libcuda.so", "stubs/libcuda.so, the link stub for -lcuda");
    if (!has_lib64 && IsFolder(target + "/lib") &&
        !IsOnSearchPath("libcudart.so", {"LIBRARY_PATH"}, system)) {
      AddPart(toolkit_.mutable_missing_for_linking(), "lib64", "");
    }
  }

  const std::string root_;
  const Settings& environment_;
  facts::Toolkit toolkit_;
};

}  // namespace

Strings FindToolkits() {
  Strings folders = Glob("/usr/local/cuda*");
  for (const std::string& folder : CandidateToolkitFolders(Layout())) {
    if (!StrContains(folder, "-packages/") &&
        (StrContains(BaseName(folder), "cuda") || Exists(folder + "/bin/nvcc")))
      AddOnce(folders, folder);
  }
  std::erase_if(folders, [](const std::string& folder) {
    const bool is_usual =
        GlobMatches("/usr/local/cuda-[0-9]*", folder) || folder == "/usr/local/cuda";
    if (!RealPath(folder)) return !is_usual;
    return !Exists(folder + "/bin/nvcc") && !Exists(folder + "/include/cuda.h") &&
           !Exists(folder + "/version.json") && Glob(folder + "/lib*/lib[cn][uv]*.so*").empty() &&
           !(is_usual && IsFolder(folder + "/targets"));
  });
  if (Exists("/usr/bin/nvcc") && !ReadLink("/usr/bin/nvcc")) folders.emplace_back("/usr");
  return folders;
}

StatusOr<facts::Toolkit> SurveyToolkit(const std::string& path, const Settings& environment,
                                       const Strings& headers) {
  return ToolkitReader(path, environment).Read(headers);
}

LoaderModel::Settings LoaderSettingsOf(const Settings& environment,
                                       const std::string& working_directory) {
  return {ValueOf(environment, "LD_LIBRARY_PATH"), ValueOf(environment, "LD_PRELOAD"),
          working_directory.empty() ? "/" : working_directory};
}

}  // namespace gpuform::agent

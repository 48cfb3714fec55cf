#include "agent/inspect/existing_toolkit.h"

#include <nlohmann/json.hpp>
#include <set>

#include "agent/host/file_system.h"
#include "agent/host/machine.h"
#include "agent/inspect/releases.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/json_limits.h"
#include "common/sha256.h"
#include "common/unpack.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// The components whose library's file name carries the component's whole version.
constexpr std::array kVersionedComponents = {"cudart", "nvrtc", "cublas"};

// Returns the first of `choices` that is a folder, with links inside `root` resolved; else the
// last.
std::string RealFolder(const std::string& root, const Strings& choices) {
  for (const std::string& choice : choices) {
    const auto real = RealPath(root + "/" + choice);
    if (real && IsFolder(*real))
      return IsWithin(*real, root) && *real != root ? real->substr(root.size() + 1) : choice;
  }
  return choices.back();
}

std::string LayoutOf(const std::string& root) {
  if (IsFolder(root + "/conda-meta")) return "conda";
  const bool is_in_wheels = BaseName(Parent(root)) == "nvidia" && StrContains(root, "-packages/");
  return is_in_wheels ? "wheel" : "runfile";
}

// Reads one toolkit. Read may be called once.
class ExistingToolkitReader {
 public:
  ExistingToolkitReader(const std::string& root, const IsManagedLink& ours) : ours_(ours) {
    toolkit_.root = root;
    toolkit_.include = RealFolder(root, {Format("{}/include", kTargetFolder), "include"});
    toolkit_.lib = RealFolder(root, {Format("{}/lib", kTargetFolder), "lib64", "lib"});
    toolkit_.layout = LayoutOf(root);
  }

  StatusOr<ExistingToolkit> Read() {
    for (const char* folder : {"include", "lib", "bin", "nvvm"}) {
      const std::string place = Parent(toolkit_.PathOf(Format("{}/file", folder)));
      if (!IsFolder(place)) continue;
      RETURN_IF_ERROR(Walk(place, [&](const std::string& path, const struct stat& info) {
        if (list_bytes_ > kMaxFileListBytes) return false;
        if (!S_ISDIR(info.st_mode)) AddFile(Format("{}/{}", folder, path), info);
        // A conda environment's lib/ holds all of Python.
        return std::string_view(folder) != "lib" || path == "stubs";
      }));
    }
    if (list_bytes_ > kMaxFileListBytes) {
      return Corrupt("the list of the files and libraries in {} is over {}", toolkit_.root,
                     HumanBytes(kMaxFileListBytes));
    }
    for (auto& [name, part] : parts_) {
      part.mutable_artifact()->set_component(name);
      toolkit_.parts.push_back(std::move(part));
    }
    for (const Component& component : Components()) {
      if (IsInstalled(component)) toolkit_.components.push_back(component.name);
    }
    for (auto& [name, version] : toolkit_.add_ons) version = VersionOfAddOn(*FindComponent(name));
    ReadPackageRecords();
    ReadVersionJson();
    if (toolkit_.version.empty()) toolkit_.version = VersionFromFiles();
    toolkit_.fingerprint = fingerprint_.Finish();
    return std::move(toolkit_);
  }

 private:
  // Adds the file with the flat path `path` to the part of the component that owns it.
  void AddFile(const std::string& path, const struct stat& info) {
    const std::string full = toolkit_.PathOf(path);
    const bool is_link = S_ISLNK(info.st_mode);
    fingerprint_.AddField(path + std::to_string(is_link ? StampOf(full) : Stamp(info)));
    if (!IsSafeRelativePath(path) || (is_link && (ours_(full) || !RealPath(full)))) return;
    v1::File file;
    file.set_path(path);
    std::string owner;
    if (path.starts_with("include/")) {
      const std::string header = path.substr(8);
      const Component* component = ComponentWithHeader(header);
      if (is_link && component != nullptr && !IsWithin(RealPath(full).value_or(""), toolkit_.root))
        return;
      // Outside the table, headers that start alike belong together, as cudnn.h and cudnn_ops.h do.
      owner =
          component != nullptr ? component->name : header.substr(0, header.find_first_of("_./", 1));
    } else {
      DescribeLibrary(full, file);
      const Component* component = ComponentWithLibrary(file.soname());
      if (component != nullptr) {
        libraries_.insert(LibraryStem(file.soname()));
        const std::string version = ReleaseInName(path, 3);
        if (Contains(kVersionedComponents, component->name) && !version.empty())
          toolkit_.versions[component->name] = version;
      }
    }
    if (const Component* add_on = AddOnWithFile(path)) {
      // A library of cuDNN 8 is often put beside cuDNN 9 for one program, and the two do not mix.
      if (!GlobMatches("lib/libcudnn*.so.[5-8]*", path)) toolkit_.add_ons.emplace(add_on->name, "");
      libraries_.insert(LibraryStem(file.soname()));
    }
    paths_.insert(path);
    list_bytes_ += file.ByteSizeLong();
    *parts_[owner].mutable_contents()->add_files() = std::move(file);
  }

  bool IsInstalled(const Component& component) const {
    if (!component.marker.empty()) return paths_.contains(component.marker);
    // The runfile installs CUPTI in a folder of its own.
    if (component.name == "cupti" && IsFolder(toolkit_.root + "/extras/CUPTI/include")) return true;
    const std::string& header = component.headers.front();
    return (paths_.contains("include/" + header) || paths_.contains("include/cccl/" + header)) &&
           std::all_of(component.libraries.begin(), component.libraries.end(),
                       [&](const std::string& stem) { return libraries_.contains(stem); });
  }

  std::string VersionOfAddOn(const Component& add_on) const {
    const bool is_cudnn = add_on.name == "cudnn";
    const std::string header = is_cudnn ? "include/cudnn_version.h" : "include/nccl.h";
    if (!paths_.contains(header) || !paths_.contains("include/" + add_on.headers.front()) ||
        !libraries_.contains(add_on.libraries.front())) {
      return "";
    }
    const auto number = [&](const char* field) {
      return NumberAfter(toolkit_.PathOf(header),
                         Format("#define {}_{} ", is_cudnn ? "CUDNN" : "NCCL", field));
    };
    if (number("MAJOR") == 0) return "";
    return Format("{}.{}.{}", number("MAJOR"), number("MINOR"),
                  number(is_cudnn ? "PATCHLEVEL" : "PATCH"));
  }

  // Takes components' versions from the names of conda's and pip's records, such as
  // conda-meta/cuda-cudart-13.0.88-BUILD.json and nvidia_cuda_runtime-13.0.88.dist-info.
  void ReadPackageRecords() {
    const std::string folder =
        toolkit_.layout == "wheel" ? Parent(Parent(toolkit_.root)) : toolkit_.root + "/conda-meta";
    for (const std::string& name : ListFolder(folder).value_or(Strings())) {
      for (const char* component_name : kVersionedComponents) {
        const Component& component = *FindComponent(component_name);
        for (const std::string& package :
             {component.packages.front(), Join(Split(component.project, "-"), "_")}) {
          if (!GlobMatches(package + "-[0-9]*", name)) continue;
          const std::string rest = name.substr(package.size() + 1);
          const std::string version =
              rest.substr(0, std::min(rest.find('-'), rest.find(".dist-info")));
          if (Version::Parse(version)) toolkit_.versions[component_name] = version;
        }
      }
    }
  }

  void ReadVersionJson() {
    const std::string text = ReadFile(toolkit_.root + "/version.json", 1 << 20).value_or("");
    if (!CheckJsonLimits(text).ok()) return;
    const auto json = nlohmann::json::parse(text, nullptr, false);
    const nlohmann::json::json_pointer pointer("/cuda/version");
    if (!json.is_object() || !json.contains(pointer) || !json[pointer].is_string()) return;
    const Version release = Version::Of(json[pointer].get<std::string>());
    if (release.size() >= 2) toolkit_.version = release.Text(2);
    // Old releases have a date in the third field.
    if (release.size() == 3 && release[2] < 100) toolkit_.release = release.Text(3);
  }

  // The toolkit's X.Y, for one with no version.json.
  std::string VersionFromFiles() const {
    for (const char* component_name : {"cudart", "nvrtc"}) {
      if (toolkit_.versions.contains(component_name))
        return Version::Of(toolkit_.versions.at(component_name)).Text(2);
    }
    std::string stated = ReleaseInHeader(toolkit_.PathOf("include/cuda.h"), "CUDA_VERSION");
    if (!stated.empty()) return stated;
    for (const std::string& path : paths_) {
      if (GlobMatches("lib/libnvrtc-builtins.so.*.*", path))
        return Version::Of(path.substr(path.find(".so.") + 4)).Text(2);
    }
    return "";
  }

  const IsManagedLink& ours_;
  ExistingToolkit toolkit_;
  Sha256 fingerprint_;
  std::map<std::string, stored::Tree::Part> parts_;
  std::set<std::string> paths_;
  std::set<std::string> libraries_;
  size_t list_bytes_ = 0;
};

}  // namespace

std::string ExistingToolkit::PathOf(const std::string& flat_path) const {
  if (IsWithin(flat_path, "include")) return root + "/" + include + flat_path.substr(7);
  if (IsWithin(flat_path, "lib")) return root + "/" + lib + flat_path.substr(3);
  return root + "/" + flat_path;
}

StatusOr<ExistingToolkit> ReadExistingToolkit(const std::string& folder,
                                              const IsManagedLink& ours) {
  const auto root = RealPath(folder);
  if (!root || !IsFolder(*root)) return NotFound("{} is not a folder", folder);
  return ExistingToolkitReader(*root, ours).Read();
}

Strings CandidateToolkitFolders(const Layout& layout) {
  Strings folders;
  for (const char* pattern :
       {"/usr/local/cuda*", "/opt/cuda*", "/opt/nvidia/cuda*", "/opt/*conda*", "/opt/miniforge*",
        "/opt/*/envs/*", "/opt/*/lib/python3*/site-packages/nvidia/cu[0-9]*",
        "/opt/*/*/lib/python3*/site-packages/nvidia/cu[0-9]*",
        "/usr/local/lib/python3*/*-packages/nvidia/cu[0-9]*"}) {
    for (const std::string& folder : Glob(layout.root + pattern)) {
      if (!IsWithin(RealPath(folder).value_or(layout.store), layout.store))
        folders.push_back(folder);
    }
  }
  return folders;
}

}  // namespace gpuform::agent

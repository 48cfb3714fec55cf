#include "agent/inspect/installed_files.h"

#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "agent/host/file_system.h"
#include "agent/host/layout.h"
#include "agent/inspect/existing_toolkit.h"
#include "agent/inspect/python_environment.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/json_limits.h"

namespace gpuform::agent {
namespace {

// Collects the paths of files below one root.
class InstalledFiles {
 public:
  explicit InstalledFiles(std::string root) : root_(std::move(root)) {}

  // Adds an absolute path, unless it is outside the root or changes in ordinary use.
  void Add(const std::string& path) {
    const std::string plain = std::filesystem::path(path).lexically_normal();
    if (!IsWithin(plain, root_) || plain == root_) return;
    const std::string relative = plain.substr(root_.size() + 1);
    const bool is_bytecode = relative.ends_with(".pyc") || StrContains(relative, "__pycache__");
    // Such files as RECORD tell how a wheel was installed, and differ when it is installed again.
    const bool is_install_metadata = Parent(relative).ends_with(".dist-info") &&
                                     BaseName(relative) != "METADATA" &&
                                     BaseName(relative) != "entry_points.txt";
    if (IsSafeRelativePath(relative) && !is_bytecode && !is_install_metadata &&
        !StrContains(relative, kKeptMark))
      paths_.insert(relative);
  }

  // AddBelow walks the subfolders that `enters` accepts, and adds the files that `takes` accepts.
  // Both get paths relative to `folder`.
  using Filter = std::function<bool(const std::string&)>;
  Status AddBelow(const std::string& folder, const Filter& enters, const Filter& takes) {
    const auto real = RealPath(folder);
    if (!real || !IsWithin(*real, root_) || !CanList(*real)) return OkStatus();
    return Walk(*real, [&](const std::string& path, const struct stat& info) {
      if (S_ISDIR(info.st_mode)) return enters(path) && CanList(*real + "/" + path);
      if (takes(path)) Add(*real + "/" + path);
      return false;
    });
  }

  void AddCondaPackages(bool only_cuda) {
    for (const std::string& record : ListCondaRecords(root_)) {
      const std::string text = ReadFile(root_ + "/" + record).value_or("");
      const nlohmann::json package = CheckJsonLimits(text).ok()
                                         ? nlohmann::json::parse(text, nullptr, false)
                                         : nlohmann::json();
      const bool is_cuda = BaseName(record).starts_with("cuda") ||
                           Any(StringsAt(package, "depends"),
                               [](auto& one) { return one.starts_with("cuda-version"); });
      if (only_cuda && !is_cuda) continue;
      Add(root_ + "/" + record);
      for (const std::string& file : StringsAt(package, "files")) Add(root_ + "/" + file);
    }
  }

  // A line of a RECORD is "path,hash,size", and a path that has a comma is in quotes.
  void AddWheels(const std::string& site) {
    for (const std::string& name : ListFolder(site).value_or(Strings())) {
      if (!name.ends_with(".dist-info")) continue;
      const std::string record = ReadFile(Format("{}/{}/RECORD", site, name)).value_or("");
      for (const std::string& line : Split(record, "\r\n")) {
        const bool is_quoted = line.starts_with('"');
        Add(site + "/" +
            (is_quoted ? line.substr(1, line.rfind('"') - 1) : line.substr(0, line.find(','))));
      }
    }
  }

  RelativePaths Take() { return std::move(paths_); }

 private:
  static bool CanList(const std::string& folder) {
    return IsFolder(folder) && access(folder.c_str(), R_OK | X_OK) == 0;
  }

  static Strings StringsAt(const nlohmann::json& object, const char* key) {
    Strings strings;
    if (!object.is_object() || !object.contains(key)) return strings;
    for (const nlohmann::json& one : object[key]) {
      if (one.is_string()) strings.push_back(one.get<std::string>());
    }
    return strings;
  }

  const std::string root_;
  RelativePaths paths_;
};

}  // namespace

RelativePaths ListCondaRecords(const std::string& root) {
  RelativePaths records;
  for (const std::string& name : ListFolder(root + "/conda-meta").value_or(Strings())) {
    if (name.ends_with(".json") && IsSafeRelativePath(name)) records.insert("conda-meta/" + name);
  }
  return records;
}

StatusOr<RelativePaths> ListToolkitFiles(const std::string& root) {
  ASSIGN_OR_RETURN(const ExistingToolkit toolkit,
                   ReadExistingToolkit(root, [](const std::string&) { return false; }));
  InstalledFiles files(root);
  files.Add(root + "/version.json");
  files.AddCondaPackages(true);
  for (const std::string folder : {"include", "lib", "bin", "nvvm"}) {
    const std::string place = toolkit.PathOf(folder);
    // The other packages of a conda environment install there too.
    const bool is_shared = toolkit.layout == "conda" && Parent(place) == root && folder != "nvvm";
    const auto enters = [&](const std::string& path) { return folder != "lib" || path == "stubs"; };
    const auto takes = [&](const std::string& path) {
      if (folder == "include") return !is_shared || ComponentWithHeader(path) != nullptr;
      return !is_shared || path == "nvcc" || IsCudaLibrary(BaseName(path));
    };
    RETURN_IF_ERROR(files.AddBelow(place, enters, takes));
  }
  return files.Take();
}

StatusOr<RelativePaths> ListEnvironmentFiles(const std::string& root) {
  ASSIGN_OR_RETURN(const PythonLocation location, LocatePython(root));
  InstalledFiles files(root);
  files.Add(root + "/pyvenv.cfg");
  files.AddCondaPackages(false);
  for (const std::string& name : ListFolder(root + "/bin").value_or(Strings())) {
    if (name.starts_with("python")) files.Add(Format("{}/bin/{}", root, name));
  }
  const auto enters = [](const std::string& path) { return BaseName(path) != "__pycache__"; };
  const auto is_module = [](const std::string& path) {
    return path.ends_with(".py") || path.ends_with(".pth") || path.ends_with(".so") ||
           StrContains(BaseName(path), ".so.");
  };
  for (const std::string& site : location.sites) {
    const std::string real = RealPath(site).value_or("");
    if (!IsWithin(real, root)) continue;
    files.AddWheels(real);
    RETURN_IF_ERROR(files.AddBelow(real, enters, is_module));
  }
  return files.Take();
}

}  // namespace gpuform::agent

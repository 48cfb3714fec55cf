#include "agent/inspect/python_environment.h"

#include <dirent.h>

#include <memory>

#include "agent/inspect/build_label.h"
#include "agent/inspect/conda_records.h"
#include "agent/inspect/direct_url.h"
#include "common/components.h"
#include "common/folder.h"
#include "common/wheel_labels.h"

namespace gpuform::agent {
namespace {

constexpr int kMaxFolderDepth = 24;

bool NamedLikeLibrary(std::string_view name) {
  const size_t suffix = name.rfind(".so");
  if (suffix == std::string_view::npos || name.starts_with('.')) return false;
  const std::string_view rest = name.substr(suffix + 3);
  return rest.empty() || (rest[0] == '.' && rest.find_first_not_of(".0123456789") == rest.npos);
}

// Whether a folder of that name is not worth searching.
bool HoldsNoLibraries(std::string_view name) {
  return name.starts_with('.') || name.starts_with('~') || name == "__pycache__" ||
         name == "include" || name.ends_with("-info");
}

Status ReadMetadata(const std::string& file, Distribution& distribution) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(file));
  for (const std::string& line :
       Split(text.substr(0, std::min(text.find("\n\n"), text.find("\r\n\r\n"))), "\n")) {
    if (line.starts_with("Name:")) distribution.name = ProjectName(Trim(line.substr(5)));
    if (line.starts_with("Version:")) distribution.version = Trim(line.substr(8));
    if (line.starts_with("Requires-Dist:")) {
      distribution.requirements.push_back(Requirement::FromMetadata(Trim(line.substr(14))));
    }
  }
  return OkStatus();
}

// Parses "path,hash,size". Only the path can have a comma or quotes, so it splits from the right.
std::optional<Distribution::File> ParseRecordLine(std::string_view line) {
  const size_t second = line.rfind(',');
  const size_t first = second == 0 || second == line.npos ? line.npos : line.rfind(',', second - 1);
  if (first == line.npos || first == 0 || Contains(line, '\0')) return std::nullopt;
  const std::string_view size = line.substr(second + 1);
  Distribution::File file = {std::string(line.substr(0, first)),
                             std::string(line.substr(first + 1, second - first - 1)),
                             ParseNumber(size)};
  if ((!size.empty() && !file.size) || (!file.hash.empty() && !StrContains(file.hash, "=")))
    return std::nullopt;
  if (file.path.size() > 1 && file.path.starts_with('"') && file.path.ends_with('"')) {
    file.path = file.path.substr(1, file.path.size() - 2);
    for (size_t at = 0; (at = file.path.find("\"\"", at)) != std::string::npos; ++at)
      file.path.erase(at, 1);
  }
  if (file.path.starts_with("./")) file.path.erase(0, 2);
  return file;
}

Status ReadRecord(Distribution& distribution) {
  const std::string path = distribution.folder + "/RECORD";
  // Debian's and Red Hat's packages have no RECORD.
  if (!Exists(path)) return OkStatus();
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  size_t number = 0;
  for (const std::string& line : Split(text, "\r\n")) {
    auto file = ParseRecordLine(line);
    ++number;
    if (!file) return Corrupt("{} is damaged at line {}", path, number);
    if (!file->path.ends_with(".pyc")) distribution.files.push_back(*std::move(file));
  }
  if (number == 0) return Corrupt("{} is empty", path);
  const std::string installer = ReadTrimmed(distribution.folder + "/INSTALLER");
  distribution.has_accurate_record =
      !Contains(Strings{"conda", "debian", "dpkg", "rpm"}, installer) &&
      distribution.site != "/usr/lib/python3/dist-packages";
  return OkStatus();
}

const Distribution* FindOwnerAmong(const std::vector<Distribution>& packages,
                                   const std::string& path) {
  if (packages.empty()) return nullptr;
  // The file itself may be gone, or be a link that another package owns.
  const std::string real = RealPath(Parent(path)).value_or(Parent(path)) + "/" + BaseName(path);
  std::map<std::string, std::string> real_sites;
  for (const Distribution& package : packages) {
    std::string& site = real_sites[package.site];
    if (site.empty()) site = RealPath(package.site).value_or(package.site);
    if (real.size() <= site.size() || !IsWithin(real, site)) continue;
    const std::string name = real.substr(site.size() + 1);
    if (Any(package.files, [&](auto& file) { return file.path == name; })) return &package;
  }
  return nullptr;
}

// Reads one environment. Read may be called once.
class EnvironmentReader {
 public:
  explicit EnvironmentReader(const PythonLocation& location) : environment_{location} {}

  PythonEnvironment Read() {
    for (const std::string& site : environment_.location.sites) {
      FindLibraries(site, 0, false);
      for (const std::string& name : ListFolder(site).value_or(Strings())) {
        if (name.ends_with(".dist-info") || name.ends_with(".egg-info"))
          AddDistribution(site, name);
        if (name.ends_with(".pth") || GlobMatches("__editable__*finder.py", name))
          FollowCheckouts(site + "/" + name);
      }
    }
    for (size_t i = 0; i < environment_.distributions.size(); ++i) ClaimLibraries(i);
    for (auto& [path, owner] : environment_.libraries) {
      if (owner < 0) owner = GuessOwner(path);
    }
    if (environment_.location.kind == "conda") ReadCondaRecords(environment_);
    return std::move(environment_);
  }

 private:
  // Makes the distribution at `index` the owner of the libraries that its RECORD lists.
  void ClaimLibraries(size_t index) {
    const Distribution& distribution = environment_.distributions[index];
    for (const Distribution::File& file : distribution.files) {
      if (!StrContains(file.path, ".so")) continue;
      const auto library = environment_.libraries.find(distribution.site + "/" + file.path);
      if (library == environment_.libraries.end()) continue;
      // If two distributions list it, the one whose size matches the file wrote it last.
      if (library->second < 0 || FileSize(library->first) == file.size)
        library->second = static_cast<int>(index);
    }
  }

  void RecordIfUnreadable(const std::string& path, const Status& status) {
    if (!status.ok()) environment_.unreadable.emplace(path, MessageOf(status));
  }

  void AddDistribution(const std::string& site, const std::string& name) {
    // pip leaves these when it is interrupted.
    if (name.starts_with('~')) return;
    const Strings words = Split(name.substr(0, name.rfind('.')), "-");
    if (words.empty()) return;
    Distribution distribution = {ProjectName(words[0]), words.size() > 1 ? words[1] : "", site,
                                 site + "/" + name};
    const std::string& folder = distribution.folder;
    if (name.ends_with(".dist-info")) {
      Status read = ReadMetadata(folder + "/METADATA", distribution);
      if (absl::IsNotFound(read)) read = OkStatus();
      read.Update(ReadRecord(distribution));
      RecordIfUnreadable(folder, read);
      const DirectUrl origin = ReadDirectUrl(folder);
      distribution.checkout = origin.checkout;
      AddBuildLabel(origin.url, distribution);
    } else {
      ReadMetadata(IsFolder(folder) ? folder + "/PKG-INFO" : folder, distribution).IgnoreError();
    }
    environment_.distributions.push_back(std::move(distribution));
  }

  // For a library that no RECORD lists: the distribution that is named like its package, or -1.
  int GuessOwner(const std::string& path) const {
    const std::string site = SitePackagesOf(path);
    if (site.empty()) return -1;
    const Distribution* owner =
        environment_.Find(ProjectName(Split(path.substr(site.size()), "/.").at(0)));
    return owner == nullptr ? -1 : static_cast<int>(owner - environment_.distributions.data());
  }

  // Finds the libraries in the source folders that an editable install's .pth file or finder names.
  void FollowCheckouts(const std::string& file) {
    const bool is_finder = file.ends_with(".py");
    for (const std::string& line : Split(ReadFile(file, 1 << 20).value_or(""), "\r\n")) {
      if (is_finder ? !line.starts_with("MAPPING") : !line.starts_with('/')) continue;
      for (const std::string& folder : is_finder ? Split(line, "'\"") : Strings{line}) {
        if (!folder.starts_with('/') || !IsFolder(folder) ||
            Contains(environment_.location.sites, folder))
          continue;
        FindLibraries(folder, 0, true);
      }
    }
  }

  // In a checkout or a PYTHONPATH folder it enters only packages, which keeps it out of build
  // folders.
  void FindLibraries(const std::string& folder, int depth, bool in_checkout) {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
    if (!listing) return RecordIfUnreadable(folder, SystemError("cannot list {}", folder));
    const bool only_packages = depth == 0 && (in_checkout || SitePackagesOf(folder).empty());
    while (const dirent* entry = readdir(listing.get())) {
      const std::string_view name = entry->d_name;
      if (entry->d_type != DT_DIR && NamedLikeLibrary(name)) {
        environment_.libraries.emplace(Format("{}/{}", folder, name), -1);
        continue;
      }
      if (entry->d_type == DT_REG || HoldsNoLibraries(name) || depth >= kMaxFolderDepth) continue;
      const std::string path = Format("{}/{}", folder, name);
      // A package may be a link, but deeper links can make loops.
      const bool is_folder = entry->d_type == DT_DIR ||
                             ((depth == 0 || entry->d_type == DT_UNKNOWN) && IsFolder(path));
      if (!is_folder) continue;
      if (only_packages && name != "nvidia" && !Exists(path + "/__init__.py")) continue;
      FindLibraries(path, depth + 1, in_checkout);
    }
  }

  PythonEnvironment environment_;
};

}  // namespace

bool Distribution::Requires(const std::string& other) const {
  return Any(requirements, [&](const Requirement& one) { return one.name == other; });
}

bool Distribution::AlwaysRequires(const std::string& other) const {
  return Any(requirements, [&](auto& one) { return one.name == other && one.extra.empty(); });
}

bool Distribution::IsLibraryOnlyWheel() const {
  return name.starts_with("nvidia-") &&
         !Any(files, [](const File& file) { return file.path.ends_with(".py") && file.size > 64; });
}

bool Distribution::IsCudaLibraryWheel() const {
  return IsLibraryOnlyWheel() && Any(files, [](const File& file) {
           return StrContains(file.path, ".so.") && IsCudaLibrary(BaseName(file.path));
         });
}

PythonEnvironment PythonEnvironment::Read(const PythonLocation& location) {
  return EnvironmentReader(location).Read();
}

const Distribution* PythonEnvironment::Find(const std::string& name) const {
  for (const Distribution& distribution : distributions) {
    if (distribution.name == name) return &distribution;
  }
  return nullptr;
}

const Distribution* PythonEnvironment::OwnerOf(const std::string& path) const {
  auto library = libraries.find(path);
  // An RPATH leads there through "..", and the environment's own path may be a link.
  const std::string real = library == libraries.end() ? RealPath(path).value_or("") : "";
  for (const std::string& site : real.empty() ? Strings() : location.sites) {
    const std::string real_site = RealPath(site).value_or(site);
    if (IsWithin(real, real_site)) library = libraries.find(site + real.substr(real_site.size()));
  }
  if (library != libraries.end() && library->second >= 0) return &distributions[library->second];
  return FindOwnerAmong(conda_packages, path);
}

const Distribution* PythonEnvironment::OwnerOfFile(const std::string& path) const {
  const Distribution* owner = FindOwnerAmong(distributions, path);
  return owner != nullptr ? owner : OwnerOf(path);
}

const Distribution* PythonEnvironment::OwnerOfModule(const std::string& module) const {
  // Several distributions share a namespace such as `cuda`, so the longest match decides.
  for (Strings parts = Split(module, "."); parts.size() > 1; parts.pop_back()) {
    const std::string stem = Join(parts, "/");
    const auto is_of_module = [&](const Distribution::File& file) {
      return file.path.starts_with(stem) &&
             file.path.find_first_of("/.", stem.size()) == stem.size();
    };
    for (const Distribution& package : distributions) {
      if (Any(package.files, is_of_module)) return &package;
    }
  }
  const std::string top = module.substr(0, module.find('.'));
  const std::string folder = top.empty() ? "" : PackageFolder(top);
  return folder.empty() ? Find(ProjectName(top)) : OwnerOfFile(folder + "/__init__.py");
}

bool PythonEnvironment::IsDependency(const Distribution& package) const {
  return Any(distributions, [&](const Distribution& other) {
    return &other != &package && Any(other.requirements, [&](const Requirement& one) {
      return one.name == package.name && one.extra.empty() && one.AppliesTo(location.version);
    });
  });
}

std::string PythonEnvironment::PackageFolder(const std::string& name) const {
  for (const std::string& site : location.sites) {
    if (IsFolder(site + "/" + name)) return site + "/" + name;
  }
  return "";
}

std::string TorchVersionField(const std::string& torch_folder, const std::string& name) {
  return AssignedPythonString(ReadFile(torch_folder + "/version.py", 1 << 20).value_or(""), name)
      .value_or("");
}

}  // namespace gpuform::agent

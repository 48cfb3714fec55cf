#include "agent/inspect/process_image.h"

#include <set>

namespace gpuform::agent {
namespace {

using Kind = LoadFault::Kind;

void AddIndex(std::vector<int>& indices, int index) {
  if (index >= 0 && !Contains(indices, index)) indices.push_back(index);
}

// Resolves the versions and symbols that one file needs, and adds a fault for each that fails.
class FileBinder {
 public:
  FileBinder(const ProcessImage& image, int index, Load& load)
      : image_(image), index_(index), load_(load) {}

  void CheckVersions() {
    for (const ElfFile::VersionNeed& need : ElfAt(index_).version_needs()) {
      const int provider = image_.Find(need.library);
      if (provider < 0 || need.weak) continue;
      // A library that defines no versions at all gets only a warning.
      const auto& versions = ElfAt(provider).versions();
      if (!versions.empty() && !Contains(versions, need.version)) {
        AddMissingVersion(need.library, need.version, provider);
      }
    }
  }

  // Call it after CheckVersions: the symbols of a missing version are not reported one by one.
  void BindSymbols(const std::vector<int>& scope, bool lazily) {
    const Binary& binary = *image_.files()[index_].binary;
    const bool defers_calls = lazily && !binary.elf.binds_now();
    for (const ElfSymbol& symbol : binary.imports()) {
      if (defers_calls && symbol.lazy) continue;
      if (!missing_versions_.contains({symbol.library, symbol.version})) BindSymbol(symbol, scope);
    }
  }

 private:
  const ElfFile& ElfAt(int index) const { return image_.files()[index].binary->elf; }

  void AddMissingVersion(std::string_view library, std::string_view version, int provider) {
    if (!missing_versions_.emplace(library, version).second) return;
    load_.faults.push_back(
        {Kind::kVersion, index_, provider, std::string(library), {.version = version}});
  }

  void BindSymbol(const ElfSymbol& symbol, const std::vector<int>& scope) {
    const uint32_t hash = ElfFile::HashOf(symbol.name);
    // A program's copy of a library's variable does not satisfy the program's own import.
    const auto provider = std::find_if(scope.begin(), scope.end(), [&](int one) {
      return one != index_ && ElfAt(one).Defines(symbol, hash);
    });
    if (provider == scope.end()) {
      if (!symbol.weak) load_.faults.push_back({Kind::kSymbol, index_, -1, "", symbol});
      return;
    }
    // The loader aborts if the very library that should have the version has no table of them.
    const ElfFile& elf = ElfAt(*provider);
    const bool is_unversioned = elf.versions().empty() && elf.version_needs().empty();
    if (!symbol.library.empty() && is_unversioned && image_.Find(symbol.library) == *provider) {
      AddMissingVersion(symbol.library, symbol.version, *provider);
    }
  }

  const ProcessImage& image_;
  const int index_;
  Load& load_;
  // Pairs of a library and a version.
  std::set<std::pair<std::string_view, std::string_view>> missing_versions_;
};

}  // namespace

int ProcessImage::Find(std::string_view name) const {
  for (size_t i = 0; i < files_.size(); ++i) {
    const LoadedFile& file = files_[i];
    if (file.binary == nullptr) continue;
    if (file.path == name || Contains(file.names, name) || file.binary->elf.soname() == name) {
      return static_cast<int>(i);
    }
  }
  return -1;
}

int ProcessImage::Map(const std::string& name, int requester, bool inherits_rpath, Load& load) {
  if (const int loaded = name.empty() ? -1 : Find(name); loaded >= 0) return loaded;
  std::vector<LoadedFile> found = model_->Search(name, files_, requester, true);
  if (found.empty()) {
    load.faults.push_back({.kind = Kind::kNotFound, .requester = requester, .library = name});
    const std::string other = find_substitute_ ? find_substitute_(name) : "";
    const Binary* binary = other.empty() ? nullptr : model_->Read(other).value_or(nullptr);
    if (binary != nullptr) found.push_back({binary, other, Route::kSubstitute});
  } else if (found[0].binary == nullptr) {
    load.faults.push_back(
        {.kind = Kind::kDamaged, .requester = requester, .library = found[0].path});
  }
  if (found.empty() || found[0].binary == nullptr) return -1;
  // The loader maps a file once, even if another path or name leads to it.
  auto same = std::find_if(files_.begin(), files_.end(),
                           [&](const LoadedFile& one) { return one.binary == found[0].binary; });
  if (same == files_.end()) {
    found[0].parent = inherits_rpath ? requester : -1;
    same = files_.insert(same, found[0]);
  }
  same->names.push_back(name);
  return static_cast<int>(same - files_.begin());
}

void ProcessImage::MapNeeds(size_t first_new, Load& load) {
  for (size_t i = 0; i < load.closure.size(); ++i) {
    const int index = load.closure[i];
    const Binary* binary = files_[index].binary;
    if (static_cast<size_t>(index) >= first_new && binary != nullptr) {
      for (const std::string& name : binary->elf.needed()) {
        const int needed = Map(name, index, true, load);
        if (needed < 0) {
          AddIndex(incomplete_, index);
        } else {
          AddIndex(files_[index].needs, needed);
        }
      }
    }
    load.has_missing_library |= Contains(incomplete_, index);
    for (const int needed : files_[index].needs) AddIndex(load.closure, needed);
  }
}

std::vector<int> ProcessImage::Scope(const Load& load) const {
  std::vector<int> scope = global_;
  for (const int index : load.closure) AddIndex(scope, index);
  std::erase_if(scope, [&](int index) { return files_[index].binary == nullptr; });
  return scope;
}

void ProcessImage::Bind(size_t first_new, bool lazily, Load& load) const {
  const std::vector<int> scope = Scope(load);
  for (const int index : load.closure) {
    const Binary* binary = files_[index].binary;
    if (static_cast<size_t>(index) < first_new || binary == nullptr) continue;
    FileBinder binder(*this, index, load);
    binder.CheckVersions();
    binder.BindSymbols(scope, lazily);
  }
}

Load ProcessImage::Start(const std::string& program, const Strings& libraries) {
  Load load = {.closure = {0}};
  const auto binary = program.empty() ? nullptr : model_->Read(program);
  files_ = {{.binary = binary.value_or(nullptr), .path = program}};
  incomplete_.clear();
  if (!binary.ok()) {
    load.faults.push_back({.kind = Kind::kDamaged, .library = program});
    load.has_missing_library = true;
  }
  for (const std::string& name : model_->Preloads()) {
    // The loader only warns of a preload that it cannot find.
    Load ignored;
    const int index = Map(name, 0, true, ignored);
    if (index > 0) files_[index].route = Route::kPreload;
    AddIndex(load.closure, index);
  }
  for (const std::string& name : libraries) {
    Load ignored;
    AddIndex(load.closure, Map(name, 0, true, ignored));
  }
  MapNeeds(0, load);
  global_ = load.closure;
  Bind(0, !eager_, load);
  return load;
}

Load ProcessImage::Open(const std::string& name, bool global, int caller) {
  Load load;
  const size_t first_new = files_.size();
  AddIndex(load.closure, Map(name, caller, false, load));
  load.has_missing_library =
      load.closure.empty() || Any(global_, [&](int index) { return Contains(incomplete_, index); });
  MapNeeds(first_new, load);
  Bind(first_new, false, load);
  if (global) {
    for (const int index : load.closure) AddIndex(global_, index);
  }
  return load;
}

}  // namespace gpuform::agent

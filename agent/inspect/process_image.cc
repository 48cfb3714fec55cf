#include "agent/inspect/process_image.h"

#include <set>

namespace gpuform::agent {
namespace {

using Kind = LoadFault::Kind;

void Include(std::vector<int>& indices, int index) {
  if (index >= 0 && !Contains(indices, index)) indices.push_back(index);
}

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

int ProcessImage::Map(const std::string& name, int asker, bool inherits, Load& load) {
  if (const int loaded = name.empty() ? -1 : Find(name); loaded >= 0) return loaded;
  std::vector<LoadedFile> found = model_->Search(name, files_, asker, true);
  if (found.empty()) {
    load.faults.push_back({.kind = Kind::kNotFound, .asker = asker, .library = name});
    const std::string other = stand_in_ ? stand_in_(name) : "";
    const Binary* binary = other.empty() ? nullptr : model_->Read(other).value_or(nullptr);
    if (binary != nullptr) found.push_back({binary, other, Route::kStandIn});
  } else if (found[0].binary == nullptr) {
    load.faults.push_back({.kind = Kind::kDamaged, .asker = asker, .library = found[0].path});
  }
  if (found.empty() || found[0].binary == nullptr) return -1;
  auto same = std::find_if(files_.begin(), files_.end(),
                           [&](const LoadedFile& one) { return one.binary == found[0].binary; });
  if (same == files_.end()) {
    found[0].parent = inherits ? asker : -1;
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
        Include(needed < 0 ? incomplete_ : files_[index].needs, needed < 0 ? index : needed);
      }
    }
    load.has_gap |= Contains(incomplete_, index);
    for (const int needed : files_[index].needs) Include(load.closure, needed);
  }
}

std::vector<int> ProcessImage::Scope(const Load& load) const {
  std::vector<int> scope = global_;
  for (const int index : load.closure) Include(scope, index);
  std::erase_if(scope, [&](int index) { return files_[index].binary == nullptr; });
  return scope;
}

void ProcessImage::Bind(size_t first_new, bool lazily, Load& load) const {
  const std::vector<int> scope = Scope(load);
  for (const int index : load.closure) {
    const Binary* binary = files_[index].binary;
    if (static_cast<size_t>(index) < first_new || binary == nullptr) continue;
    std::set<std::pair<std::string_view, std::string_view>> lacking;
    const auto lacks = [&](std::string_view library, std::string_view version, int provider) {
      if (!lacking.emplace(library, version).second) return;
      load.faults.push_back(
          {Kind::kVersion, index, provider, std::string(library), {.version = version}});
    };
    for (const ElfFile::VersionNeed& need : binary->elf.version_needs()) {
      const int provider = Find(need.library);
      if (provider < 0 || need.weak) continue;
      // A library that defines no versions at all gets only a warning.
      const auto& versions = files_[provider].binary->elf.versions();
      if (!versions.empty() && !Contains(versions, need.version))
        lacks(need.library, need.version, provider);
    }
    for (const ElfSymbol& symbol : binary->imports()) {
      const bool waits = lazily && symbol.lazy && !binary->elf.binds_now();
      if (waits || lacking.contains({symbol.library, symbol.version})) continue;
      const uint32_t hash = ElfFile::HashOf(symbol.name);
      // A program's copy of a library's variable does not satisfy itself.
      const auto provider = std::find_if(scope.begin(), scope.end(), [&](int one) {
        return one != index && files_[one].binary->elf.Defines(symbol, hash);
      });
      if (provider == scope.end()) {
        if (!symbol.weak) load.faults.push_back({Kind::kSymbol, index, -1, "", symbol});
        continue;
      }
      // The loader aborts if the very library that should have the version has no table of them.
      const ElfFile& elf = files_[*provider].binary->elf;
      if (!symbol.library.empty() && elf.versions().empty() && elf.version_needs().empty() &&
          Find(symbol.library) == *provider) {
        lacks(symbol.library, symbol.version, *provider);
      }
    }
  }
}

Load ProcessImage::Start(const std::string& program, const Strings& libraries) {
  Load load = {.closure = {0}};
  const auto binary = program.empty() ? nullptr : model_->Read(program);
  files_ = {{.binary = binary.value_or(nullptr), .path = program}};
  incomplete_.clear();
  if (!binary.ok()) {
    load.faults.push_back({.kind = Kind::kDamaged, .library = program});
    load.has_gap = true;
  }
  for (const std::string& name : model_->Preloads()) {
    // One that is not found is passed over with a warning.
    Load ignored;
    const int index = Map(name, 0, true, ignored);
    if (index > 0) files_[index].route = Route::kPreload;
    Include(load.closure, index);
  }
  for (const std::string& name : libraries) {
    Load ignored;
    Include(load.closure, Map(name, 0, true, ignored));
  }
  MapNeeds(0, load);
  global_ = load.closure;
  Bind(0, !eager_, load);
  return load;
}

Load ProcessImage::Open(const std::string& name, bool global, int caller) {
  Load load;
  const size_t first_new = files_.size();
  Include(load.closure, Map(name, caller, false, load));
  load.has_gap =
      load.closure.empty() || Any(global_, [&](int index) { return Contains(incomplete_, index); });
  MapNeeds(first_new, load);
  Bind(first_new, false, load);
  for (const int index : global ? load.closure : std::vector<int>()) Include(global_, index);
  return load;
}

}  // namespace gpuform::agent

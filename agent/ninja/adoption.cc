#include "agent/ninja/adoption.h"

#include <fcntl.h>

#include <array>

#include "agent/host/jit_cache_layout.h"
#include "agent/ninja/command_hash.h"
#include "agent/ninja/logs.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Whether `folder` is at that place in `text`, and not only the start of a longer name.
bool HasFolderAt(std::string_view text, size_t offset, const std::string& folder) {
  const std::string_view rest = text.substr(offset);
  return !folder.empty() && rest.starts_with(folder) &&
         !IsWord(rest.substr(folder.size(), 1), "+-._");
}

bool NamesFolder(std::string_view text, const std::string& folder) {
  if (folder.empty()) return false;
  for (size_t at = text.find(folder); at != std::string::npos; at = text.find(folder, at + 1)) {
    if (HasFolderAt(text, at, folder)) return true;
  }
  return false;
}

bool NamesPart(std::string_view text, const ninja::StackPart& part) {
  return NamesFolder(text, part.path()) || NamesFolder(text, part.tree());
}

const ninja::StackPart* FindStackPart(const StackParts& parts, const std::string& key) {
  const auto found = std::ranges::find(parts, key, &ninja::StackPart::key);
  return found == parts.end() ? nullptr : &*found;
}

// Whether the command may store the tree's path in its output, to be used at run time: a RUNPATH,
// a macro, or a library that is linked by its path. Sources and searched folders are not stored.
bool StoresPathOf(const std::string& command, const std::string& tree) {
  return Any(Split(command, " "), [&](const std::string& word) {
    if (!NamesFolder(word, tree)) return false;
    const std::string before = word.substr(0, word.find(tree));
    const bool is_plain = Contains(Strings{"", "'", "\"", "-I", "-L", "-isystem"}, before);
    return !is_plain || StrContains(command, "rpath") || StrContains(BaseName(word), ".so");
  });
}

// Whether the command uses a package of the environment that neither its traits nor ninja's lists
// cover, as through -isystem: `c++ -MMD` reports no header from there.
bool UsesUntrackedPackage(const std::string& command, const Strings& inputs,
                          const ninja::StackPart& environment) {
  constexpr std::string_view kSite = "/site-packages/";
  return Any(Split(command, " "), [&](const std::string& word) {
    const size_t site = word.find(kSite);
    if (site == std::string::npos || !NamesPart(word, environment)) return false;
    const std::string below = word.substr(site + kSite.size());
    return !word.starts_with("-I") && !Contains(inputs, word) &&
           !Contains(environment.packages(), below.substr(0, below.find('/')));
  });
}

// Adopts one module. Use it once.
class ModuleAdoption {
 public:
  ModuleAdoption(const std::string& module, const ninja::ModuleRecord& record,
                 const StackParts& parts, InputDigests& digests)
      : module_(module), record_(record), parts_(parts), digests_(digests) {
    for (const ninja::StackPart& was : record.parts()) {
      const ninja::StackPart* now = FindStackPart(parts, was.key());
      if (now != nullptr && !was.tree().empty() && !now->tree().empty())
        new_trees_.emplace(was.tree(), now->tree());
    }
    log_.version = record.log_version();
  }

  Status Run() {
    // One time for all outputs, since none may be older than another that it is built from.
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    for (const ninja::ModuleRecord::Input& input : record_.inputs()) {
      const std::string file = PathInModule(module_, Relocated(input.path()));
      is_same_input_.push_back(input.sha256().empty() || digests_.Of(file) == input.sha256());
    }
    const Outputs valid = FindValidOutputs();
    for (const auto& [path, output] : valid) RETURN_IF_ERROR(Keep(*output, now));
    RETURN_IF_ERROR(RemoveOtherOutputs(valid));
    // The record holds until the log is replaced, so the log comes last.
    const std::string build_file = Relocated(record_.build_file());
    if (ReadFile(module_ + kNinjaBuildFile).value_or("") != build_file)
      RETURN_IF_ERROR(WriteFileAtomically(module_ + kNinjaBuildFile, build_file));
    if (log_.entries.empty()) return RemoveTree(module_ + kNinjaLogFile);
    RETURN_IF_ERROR(WriteFileAtomically(module_ + kNinjaDepsFile, deps_.Serialize()));
    return WriteFileAtomically(module_ + kNinjaLogFile, log_.Serialize());
  }

 private:
  // By the path in ninja's files.
  using Outputs = std::map<std::string, const ninja::ModuleRecord::Output*>;

  Outputs FindValidOutputs() const {
    Outputs valid;
    for (const ninja::ModuleRecord::Output& output : record_.outputs()) {
      if (IsIntact(output) && SuitsStack(output)) valid.emplace(output.path(), &output);
    }
    // An input with no hash is itself an output, as an object file is for a library.
    const auto is_void = [&](uint32_t input) {
      return record_.inputs(static_cast<int>(input)).sha256().empty() &&
             !valid.contains(InputPath(input));
    };
    while (std::erase_if(valid, [&](auto& one) { return Any(one.second->sources(), is_void); }) >
           0) {
    }
    return valid;
  }

  // Some frameworks load a library that exists without asking ninja, and would run the old kernel.
  Status RemoveOtherOutputs(const Outputs& valid) const {
    const ModuleOutputs outputs(module_, record_.build_file());
    ASSIGN_OR_RETURN(const Strings names, ListFolder(module_));
    for (const std::string& name : names) {
      const auto is_it = [&](auto& one) { return BaseName(one.first) == name; };
      if (outputs.Include(name) && !Any(valid, is_it))
        RETURN_IF_ERROR(RemoveTree(module_ + "/" + name));
    }
    return OkStatus();
  }

  const std::string& InputPath(uint32_t index) const {
    return record_.inputs(static_cast<int>(index)).path();
  }

  // With each of the record's trees replaced by its successor.
  std::string Relocated(std::string_view text) const {
    std::string moved;
    for (size_t at = 0; at < text.size();) {
      const auto tree = std::ranges::find_if(
          new_trees_, [&](auto& one) { return HasFolderAt(text, at, one.first); });
      if (tree == new_trees_.end()) {
        moved += text[at++];
      } else {
        moved += tree->second;
        at += tree->first.size();
      }
    }
    return moved;
  }

  // Whether the output and all of its inputs are as they were recorded.
  bool IsIntact(const ninja::ModuleRecord::Output& output) const {
    const auto differs = [&](uint32_t input) {
      return input >= is_same_input_.size() || !is_same_input_[input];
    };
    const std::string file = PathInModule(module_, output.path());
    return IsWithin(RealPath(file).value_or(""), RealPath(module_).value_or(module_)) &&
           FileSize(file) == output.size() && !Any(output.sources(), differs) &&
           !Any(output.dependencies(), differs);
  }

  // Whether each toolkit and environment that the command names would give the same output.
  bool SuitsStack(const ninja::ModuleRecord::Output& output) const {
    const std::string& command = output.command();
    Strings inputs;
    for (const uint32_t input : output.sources()) inputs.push_back(InputPath(input));
    for (const uint32_t input : output.dependencies()) inputs.push_back(InputPath(input));
    const auto has_changed = [&](const ninja::StackPart& was) {
      if (!NamesPart(command, was)) return false;
      const ninja::StackPart* now = FindStackPart(parts_, was.key());
      return now == nullptr ||
             Any(was.traits(), [&](auto& trait) { return !Contains(now->traits(), trait); }) ||
             (now->tree() != was.tree() && StoresPathOf(command, was.tree())) ||
             (now->recipe() != was.recipe() && UsesUntrackedPackage(command, inputs, was));
    };
    const auto is_new = [&](const ninja::StackPart& now) {
      return FindStackPart(record_.parts(), now.key()) == nullptr && NamesPart(command, now);
    };
    return !Any(record_.parts(), has_changed) && !Any(parts_, is_new);
  }

  Status Keep(const ninja::ModuleRecord::Output& output, const timespec& now) {
    const std::string file = PathInModule(module_, output.path());
    const std::array<timespec, 2> times = {now, now};
    // A file system may round the time, and the logs must have it as it is stored.
    struct stat info{};
    if (utimensat(AT_FDCWD, file.c_str(), times.data(), 0) != 0 || stat(file.c_str(), &info) != 0)
      return SystemError("cannot set the time of {}", file);
    log_.entries[output.path()] = {ModificationTime(info),
                                   NinjaCommandHash(Relocated(output.command()), log_.version)};
    if (!output.has_deps()) return OkStatus();
    NinjaDeps::Entry entry = {.mtime = ModificationTime(info)};
    for (const uint32_t input : output.dependencies()) {
      const auto [index, is_new] = dependency_indexes_.try_emplace(input);
      if (is_new) index->second = IndexOf(Relocated(InputPath(input)));
      entry.inputs.push_back(index->second);
    }
    deps_.entries[IndexOf(output.path())] = std::move(entry);
    return OkStatus();
  }

  // Adds the path to those of .ninja_deps if it is new.
  uint32_t IndexOf(const std::string& path) {
    const auto [index, is_new] = indexes_.try_emplace(path, deps_.paths.size());
    if (is_new) deps_.paths.push_back(path);
    return index->second;
  }

  const std::string& module_;
  const ninja::ModuleRecord& record_;
  const StackParts& parts_;
  InputDigests& digests_;
  // The successor of each of the record's trees.
  std::map<std::string, std::string> new_trees_;
  // For each of the record's inputs.
  std::vector<bool> is_same_input_;
  NinjaLog log_;
  NinjaDeps deps_;
  // The index in `deps_` of each path, and of each of the record's inputs.
  std::map<std::string, uint32_t> indexes_;
  std::map<uint32_t, uint32_t> dependency_indexes_;
};

}  // namespace

Status AdoptNinjaModule(const std::string& module, const StackParts& parts, InputDigests& digests) {
  ASSIGN_OR_RETURN(ninja::ModuleRecord record, ReadModuleRecord(module));
  // What ninja has built since may come from either stack.
  if (!IsCurrentRecord(module, record)) {
    record.clear_outputs();
    ASSIGN_OR_RETURN(*record.mutable_build_file(), ReadFile(module + kNinjaBuildFile));
  }
  RETURN_IF_ERROR(ModuleAdoption(module, record, parts, digests).Run());
  RETURN_IF_ERROR(RemoveTree(module + kNinjaRecordFile));
  return SyncFolder(module);
}

}  // namespace gpuform::agent

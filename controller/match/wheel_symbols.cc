#include "controller/match/wheel_symbols.h"

#include <fcntl.h>

#include "common/sha256.h"
#include "controller/match/symbol_tables.h"

namespace gpuform::controller {
namespace {

// The cache has a folder here for each wheel. Its file `libraries` has a line with the stated CUDA,
// and then one for each library. The file N holds the symbol tables of library N. A new format
// needs a new name for this folder.
constexpr char kFolder[] = "symbols-1/";
constexpr uint64_t kSmallLibraryBytes = 4 << 20;

std::string KeyOf(const std::vector<WheelArchive::Member>& members) {
  std::set<std::string> lines;
  for (const WheelArchive::Member& member : members)
    lines.insert(Format("{} {} {}", member.name, member.size, member.crc));
  return Sha256Of(Join(lines, "\n"));
}

}  // namespace

StatusOr<WheelSymbols> WheelSymbols::Open(const Wheel& wheel, const Cache& cache) {
  WheelSymbols symbols(wheel, cache);
  std::string key = wheel.sha256;
  if (key.empty()) {
    ASSIGN_OR_RETURN(const WheelArchive* archive, symbols.OpenArchive());
    // Opening finds the hash of a local or downloaded wheel. Otherwise its files' checksums do.
    key = symbols.wheel_.sha256.empty() ? KeyOf(archive->members()) : symbols.wheel_.sha256;
  }
  symbols.folder_ = cache.Path(kFolder + key);
  if (!symbols.ReadCachedListing()) RETURN_IF_ERROR(symbols.WriteCachedListing());
  return symbols;
}

StatusOr<const WheelArchive*> WheelSymbols::OpenArchive() {
  if (archive_) return &*archive_;
  ASSIGN_OR_RETURN(WheelArchive archive,
                   WheelArchive::Open(wheel_, {.needs_hash = false}, *cache_));
  return &archive_.emplace(std::move(archive));
}

bool WheelSymbols::ReadCachedListing() {
  const Strings lines = Split(ReadFile(folder_ + "/libraries").value_or(""), "\n");
  if (lines.empty() || !lines[0].starts_with("cuda ")) return false;
  const std::string cuda = lines[0].substr(5);
  if (cuda != "unstated") stated_ = CudaBuild{cuda == "none" ? "" : cuda, cuda == "none"};
  for (size_t i = 1; i < lines.size(); ++i) {
    const Strings fields = Split(lines[i], "\t");
    if (fields.size() != 4) return false;
    libraries_.push_back({fields[0], ParseNumber(fields[1]).value_or(0),
                          ParseNumber(fields[2]).value_or(0),
                          static_cast<uint32_t>(ParseNumber(fields[3]).value_or(0))});
  }
  return true;
}

Status WheelSymbols::WriteCachedListing() {
  ASSIGN_OR_RETURN(const WheelArchive* archive, OpenArchive());
  ASSIGN_OR_RETURN(stated_, StatedBuild(wheel_, *archive));
  libraries_ = archive->Libraries();
  std::string cuda = "unstated";
  if (stated_) cuda = stated_->cpu_only ? "none" : stated_->cuda;
  std::string text = Format("cuda {}\n", cuda);
  for (const WheelArchive::Member& one : libraries_)
    text += Format("{}\t{}\t{}\t{}\n", one.name, one.size, one.packed_size, one.crc);
  RETURN_IF_ERROR(MakeFolders(folder_));
  return WriteFileAtomically(folder_ + "/libraries", text);
}

std::string WheelSymbols::Name() const {
  return ProjectName(Split(wheel_.file, "-").front()) + " " + wheel_.version;
}

std::string WheelSymbols::LibrariesKey() const { return KeyOf(libraries_); }

std::optional<size_t> WheelSymbols::Find(std::string_view soname) const {
  for (size_t i = 0; i < libraries_.size(); ++i) {
    if (BaseName(libraries_[i].name) == soname) return i;
  }
  return std::nullopt;
}

StatusOr<const ElfFile*> WheelSymbols::Load(size_t index) {
  const std::string path = Format("{}/{}", folder_, index);
  // An empty file stands for one that is not a library. Any other that does not open is damaged.
  if (!loaded_.contains(index) && FileSize(path) != 0 && !ElfFile::Open(path).ok()) {
    ASSIGN_OR_RETURN(const WheelArchive* archive, OpenArchive());
    const std::vector<WheelArchive::Member> members = archive->Libraries();
    const auto member =
        std::ranges::find(members, libraries_[index].name, &WheelArchive::Member::name);
    if (member == members.end())
      return Corrupt("{} does not fit {}", folder_, wheel_.file).Fix("Delete that folder.");
    Progress::Task task(cache_->progress(), Name());
    if (member->packed_size > kSmallLibraryBytes)
      task.SetStatus("reading " + BaseName(member->name));
    // The whole library is unpacked, since a zip member cannot be read from the middle and the
    // symbols' names are often at the end.
    ASSIGN_OR_RETURN(const ScratchFolder scratch, cache_->Scratch());
    const std::string whole = scratch.path() + "/library";
    ASSIGN_OR_RETURN(const Fd file, OpenFile(whole, O_WRONLY | O_CREAT, 0600));
    uint64_t done = 0;
    RETURN_IF_ERROR(archive->Stream(*member, [&](std::string_view chunk) {
      task.Advance(done += chunk.size(), member->size);
      return WriteAll(file.get(), chunk, whole);
    }));
    const auto library = ElfFile::Open(whole);
    if (absl::IsDataLoss(library.status()) && ElfFile::HasMagic(whole)) {
      return Corrupt("{} in {} is damaged", Printable(member->name), wheel_.file);
    }
    RETURN_IF_ERROR(WriteFileAtomically(
        path, library.ok() && library->is_dynamic() ? SymbolTablesOf(*library) : ""));
  }
  const auto [entry, is_new] = loaded_.try_emplace(index);
  if (is_new && FileSize(path) != 0) {
    ASSIGN_OR_RETURN(entry->second, ElfFile::Open(path));
  }
  return entry->second ? &*entry->second : nullptr;
}

StatusOr<CudaBuild> WheelSymbols::Build(uint32_t hoped) {
  if (stated_) return *stated_;
  const std::string label = LabelledCuda(wheel_);
  std::set<uint32_t> majors;
  for (size_t i = 0; i < libraries_.size(); ++i) {
    const bool name_suggests_major = GlobMatches(Format("*cu*{}*", hoped), libraries_[i].name);
    const bool known = !majors.empty() || !label.empty();
    if (known && libraries_[i].packed_size > kSmallLibraryBytes && !name_suggests_major) continue;
    ASSIGN_OR_RETURN(const ElfFile* library, Load(i));
    if (library != nullptr) majors.merge(MajorsNeededBy(*library));
  }
  return BuildOf(majors, label);
}

}  // namespace gpuform::controller

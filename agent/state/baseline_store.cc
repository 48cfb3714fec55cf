#include "agent/state/baseline_store.h"

#include <fcntl.h>
#include <sys/file.h>

#include "common/folder.h"
#include "common/newer_format.h"
#include "common/sha256.h"

namespace gpuform::agent {
namespace {

constexpr uint64_t kBaselineFormat = 1;
constexpr std::string_view kIndexPrefix = "change-";
constexpr std::string_view kFormatPrefix = "format ";
constexpr size_t kMaxListBytes = size_t{1} << 30;

}  // namespace

bool BaselineStore::IsUsed() const { return IsFolder(folder_); }

std::string BaselineStore::IndexFile(uint32_t changes) const {
  return Format("{}/{}{}", folder_, kIndexPrefix, changes);
}

std::string BaselineStore::IndexInForce(uint32_t changes) const {
  uint64_t newest = 0;
  for (const std::string& name : ListFolder(folder_).value_or(Strings())) {
    if (!name.starts_with(kIndexPrefix)) continue;
    const uint64_t number = ParseNumber(name.substr(kIndexPrefix.size())).value_or(0);
    if (number <= changes) newest = std::max(newest, number);
  }
  return newest == 0 ? "" : IndexFile(newest);
}

StatusOr<baseline::Index> BaselineStore::ReadIndex(uint32_t changes) const {
  baseline::Index index;
  const std::string path = IndexInForce(changes);
  if (path.empty()) return index;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  const size_t end = text.find('\n');
  const bool has_header = text.starts_with(kFormatPrefix) && end != std::string::npos;
  const auto format =
      has_header ? ParseNumber(text.substr(kFormatPrefix.size(), end - kFormatPrefix.size()))
                 : std::nullopt;
  if (format && *format > kBaselineFormat) return NewerThanAgent(path, *format, kBaselineFormat);
  if (!format || !index.ParseFromString(text.substr(end + 1)))
    return Corrupt("{} is damaged", path);
  return index;
}

StatusOr<std::string> BaselineStore::ReadList(const std::string& sha256) const {
  const std::string path = Format("{}/{}.files", folder_, sha256);
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(path, kMaxListBytes));
  if (Sha256Of(bytes) != sha256) return Corrupt("{} is damaged", path);
  return bytes;
}

baseline::FileStates BaselineStore::ReadStates(const std::string& sha256) const {
  baseline::FileStates states;
  const std::string bytes = ReadFile(Format("{}/{}.states", folder_, sha256)).value_or("");
  if (!states.ParseFromString(bytes) || states.stamps_size() != states.states_size())
    states.Clear();
  return states;
}

StatusOr<Fd> BaselineStore::Lock() const {
  if (!IsUsed()) {
    RETURN_IF_ERROR(MakeFolders(folder_, 0700));
    RETURN_IF_ERROR(SyncFolder(Parent(folder_)));
  }
  ASSIGN_OR_RETURN(Fd folder, OpenFile(folder_, O_RDONLY | O_DIRECTORY));
  while (flock(folder.get(), LOCK_EX) != 0) {
    if (errno != EINTR) return SystemError("cannot lock {}", folder_);
  }
  return folder;
}

Status BaselineStore::WriteIndex(uint32_t changes, const baseline::Index& index) const {
  return WriteFileAtomically(
      IndexFile(changes),
      Format("{}{}\n", kFormatPrefix, kBaselineFormat) + index.SerializeAsString(), 0600);
}

Status BaselineStore::RemoveIndex(uint32_t changes) const {
  RETURN_IF_ERROR(RemoveTree(IndexFile(changes)));
  return SyncFolder(folder_);
}

StatusOr<std::string> BaselineStore::WriteList(const baseline::FileList& list) const {
  const std::string bytes = list.SerializeAsString();
  std::string sha256 = Sha256Of(bytes);
  if (!ReadList(sha256).ok())
    RETURN_IF_ERROR(WriteFileAtomically(Format("{}/{}.files", folder_, sha256), bytes, 0600));
  return sha256;
}

Status BaselineStore::WriteStates(const std::string& sha256,
                                  const baseline::FileStates& states) const {
  return WriteFileAtomically(Format("{}/{}.states", folder_, sha256), states.SerializeAsString(),
                             0600);
}

Status BaselineStore::DeleteUnused(uint32_t changes) const {
  ASSIGN_OR_RETURN(const baseline::Index index, ReadIndex(changes));
  Strings used = {BaseName(IndexInForce(changes))};
  for (const baseline::Item& item : index.items())
    used.insert(used.end(), {item.list_sha256() + ".files", item.list_sha256() + ".states"});
  ASSIGN_OR_RETURN(const Strings names, ListFolder(folder_));
  for (const std::string& name : names) {
    if (!Contains(used, name)) RETURN_IF_ERROR(RemoveTree(folder_ + "/" + name));
  }
  return OkStatus();
}

}  // namespace gpuform::agent

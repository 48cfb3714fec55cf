#include "agent/inspect/writable_folders.h"

#include <sys/acl.h>
#include <unistd.h>

#include <memory>

#include "agent/host/file_system.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr char kWritableListFile[] = "/.gpuform-writable";
constexpr char kWritableListHeading[] = "gpuform-writable 1";

// Lets each of `users` write `path`, and whatever any of them makes in it.
Status ShareByAcl(const std::string& path, const struct stat& info,
                  const std::vector<uint32_t>& users) {
  const char* x = (info.st_mode & 0100) != 0 ? "x" : "-";
  std::string text = Format("u::rw{0},g::r-{0},o::r-{0},m::rw{0}", x);
  for (const uint32_t uid : users) text += Format(",u:{}:rw{}", uid, x);
  const std::unique_ptr<std::remove_pointer_t<acl_t>, int (*)(void*)> acl(
      acl_from_text(text.c_str()), acl_free);
  if (acl_set_file(path.c_str(), ACL_TYPE_ACCESS, acl.get()) == 0 &&
      (!S_ISDIR(info.st_mode) || acl_set_file(path.c_str(), ACL_TYPE_DEFAULT, acl.get()) == 0))
    return OkStatus();
  return SystemError("cannot let several users write {}", path)
      .Id(FindingId::kPythonPath)
      .Fix("Run the environment's services as one user, or use a file system that has ACLs.");
}

}  // namespace

Status MakeWritableFolders(const std::string& root, const Strings& folders) {
  if (folders.empty()) return OkStatus();
  for (const std::string& folder : folders)
    RETURN_IF_ERROR(OpenParentInside(root, folder + "/file").status());
  return WriteFileAtomically(root + kWritableListFile,
                             Format("{}\n{}\n", kWritableListHeading, Join(folders, "\n")));
}

Status GrantWritableFolders(const std::string& root, const std::vector<uint32_t>& users) {
  if (users.empty()) return OkStatus();
  std::vector<std::pair<std::string, struct stat>> entries;
  const WritableFolders writable(root);
  if (writable.folders().empty()) return OkStatus();
  RETURN_IF_ERROR(Walk(root, [&](const std::string& path, const struct stat& info) {
    if (writable.Holds(path) && !S_ISLNK(info.st_mode))
      entries.emplace_back(root + "/" + path, info);
    return true;
  }));
  // A folder is handed over after what it holds, so that root never works in a user's folder.
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    const auto& [path, info] = *entry;
    if (users.size() > 1) RETURN_IF_ERROR(ShareByAcl(path, info, users));
    if (lchown(path.c_str(), users.front(), -1) != 0)
      return SystemError("cannot hand over {}", path);
  }
  return OkStatus();
}

WritableFolders::WritableFolders(std::string root) : root_(std::move(root)) {
  const Strings lines = Split(ReadFile(root_ + kWritableListFile, 1 << 16).value_or(""), "\n");
  if (lines.empty() || lines[0] != kWritableListHeading) return;
  // A folder that is gone, or is now a link, is damage like any other.
  std::copy_if(lines.begin() + 1, lines.end(), std::back_inserter(folders_), [&](auto& folder) {
    const std::string path = Format("{}/{}", root_, folder);
    return Split(folder, "/").size() > 3 && IsFolder(path) && !ReadLink(path);
  });
}

bool WritableFolders::Holds(const std::string& path) const {
  return Any(folders_, [&](const std::string& folder) { return IsWithin(path, folder); });
}

bool WritableFolders::Holds(const std::string& site, const std::string& path) const {
  return !folders_.empty() && site.starts_with(root_ + "/") &&
         Holds(site.substr(root_.size() + 1) + "/" + path);
}

}  // namespace gpuform::agent

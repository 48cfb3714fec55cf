#include "agent/inspect/users.h"

#include <grp.h>
#include <pwd.h>

#include <array>

#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Null if there is no such account. The result points into libc's static buffer.
const passwd* FindAccount(const std::string& wanted, bool foreign_root) {
  const auto number = ParseNumber(wanted);
  if (!foreign_root) {
    return number ? getpwuid(static_cast<uid_t>(*number)) : getpwnam(wanted.c_str());
  }
  // Only a regular file has a size, so a FIFO in its place cannot hang this.
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      FileSize("/etc/passwd") ? fopen("/etc/passwd", "re") : nullptr, fclose);
  if (!file) return nullptr;
  while (const passwd* entry = fgetpwent(file.get())) {
    if (entry->pw_name == wanted || entry->pw_uid == number) return entry;
  }
  return nullptr;
}

// With no `account`, `wanted` is a number or "root".
facts::Subject::User DescribeUser(const std::string& wanted, const passwd* account,
                                  bool foreign_root) {
  facts::Subject::User user;
  if (account != nullptr) {
    user.set_name(account->pw_name);
    user.set_uid(account->pw_uid);
    user.set_gid(account->pw_gid);
    user.set_home(account->pw_dir);
  } else {
    user.set_name(wanted);
    user.set_uid(static_cast<uid_t>(ParseNumber(wanted).value_or(0)));
    user.set_gid(user.uid());
    user.set_home(user.uid() == 0 ? "/root" : "/");
  }
  std::array<gid_t, 1024> groups{};
  int count = groups.size();
  if (!foreign_root && getgrouplist(user.name().c_str(), user.gid(), groups.data(), &count) >= 0) {
    user.mutable_groups()->Assign(groups.begin(), groups.begin() + count);
  }
  return user;
}

}  // namespace

std::optional<facts::Subject::User> FindUser(const std::string& wanted, bool foreign_root) {
  const passwd* account = FindAccount(wanted, foreign_root);
  if (account == nullptr && !ParseNumber(wanted) && wanted != "root") return std::nullopt;
  return DescribeUser(wanted, account, foreign_root);
}

facts::Subject::User UserWithId(uint32_t uid, bool foreign_root) {
  const std::string number = std::to_string(uid);
  return DescribeUser(number, FindAccount(number, foreign_root), foreign_root);
}

}  // namespace gpuform::agent

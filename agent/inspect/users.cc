#include "agent/inspect/users.h"

#include <grp.h>
#include <pwd.h>

#include <array>

#include "common/folder.h"

namespace gpuform::agent {

std::optional<facts::Subject::User> FindUser(const std::string& wanted, bool foreign) {
  const auto number = ParseNumber(wanted);
  const passwd* entry = nullptr;
  if (foreign) {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(
        FileSize("/etc/passwd") ? fopen("/etc/passwd", "re") : nullptr, fclose);
    while (file && (entry = fgetpwent(file.get())) != nullptr && entry->pw_name != wanted &&
           entry->pw_uid != number) {
    }
  } else {
    entry = number ? getpwuid(static_cast<uid_t>(*number)) : getpwnam(wanted.c_str());
  }
  if (entry == nullptr && !number && wanted != "root") return std::nullopt;
  facts::Subject::User user;
  user.set_name(entry != nullptr ? entry->pw_name : wanted);
  user.set_uid(entry != nullptr ? entry->pw_uid : static_cast<uid_t>(number.value_or(0)));
  user.set_gid(entry != nullptr ? entry->pw_gid : user.uid());
  user.set_home(entry != nullptr ? entry->pw_dir : user.uid() == 0 ? "/root" : "/");
  std::array<gid_t, 1024> groups{};
  int count = groups.size();
  if (!foreign && getgrouplist(user.name().c_str(), user.gid(), groups.data(), &count) >= 0) {
    user.mutable_groups()->Assign(groups.begin(), groups.begin() + count);
  }
  return user;
}

}  // namespace gpuform::agent

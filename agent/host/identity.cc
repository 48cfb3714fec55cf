#include "agent/host/identity.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <set>

#include "agent/host/file_system.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr int kMaxLinks = 40;

bool OthersCanWrite(const struct stat& info) {
  if (info.st_uid != 0) return true;
  if (S_ISLNK(info.st_mode) || (S_ISDIR(info.st_mode) && (info.st_mode & S_ISVTX) != 0))
    return false;
  return (info.st_mode & S_IWOTH) != 0 || ((info.st_mode & S_IWGRP) != 0 && info.st_gid != 0);
}

bool OthersCanRead(const struct stat& info) {
  return (info.st_mode & (S_ISDIR(info.st_mode) ? S_IXOTH : S_IROTH)) != 0;
}

// Follows paths as the kernel would, through every link, and notes who could tamper with them.
struct PathAudit {
  void Follow(const std::string& path) {
    Strings rest = Split(path, "/");
    std::string at;
    for (int links = 0; !rest.empty() && links < kMaxLinks;) {
      const std::string next = at + "/" + rest.front();
      rest.erase(rest.begin());
      struct stat info{};
      if (lstat(next.c_str(), &info) != 0) {
        // Anyone could create the missing name if its folder is world-writable, as /tmp is.
        if (stat(at.c_str(), &info) == 0 && (info.st_mode & S_IWOTH) != 0) writable = next;
        return;
      }
      CheckWriters(next, info);
      const auto target = S_ISLNK(info.st_mode) ? ReadLink(next) : std::nullopt;
      if (!target) {
        is_private |= !OthersCanRead(info);
        at = next;
        continue;
      }
      const Strings parts = Split(*target, "/");
      rest.insert(rest.begin(), parts.begin(), parts.end());
      if (target->starts_with('/')) at.clear();
      ++links;
    }
  }

  void CheckWriters(const std::string& path, const struct stat& info) {
    if (!OthersCanWrite(info)) return;
    if (writable.empty()) writable = path;
    if (!owner && info.st_uid != 0)
      owner = Identity{info.st_uid, info.st_gid == 0 ? kNobody : info.st_gid};
  }

  Status FollowAllBelow(const std::string& folder) {
    if (!IsFolder(folder) || !entered.insert(RealPath(folder).value_or(folder)).second) {
      return OkStatus();
    }
    Strings links;
    RETURN_IF_ERROR(Walk(folder, [&](const std::string& name, const struct stat& info) {
      CheckWriters(folder + "/" + name, info);
      // Even in a sticky folder, anyone can add a file that a program then loads.
      if (S_ISDIR(info.st_mode) && (info.st_mode & S_IWOTH) != 0) writable = folder + "/" + name;
      if (S_ISLNK(info.st_mode)) links.push_back(folder + "/" + name);
      return writable.empty();
    }));
    for (const std::string& link : links) {
      Follow(link);
      if (writable.empty()) RETURN_IF_ERROR(FollowAllBelow(link));
    }
    return OkStatus();
  }

  // The first path that a user other than root can write, and the first owner other than root.
  std::string writable;
  std::optional<Identity> owner;
  // The user `nobody` cannot reach some path.
  bool is_private = false;
  // The folders that FollowAllBelow has walked, since links can form a loop.
  std::set<std::string> entered;
};

Status KeepCapabilities(uint32_t kept) {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, 2> sets{};
  if (syscall(SYS_capget, &header, sets.data()) != 0)
    return SystemError("cannot read capabilities");
  const uint32_t remaining = sets[0].permitted & kept;
  sets = {{{.effective = remaining, .permitted = remaining}}};
  if (syscall(SYS_capset, &header, sets.data()) != 0)
    return SystemError("cannot drop capabilities");
  return OkStatus();
}

}  // namespace

StatusOr<Identity> ChooseIdentity(const probe::Sandbox& sandbox) {
  if (geteuid() != 0) return Identity{geteuid(), getegid()};
  if (sandbox.reads_everything()) return Identity{.reads_everything = true};
  if (sandbox.uid() != 0) {
    return Identity{
        sandbox.uid(), sandbox.gid(), {sandbox.groups().begin(), sandbox.groups().end()}};
  }
  PathAudit audit;
  for (const std::string& path : sandbox.paths()) audit.Follow(path);
  const Identity nobody = {kNobody, kNobody};
  // Isolated code can change nothing, so it may have uid 0 where it needs that to read as it does
  // in earnest.
  const bool needs_root = audit.is_private || sandbox.isolation().belongs_to_root();
  if (sandbox.has_isolation() && needs_root && audit.writable.empty()) return Identity();
  if (sandbox.prefers_root() && audit.writable.empty()) return Identity();
  // Files that only root can write are safe to parse as uid 0.
  const bool trusted = sandbox.parses_only() && audit.writable.empty();
  if (!audit.is_private && !trusted) return audit.owner.value_or(nobody);
  if (audit.owner) {
    // Below a private folder of root's, not even their owner can reach the files.
    PathAudit to_owned;
    to_owned.Follow(Parent(audit.writable));
    if (!to_owned.is_private) return *audit.owner;
  }
  if (sandbox.parses_only()) return Identity();
  for (const std::string& path : sandbox.paths()) RETURN_IF_ERROR(audit.FollowAllBelow(path));
  if (audit.writable.empty()) return Identity();
  return Refused(
      "only root can reach it, and it is not run as root since another user can write {}",
      audit.writable);
}

std::vector<gid_t> GpuDeviceGroups() {
  std::set<gid_t> groups;
  for (const std::string& path : Glob("/dev/nvidia*")) {
    struct stat info{};
    if (stat(path.c_str(), &info) != 0 || S_ISDIR(info.st_mode)) continue;
    if ((info.st_mode & S_IWOTH) == 0 && info.st_gid != 0) groups.insert(info.st_gid);
  }
  return {groups.begin(), groups.end()};
}

std::string WritableByOthers(const std::string& path) {
  PathAudit audit;
  audit.Follow(path);
  return audit.writable;
}

std::string WritableBelow(const std::string& folder) {
  PathAudit audit;
  audit.Follow(folder);
  if (audit.writable.empty() && !audit.FollowAllBelow(folder).ok()) return folder;
  return audit.writable;
}

Status DropPrivileges(const Identity& identity) {
  if (geteuid() == 0) {
    // Without this, uid 0 gets its capabilities back with each program that it starts. Where it is
    // not allowed, no_new_privs below does the same.
    prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED, 0, 0, 0);
    const bool set_groups = setgroups(identity.groups.size(), identity.groups.data()) == 0;
    if ((!set_groups && identity.uid != 0) || setgid(identity.gid) != 0 ||
        setuid(identity.uid) != 0) {
      return SystemError("cannot become the user {}", identity.uid);
    }
  }
  // Docker gives root CAP_DAC_OVERRIDE but not CAP_DAC_READ_SEARCH.
  constexpr uint32_t kReading =
      1U << CAP_DAC_READ_SEARCH | 1U << CAP_DAC_OVERRIDE | 1U << CAP_SYS_PTRACE;
  RETURN_IF_ERROR(KeepCapabilities(identity.reads_everything ? kReading : 0));
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return SystemError("cannot enter the sandbox");
  return OkStatus();
}

}  // namespace gpuform::agent

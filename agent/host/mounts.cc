#include "agent/host/mounts.h"

#include "absl/strings/escaping.h"
#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The kernel and exportfs write a space as \040.
std::string Unescaped(const std::string& field) {
  std::string text;
  return absl::CUnescape(field, &text) ? text : field;
}

std::string NearestRealPath(std::string path) {
  while (!RealPath(path) && path != Parent(path)) path = Parent(path);
  return RealPath(path).value_or(path);
}

// The mount that holds the real path. Of several on one folder, the last hides the others.
MountPoint MountOf(const std::vector<MountPoint>& mounts, const std::string& real) {
  MountPoint found;
  for (const MountPoint& mount : mounts) {
    if ((mount.path == "/" || IsWithin(real, mount.path)) && mount.path.size() >= found.path.size())
      found = mount;
  }
  return found;
}

}  // namespace

std::vector<MountPoint> ListMounts() {
  std::vector<MountPoint> mounts;
  for (const std::string& line :
       Split(ReadFile("/proc/thread-self/mountinfo").value_or(""), "\n")) {
    const Strings fields = Split(line, " ");
    const auto dash = std::ranges::find(fields, "-");
    if (fields.size() > 5 && fields.end() - dash > 1)
      mounts.push_back({Unescaped(fields[4]), dash[1], fields[5].starts_with("ro")});
  }
  return mounts;
}

Strings MountsWithin(const std::string& folder) {
  Strings paths;
  for (const MountPoint& mount : ListMounts()) {
    if (IsWithin(mount.path, folder)) paths.push_back(mount.path);
  }
  return paths;
}

bool IsNetworkFileSystem(const std::string& type) {
  // New FUSE clients for remote stores come all the time, so it is the local ones that are listed.
  if (type == "fuse" || type.starts_with("fuse.")) {
    return !Contains(
        Split("fuse-overlayfs mergerfs unionfs bindfs gocryptfs encfs fuse2fs ext4 zfs", " "),
        type.substr(type.find('.') + 1));
  }
  return Contains(Split("nfs nfs4 lustre ceph gpfs beegfs 9p virtiofs cifs smb3 afs wekafs panfs "
                        "pvfs2 gfs2 ocfs2",
                        " "),
                  type);
}

std::string DescribeSharing(const std::string& path, const std::string& own) {
  const std::vector<MountPoint> mounts = ListMounts();
  const std::string real = NearestRealPath(path);
  const MountPoint mount = MountOf(mounts, real);
  if (IsNetworkFileSystem(mount.type) && mount.path != MountOf(mounts, NearestRealPath(own)).path)
    return mount.type;
  // On the NFS server itself the path is on a local disk, so look at the exports.
  for (const std::string& line : Split(ReadFile("/var/lib/nfs/etab").value_or(""), "\n")) {
    if (IsWithin(real, Unescaped(line.substr(0, line.find('\t'))))) return "an NFS export";
  }
  return "";
}

}  // namespace gpuform::agent

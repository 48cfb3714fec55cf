#include "agent/host/systemd_reload.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "agent/host/log.h"
#include "agent/host/systemd.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Below /dev, the nodes that CUDA cannot do without. The last are those of MIG instances.
constexpr char kGpuNodes[] = "nvidia[0-9]* nvidiactl nvidia-uvm nvidia-caps/nvidia-cap[0-9]*";

struct GpuNode {
  CharDevice device;
  // It is the host's own inode, so the container's runtime mounted it. The container did not make
  // it with mknod.
  bool is_from_host = false;
};

// A container's scope, and the GPU devices that a reload would take from it, by their paths inside.
struct ScopeAtRisk {
  std::string unit;
  std::map<std::string, GpuNode> nodes;
};

std::optional<CharDevice> CharDeviceOf(const struct stat& info) {
  if (!S_ISCHR(info.st_mode)) return std::nullopt;
  return CharDevice{major(info.st_rdev), minor(info.st_rdev)};
}

bool IsSameInode(const std::string& path, const struct stat& info) {
  struct stat other{};
  return stat(path.c_str(), &other) == 0 && other.st_dev == info.st_dev &&
         other.st_ino == info.st_ino;
}

// Whether /proc/devices lists the major under a name that matches.
bool DriverMatches(const std::string& pattern, uint32_t number, const std::string& proc_devices) {
  const std::string character_devices = proc_devices.substr(0, proc_devices.find("Block devices"));
  return Any(Split(character_devices, "\n"), [&](const std::string& line) {
    const Strings words = Split(line, " ");
    return words.size() == 2 && ParseNumber(words[0]) == number && GlobMatches(pattern, words[1]);
  });
}

bool NamesDevice(const std::string& name, CharDevice device, const std::string& proc_devices) {
  if (name.starts_with("char-")) {
    const std::string group = name.substr(name.find('-') + 1);
    return group == "*" || ParseNumber(group) == device.major ||
           DriverMatches(group, device.major, proc_devices);
  }
  // systemd reads the numbers from such a path, so the link need not exist.
  if (name == device.Path()) return true;
  struct stat info{};
  if (stat(name.c_str(), &info) != 0) return false;
  const auto named = CharDeviceOf(info);
  return named && named->Path() == device.Path();
}

void AddProcessesBelow(const std::string& cgroup, Strings& pids) {
  for (const std::string& pid : Split(ReadTrimmed(cgroup + "/cgroup.procs"), "\n"))
    pids.push_back(pid);
  for (const std::string& name : ListFolder(cgroup).value_or(Strings())) {
    const std::string child = Format("{}/{}", cgroup, name);
    if (IsFolder(child)) AddProcessesBelow(child, pids);
  }
}

void AddNodesInDev(const std::string& root, std::map<std::string, GpuNode>& nodes) {
  for (const std::string& pattern : Split(kGpuNodes, " ")) {
    for (const std::string& path : Glob(Format("{}/dev/{}", root, pattern))) {
      struct stat info{};
      if (lstat(path.c_str(), &info) != 0) continue;
      const std::string inside = path.substr(root.size());
      if (const auto device = CharDeviceOf(info))
        nodes[inside] = {*device, IsSameInode(inside, info)};
    }
  }
}

void AddOpenNodes(const std::string& pid, std::map<std::string, GpuNode>& nodes) {
  const Strings patterns = Split(kGpuNodes, " ");
  for (const std::string& descriptor : Glob(Format("/proc/{}/fd/*", pid))) {
    const std::string path = ReadLink(descriptor).value_or("");
    const auto matches = [&](const std::string& one) { return GlobMatches("/dev/" + one, path); };
    struct stat info{};
    if (!Any(patterns, matches) || stat(descriptor.c_str(), &info) != 0) continue;
    // Anyone can open it with O_PATH, so an open descriptor proves no right to the device.
    if (const auto device = CharDeviceOf(info)) nodes.emplace(path, GpuNode{*device, false});
  }
}

std::map<std::string, GpuNode> GpuNodesOfCgroup(const std::string& cgroup) {
  // Under cgroup v1, systemd has a hierarchy of its own.
  const bool unified = Exists("/sys/fs/cgroup/cgroup.controllers");
  Strings pids;
  AddProcessesBelow((unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/systemd") + cgroup, pids);
  std::map<std::string, GpuNode> nodes;
  std::set<std::pair<dev_t, ino_t>> seen;
  for (const std::string& pid : pids) {
    const std::string root = Format("/proc/{}/root", pid);
    struct stat dev{};
    if (stat((root + "/dev").c_str(), &dev) != 0) continue;
    if (IsSameInode("/dev", dev)) {
      // The host's /dev shows every GPU, given or not, so only those in use count.
      AddOpenNodes(pid, nodes);
    } else if (seen.emplace(dev.st_dev, dev.st_ino).second) {
      AddNodesInDev(root, nodes);
    }
  }
  return nodes;
}

// `properties` is what `systemctl show` prints of one scope.
ScopeAtRisk ReadScope(const std::string& properties) {
  std::map<std::string, Strings> values;
  for (const std::string& line : Split(properties, "\n")) {
    const size_t equals = line.find('=');
    if (equals != std::string::npos && equals + 1 < line.size())
      values[line.substr(0, equals)].push_back(line.substr(equals + 1));
  }
  const Strings& allowed = values["DeviceAllow"];
  const bool is_filtered = !allowed.empty() || Join(values["DevicePolicy"]) != "auto";
  if (!is_filtered || values["ControlGroup"].empty()) return {};
  ScopeAtRisk scope = {Join(values["Id"]), GpuNodesOfCgroup(values["ControlGroup"][0])};
  const std::string proc_devices = ReadTrimmed("/proc/devices");
  std::erase_if(scope.nodes, [&](const auto& entry) {
    return DeviceAllowCovers(allowed, entry.second.device, proc_devices);
  });
  return scope;
}

StatusOr<std::vector<ScopeAtRisk>> FindScopesAtRisk() {
  std::vector<ScopeAtRisk> scopes;
  if (!SystemdIsRunning()) return scopes;
  ASSIGN_OR_RETURN(
      const std::string shown,
      Systemctl({"show", "-p", "Id,ControlGroup,DevicePolicy,DeviceAllow", "--", "*.scope"}));
  // An empty line ends each unit.
  for (size_t start = 0; start < shown.size();) {
    const size_t end = std::min(shown.find("\n\n", start), shown.size());
    ScopeAtRisk scope = ReadScope(shown.substr(start, end - start));
    if (!scope.nodes.empty()) scopes.push_back(std::move(scope));
    start = end + 2;
  }
  return scopes;
}

// Arguments for systemctl. They add to the scope's list, need no reload, and end with the scope.
Strings AllowArguments(const ScopeAtRisk& scope) {
  Strings arguments = {"set-property", "--runtime", scope.unit};
  for (const auto& [path, node] : scope.nodes)
    arguments.push_back(Format("DeviceAllow={} rw", node.device.Path()));
  return arguments;
}

std::string AllowCommand(const ScopeAtRisk& scope) {
  std::string command = "systemctl";
  for (const std::string& word : AllowArguments(scope))
    command += IsWord(word, "-_.") ? " " + word : Format(" '{}'", word);
  return command;
}

// OK if there are none.
Status RefuseReloadFor(const std::vector<ScopeAtRisk>& scopes) {
  if (scopes.empty()) return OkStatus();
  Strings losses;
  Strings commands;
  for (const ScopeAtRisk& scope : scopes) {
    losses.push_back(Printable(Format("{} ({})", scope.unit, JoinSome(KeysOf(scope.nodes)))));
    commands.push_back(AllowCommand(scope));
  }
  return Refused("reloading systemd would take the GPUs from {} whose DeviceAllow lacks them: {}",
                 Count(scopes.size(), "container"), JoinSome(losses))
      .Id(FindingId::kServiceReload)
      .Fix(
          "Wait until those containers have ended. Or, if they are meant to have those devices, "
          "tell systemd so with these commands, which stop nothing:\n{}",
          Join(commands, "\n"));
}

// Setting DeviceAllow also rebuilds the filter, so adding only some devices would cut off the rest.
bool HasOnlyHostNodes(const ScopeAtRisk& scope) {
  return !Any(scope.nodes, [](const auto& entry) { return !entry.second.is_from_host; });
}

Status Reload() { return Systemctl({"daemon-reload"}, std::chrono::minutes(5)).status(); }

}  // namespace

std::string CharDevice::Path() const { return Format("/dev/char/{}:{}", major, minor); }

bool DeviceAllowCovers(const Strings& entries, CharDevice device, const std::string& proc_devices) {
  return Any(entries, [&](const std::string& entry) {
    const Strings words = Split(entry, " ");
    return words.size() == 2 && StrContains(words[1], "r") && StrContains(words[1], "w") &&
           NamesDevice(words[0], device, proc_devices);
  });
}

Status CheckReloadIsSafe() { return CheckReloadIsSafeBesides({}, {}); }

Status CheckReloadIsSafeBesides(const Strings& stopped, const Strings& waiting) {
  ASSIGN_OR_RETURN(std::vector<ScopeAtRisk> scopes, FindScopesAtRisk());
  std::erase_if(scopes, [&](const ScopeAtRisk& scope) {
    // As in docker-ID.scope and libpod-ID.scope.
    const auto is_its_id = [&](auto& id) { return scope.unit.ends_with("-" + id + ".scope"); };
    return Any(stopped, is_its_id) || (Any(waiting, is_its_id) && HasOnlyHostNodes(scope));
  });
  return RefuseReloadFor(scopes);
}

Status CheckReloadCanBeMadeSafe() {
  ASSIGN_OR_RETURN(std::vector<ScopeAtRisk> scopes, FindScopesAtRisk());
  std::erase_if(scopes, HasOnlyHostNodes);
  return RefuseReloadFor(scopes);
}

Status ReloadSystemd() {
  RETURN_IF_ERROR(CheckReloadIsSafe());
  return Reload();
}

Status MakeReloadSafe() {
  ASSIGN_OR_RETURN(const std::vector<ScopeAtRisk> scopes, FindScopesAtRisk());
  for (const ScopeAtRisk& scope : scopes) {
    if (!HasOnlyHostNodes(scope)) continue;
    // If this fails, the scope has ended or the check below finds it again.
    if (Systemctl(AllowArguments(scope)).ok())
      LogInfo(Format("added the GPUs of {} to its DeviceAllow, before a reload", scope.unit));
  }
  return scopes.empty() ? OkStatus() : CheckReloadIsSafe();
}

Status ReloadSystemdKeepingGpus() {
  RETURN_IF_ERROR(MakeReloadSafe());
  return Reload();
}

}  // namespace gpuform::agent

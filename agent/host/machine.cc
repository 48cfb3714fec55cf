#include "agent/host/machine.h"

#include <sys/utsname.h>
#include <unistd.h>

#include "agent/host/file_system.h"
#include "agent/host/sandbox.h"
#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {

std::string HostName() {
  utsname names{};
  uname(&names);
  return Printable(names.nodename);
}

std::string ProcessName(uint64_t pid) {
  return Format("process {} ({})", pid,
                Trim(ReadFile(Format("/proc/{}/comm", pid)).value_or("unknown")));
}

bool BelongsToProbe(uint64_t pid) {
  // A probe leads a session of its own, and its tools stay in it.
  const std::string leader = Format("/proc/{}/cmdline", getsid(static_cast<pid_t>(pid)));
  const Strings command = Split(ReadFile(leader).value_or(""), {"\0", 1});
  // sandbox.cc starts it under the first name, and may start it again under the second.
  return command == Strings{"/proc/self/exe", kProbeCommand} ||
         command == Strings{"gpuform-agent", kProbeCommand};
}

namespace {

Strings MappedBy(const std::string& process) {
  Strings paths;
  for (const std::string& line : Split(ReadFile(process + "/maps").value_or(""), "\n")) {
    if (const size_t start = line.find(" /"); start != std::string::npos)
      paths.push_back(line.substr(start + 1));
  }
  return paths;
}

Strings UsedBy(const std::string& process) {
  Strings paths = MappedBy(process);
  paths.push_back(ReadLink(process + "/cwd").value_or(""));
  for (const std::string& fd : Glob(process + "/fd/*")) paths.push_back(ReadLink(fd).value_or(""));
  for (const char* file : {"/cmdline", "/environ"}) {
    for (const std::string& word : Split(ReadFile(process + file).value_or(""), {"\0=:", 3}))
      paths.push_back(word);
  }
  return paths;
}

std::map<std::string, std::string> PathsOfAllProcesses(Strings (*paths_of)(const std::string&)) {
  std::map<std::string, std::string> users;
  for (const std::string& process : Glob("/proc/[0-9]*")) {
    const uint64_t pid = ParseNumber(BaseName(process)).value_or(0);
    if (BelongsToProbe(pid)) continue;
    const std::string process_name = ProcessName(pid);
    const bool is_in_container = ReadLink(process + "/ns/mnt") != ReadLink("/proc/self/ns/mnt");
    for (const std::string& path : paths_of(process)) {
      if (!path.starts_with('/') || users.contains(path)) continue;
      // In a container the same path may be another file, and then the host's is not in use.
      const uint64_t stamp_inside = is_in_container ? StampOf(process + "/root" + path) : 0;
      if (stamp_inside == 0 || stamp_inside == StampOf(path)) users.emplace(path, process_name);
    }
  }
  return users;
}

}  // namespace

std::map<std::string, std::string> MappedFiles() { return PathsOfAllProcesses(MappedBy); }
std::map<std::string, std::string> PathsInUse() { return PathsOfAllProcesses(UsedBy); }

}  // namespace gpuform::agent

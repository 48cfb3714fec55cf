#include "agent/inspect/processes.h"

#include <set>

#include "agent/host/file_system.h"
#include "agent/host/machine.h"
#include "agent/inspect/python_environment.h"
#include "common/components.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

constexpr std::string_view kDeleted = " (deleted)";

std::string ProcPath(uint32_t pid, const char* file) { return Format("/proc/{}/{}", pid, file); }

// Reads a file whose entries end in NUL, such as cmdline or environ.
Strings ReadNulSeparated(uint32_t pid, const char* file) {
  return Split(ReadFile(ProcPath(pid, file)).value_or(""), std::string_view("\0", 1));
}

// The numbers on one line of /proc/PID/status.
std::vector<uint32_t> StatusNumbers(const std::string& status, std::string_view key) {
  std::vector<uint32_t> numbers;
  const size_t start = std::min(status.find(Format("\n{}:", key)), status.size());
  for (const std::string& word :
       Split(status.substr(start, status.find('\n', start + 1) - start), " \t")) {
    if (const auto number = ParseNumber(word)) numbers.push_back(static_cast<uint32_t>(*number));
  }
  return numbers;
}

std::string WithoutDeleted(const std::string& path) {
  return path.ends_with(kDeleted) ? path.substr(0, path.size() - kDeleted.size()) : path;
}

// Adds the programs and libraries that `pids` have mapped, and those of them that were deleted
// since.
void ReadMaps(const std::vector<uint32_t>& pids, facts::Subject::Running& running) {
  std::set<std::string> files;
  for (const uint32_t pid : pids) {
    for (const std::string& line : Split(ReadFile(ProcPath(pid, "maps")).value_or(""), "\n")) {
      const size_t start = line.find(" /");
      if (start != std::string::npos && StrContains(BaseName(line), ".so"))
        files.insert(line.substr(start + 1));
    }
    files.insert(ReadLink(ProcPath(pid, "exe")).value_or(""));
  }
  for (const std::string& file : files) {
    // Programs unpack libraries to these places and to /tmp, and delete them once they are loaded.
    if (file.empty() || file.starts_with("/memfd:") || IsWithin(file, "/dev")) continue;
    running.add_mapped(WithoutDeleted(file));
    const bool temporary = IsWithin(file, "/tmp") && SitePackagesOf(file).empty() &&
                           !IsCudaLibrary(BaseName(file)) && !Exists(WithoutDeleted(file));
    if (file.ends_with(kDeleted) && !temporary) running.add_deleted(WithoutDeleted(file));
  }
}

// Returns a path from which LocatePython finds the process's environment, or "" if it is not
// Python. A process may have overwritten its command line, so its mapped libraries are the
// fallback.
std::string FindPython(const facts::Subject& subject, const Strings& words) {
  if (!BaseName(subject.program()).starts_with("python")) return "";
  if (!words.empty() && BaseName(words[0]).starts_with("python")) {
    const std::string& word = words[0];
    if (word.starts_with('/')) return word;
    if (StrContains(word, "/")) return subject.working_directory() + "/" + word;
    for (const std::string& folder : Split(ValueOf(subject.environment(), "PATH"), ":")) {
      if (Exists(subject.root() + folder + "/" + word)) return folder + "/" + word;
    }
  }
  for (const std::string& file : subject.running().mapped()) {
    if (!SitePackagesOf(file).empty()) return SitePackagesOf(file);
  }
  return subject.program();
}

// The innermost system service in the process's cgroup. A container's own systemd does not count.
std::string UnitInCgroup(const std::string& cgroups) {
  std::string unit;
  for (const std::string& line : Split(cgroups, "\n")) {
    for (const std::string& part : StrContains(line, "user.slice") ? Strings() : Split(line, "/")) {
      if (GlobMatches("libpod-*.scope", part) || part.starts_with("libpod-payload-") ||
          part == "libpod_parent" || GlobMatches("docker-*.scope", part) || part == "docker")
        break;
      if (part.ends_with(".service")) unit = part;
    }
  }
  return unit;
}

}  // namespace

std::string UnitOfProcess(uint32_t pid) {
  constexpr int kMaxAncestors = 64;
  const std::string cgroups = ReadFile(ProcPath(pid, "cgroup")).value_or("");
  std::string unit = UnitInCgroup(cgroups);
  if (!unit.empty() || !StrContains(cgroups, "libpod")) return unit;
  for (int i = 0; i < kMaxAncestors; ++i) {
    const auto parent = StatusNumbers(ReadFile(ProcPath(pid, "status")).value_or(""), "PPid");
    if (parent.empty()) break;
    pid = parent[0];
    if (ReadTrimmed(ProcPath(pid, "comm")) == "conmon")
      return UnitInCgroup(ReadFile(ProcPath(pid, "cgroup")).value_or(""));
  }
  return "";
}

Strings CommandLineOf(uint32_t pid) { return ReadNulSeparated(pid, "cmdline"); }

std::string MountNamespaceOf(uint32_t pid) {
  return ReadLink(ProcPath(pid, "ns/mnt")).value_or("");
}

std::vector<RunningProcess> ListProcesses() {
  std::vector<RunningProcess> processes;
  for (const std::string& folder : Glob("/proc/[0-9]*")) {
    RunningProcess process = {static_cast<uint32_t>(ParseNumber(BaseName(folder)).value_or(0))};
    const std::string status = ReadFile(folder + "/status").value_or("");
    // Kernel threads and zombies have no memory.
    if (!StrContains(status, "\nVmSize:") && ReadFile(folder + "/maps").value_or("").empty())
      continue;
    if (BelongsToProbe(process.pid)) continue;
    if (const auto parent = StatusNumbers(status, "PPid"); !parent.empty())
      process.parent = parent[0];
    if (const auto uids = StatusNumbers(status, "Uid"); !uids.empty()) process.uid = uids[0];
    process.program = WithoutDeleted(ReadLink(folder + "/exe").value_or(""));
    const Strings heading = Split(status.substr(0, status.find('\n')), "\t");
    if (heading.size() > 1) process.name = heading[1];
    process.unit = UnitOfProcess(process.pid);
    const auto maps = ReadFile(folder + "/maps");
    process.hidden = absl::IsPermissionDenied(maps.status());
    process.uses_cuda =
        maps.ok() && (StrContains(*maps, "/libcuda.so") || StrContains(*maps, "/libcudart"));
    processes.push_back(process);
  }
  std::sort(processes.begin(), processes.end(), [](auto& a, auto& b) { return a.pid < b.pid; });
  return processes;
}

facts::Subject ReadProcess(uint32_t pid, const std::vector<uint32_t>& pids, NamedPort expected) {
  facts::Subject subject;
  subject.set_name(ProcessName(pid));
  const std::string status = ReadFile(ProcPath(pid, "status")).value_or("");
  if (const auto uids = StatusNumbers(status, "Uid"); uids.size() > 1)
    subject.mutable_user()->set_uid(uids[1]);
  if (const auto gids = StatusNumbers(status, "Gid"); gids.size() > 1)
    subject.mutable_user()->set_gid(gids[1]);
  for (const uint32_t group : StatusNumbers(status, "Groups"))
    subject.mutable_user()->add_groups(group);
  *subject.mutable_environment() =
      ParseSettings(ReadNulSeparated(pid, "environ"), "the environment of " + subject.name());
  subject.set_working_directory(ReadLink(ProcPath(pid, "cwd")).value_or("/"));
  subject.set_program(WithoutDeleted(ReadLink(ProcPath(pid, "exe")).value_or("")));
  if (subject.program().empty()) {
    subject.set_opaque(Format("this user may not read /proc/{}", pid));
    subject.set_is_unreadable(true);
  }
  const uint64_t its_root = StampOf(ProcPath(pid, "root/."));
  if (its_root != 0 && its_root != StampOf("/")) subject.set_root(ProcPath(pid, "root"));
  facts::Subject::Running& running = *subject.mutable_running();
  running.set_pid(pid);
  *running.mutable_environment() = subject.environment();
  ReadMaps(pids, running);
  if (!subject.program().empty()) ReadPorts(pids, expected, running);
  const Strings arguments = ReadNulSeparated(pid, "cmdline");
  subject.mutable_arguments()->Assign(arguments.begin(), arguments.end());
  subject.set_python(FindPython(subject, arguments));
  return subject;
}

uint64_t StartTimeOf(uint32_t pid) {
  // Counted from the end of the process's name, which may itself hold spaces and brackets.
  constexpr size_t kStartTime = 19;
  const std::string stat = ReadFile(ProcPath(pid, "stat")).value_or("");
  const Strings fields = Split(stat.substr(stat.rfind(')') + 1), " ");
  return fields.size() > kStartTime ? ParseNumber(fields[kStartTime]).value_or(0) : 0;
}

Strings FilesLoadedBy(uint32_t pid) {
  facts::Subject subject;
  ReadMaps({pid}, *subject.mutable_running());
  Strings files(subject.running().mapped().begin(), subject.running().mapped().end());
  subject.set_program(WithoutDeleted(ReadLink(ProcPath(pid, "exe")).value_or("")));
  subject.set_working_directory(ReadLink(ProcPath(pid, "cwd")).value_or("/"));
  *subject.mutable_environment() = ParseSettings(ReadNulSeparated(pid, "environ"), "");
  files.push_back(FindPython(subject, ReadNulSeparated(pid, "cmdline")));
  // A container's files only have the same names as the host's.
  if (ReadLink(ProcPath(pid, "ns/mnt")) != ReadLink("/proc/self/ns/mnt")) {
    std::erase_if(
        files, [&](auto& file) { return StampOf(ProcPath(pid, "root") + file) != StampOf(file); });
  }
  return files;
}

Strings HeldLocks(const Strings& locks) {
  std::set<std::string> open;
  for (const char* pattern : {"/proc/[0-9]*/fd/*", "/proc/[0-9]*/cwd"}) {
    for (const std::string& link : Glob(pattern)) {
      // A shell that someone left in that folder builds nothing.
      if (link.ends_with("/cwd") && ReadTrimmed(Parent(link) + "/comm").ends_with("sh")) continue;
      open.insert(ReadLink(link).value_or(""));
    }
  }
  Strings held;
  for (const std::string& lock : locks) {
    const std::string real = RealPath(lock).value_or(lock);
    if (open.contains(real) || open.contains(Parent(real))) held.push_back(lock);
  }
  return held;
}

}  // namespace gpuform::agent

#include "agent/host/machine.h"

#include <sys/utsname.h>

#include "agent/host/file_system.h"
#include "common/file.h"
#include "common/folder.h"

namespace gpuform {

std::string HostName() {
  utsname names{};
  uname(&names);
  return Printable(names.nodename);
}

std::string ProcessName(uint64_t pid) {
  return Format("process {} ({})", pid,
                Trim(ReadFile(Format("/proc/{}/comm", pid)).value_or("unknown")));
}

std::map<std::string, std::string> MappedFiles() {
  std::map<std::string, std::string> files;
  for (const std::string& process : Glob("/proc/[0-9]*")) {
    const std::string who = ProcessName(ParseNumber(BaseName(process)).value_or(0));
    const bool contained = ReadLink(process + "/ns/mnt") != ReadLink("/proc/self/ns/mnt");
    for (const std::string& line : Split(ReadFile(process + "/maps").value_or(""), "\n")) {
      const size_t start = line.find(" /");
      if (start == std::string::npos) continue;
      const std::string path = line.substr(start + 1);
      if (files.contains(path)) continue;
      const uint64_t theirs = contained ? StampOf(process + "/root" + path) : 0;
      if (theirs == 0 || theirs == StampOf(path)) files.emplace(path, who);
    }
  }
  return files;
}

}  // namespace gpuform

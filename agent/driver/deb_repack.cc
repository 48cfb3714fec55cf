#include "agent/driver/deb_repack.h"

#include <set>

#include "agent/driver/file_archive.h"
#include "agent/host/apt_command.h"

namespace gpuform::agent {
namespace {

// The package's entry in dpkg's database, without the fields that only an installed package has.
std::string ControlFileOf(const std::string& entry) {
  std::string control;
  bool is_dropped = false;
  for (const std::string& line : Split(entry, "\n")) {
    if (line[0] != ' ') {
      is_dropped = Any(Split("Status: Conffiles: Config-Version: Triggers-", " "),
                       [&](auto& field) { return line.starts_with(field); });
    }
    if (!is_dropped) control += line + "\n";
  }
  return control;
}

// `listing` is from `dpkg --listfiles`, in which a line of words follows each diverted file.
std::vector<ArchiveMember> DataMembersOf(const std::string& listing) {
  std::vector<ArchiveMember> members;
  std::set<std::string> parents;
  for (const std::string& line : Split(listing, "\n")) {
    if (line[0] == '/') {
      members.push_back({line, line == "/." ? "./" : "." + line});
      parents.insert(Parent(line));
    } else if (!members.empty() && !line.starts_with("package diverts others")) {
      members.back().source = line.substr(std::min(line.find('/'), line.size()));
    }
  }
  // A folder of the package may be a link on the host, as /lib is.
  for (ArchiveMember& member : members) {
    if (parents.contains(member.source)) member.source = RealPath(member.source).value_or("");
  }
  // Images often leave out documentation.
  std::erase_if(members, [](const ArchiveMember& member) { return !Exists(member.source); });
  return members;
}

Status WriteControlArchive(const std::string& name, const std::string& path,
                           const std::string& scratch) {
  ASSIGN_OR_RETURN(const std::string entry, CallApt({"dpkg-query", "--status", name}));
  ASSIGN_OR_RETURN(const std::string scripts, CallApt({"dpkg-query", "--control-path", name}));
  ASSIGN_OR_RETURN(const std::string configuration,
                   CallApt({"dpkg-query", "--show", "--showformat=${Conffiles}\n", name}));
  std::string conffiles;
  for (const std::string& line : Split(configuration, "\n")) {
    // A third word marks a file that the package no longer has.
    if (const Strings words = Split(line, " "); words.size() == 2 && Exists(words[0]))
      conffiles += words[0] + "\n";
  }
  RETURN_IF_ERROR(WriteFileAtomically(scratch + "/control", ControlFileOf(entry)));
  RETURN_IF_ERROR(WriteFileAtomically(scratch + "/conffiles", conffiles));
  std::vector<ArchiveMember> members = {{scratch + "/control", "./control"},
                                        {scratch + "/conffiles", "./conffiles"}};
  // dpkg keeps each as NAME.postinst and so on.
  for (const std::string& file : Split(scripts, "\n"))
    members.push_back({file, "./" + file.substr(file.rfind('.') + 1)});
  return WriteArchive(path, ArchiveFormat::kTar, members);
}

}  // namespace

Status RepackDeb(const std::string& name, const std::string& path, const std::string& scratch) {
  ASSIGN_OR_RETURN(const ScratchFolder parts, ScratchFolder::Create(scratch));
  std::vector<ArchiveMember> members;
  for (const char* part : {"debian-binary", "control.tar", "data.tar"})
    members.push_back({Format("{}/{}", parts.path(), part), part});
  ASSIGN_OR_RETURN(const std::string listing, CallApt({"dpkg-query", "--listfiles", name}));
  RETURN_IF_ERROR(WriteFileAtomically(members[0].source, "2.0\n"));
  RETURN_IF_ERROR(WriteControlArchive(name, members[1].source, parts.path()));
  RETURN_IF_ERROR(WriteArchive(members[2].source, ArchiveFormat::kTar, DataMembersOf(listing)));
  return WriteArchive(path, ArchiveFormat::kAr, members);
}

}  // namespace gpuform::agent

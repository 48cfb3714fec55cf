#include "agent/host/alternatives.h"

#include <array>

#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

// Debian's and Red Hat's.
constexpr std::array kRecordFolders = {"/var/lib/dpkg/alternatives", "/var/lib/alternatives"};
// Lower than any package's priority, so it also marks a choice that gpuform registered.
constexpr char kOwnPriority[] = "1";

Status UpdateAlternatives(Strings arguments) {
  ASSIGN_OR_RETURN(const std::string program, FindProgram("update-alternatives"));
  arguments.insert(arguments.begin(), program);
  return RunOrFail({.arguments = arguments, .environment = CleanEnvironment()}).status();
}

// A record has the mode, the link, and then each choice with its priority on the next line.
Strings RecordLines(const std::string& record) {
  return Split(ReadFile(record).value_or(""), "\n");
}

// Empty if `target` is not a choice.
std::string PriorityOf(const std::string& record, const std::string& target) {
  const Strings lines = RecordLines(record);
  const auto found = std::find(lines.begin(), lines.end(), target);
  return found == lines.end() || found + 1 == lines.end() ? "" : *(found + 1);
}

}  // namespace

bool IsAlternativesRecord(const std::string& path) {
  return Contains(kRecordFolders, Parent(path));
}

std::string AlternativesRecordOf(const Layout& layout, const std::string& link) {
  for (const char* folder : kRecordFolders) {
    std::string record = Format("{}{}/{}", layout.root, folder, BaseName(link));
    if (Exists(record) && ReadLink(link) == "/etc/alternatives/" + BaseName(link)) return record;
  }
  return "";
}

StatusOr<Alternative> ReadAlternative(const std::string& record) {
  const Strings lines = RecordLines(record);
  if (lines.size() < 2) return Corrupt("{} is not a record of update-alternatives", record);
  Alternative alternative;
  alternative.set_manual(lines[0] == "manual");
  alternative.set_link(Printable(lines[1]));
  alternative.set_target(ReadLink("/etc/alternatives/" + BaseName(record)).value_or(""));
  return alternative;
}

Status SetAlternative(const std::string& record, const Alternative& from, const Alternative& to) {
  const std::string name = BaseName(record);
  // A target that has since been uninstalled cannot be chosen. The best remaining one is used.
  const bool target_exists = IsFolder(to.target());
  if (target_exists && PriorityOf(record, to.target()).empty()) {
    RETURN_IF_ERROR(UpdateAlternatives({"--install", to.link(), name, to.target(), kOwnPriority}));
  }
  if (target_exists) RETURN_IF_ERROR(UpdateAlternatives({"--set", name, to.target()}));
  if (from.target() != to.target() && PriorityOf(record, from.target()) == kOwnPriority) {
    RETURN_IF_ERROR(UpdateAlternatives({"--remove", name, from.target()}));
  }
  if (to.manual() || !Exists(record)) return OkStatus();
  RETURN_IF_ERROR(UpdateAlternatives({"--auto", name}));
  // In automatic mode, a toolkit that was installed meanwhile may outrank the wanted one.
  ASSIGN_OR_RETURN(const Alternative now, ReadAlternative(record));
  if (!target_exists || now.target() == to.target()) return OkStatus();
  return UpdateAlternatives({"--set", name, to.target()});
}

Status PinToolkitLinks(const Layout& layout) {
  Strings links = Glob(layout.DefaultToolkit() + "-[0-9][0-9]");
  links.push_back(layout.DefaultToolkit());
  for (const std::string& link : links) {
    std::string target = ReadLink(link).value_or("");
    if (target.empty() || !IsFolder(link)) continue;
    const std::string record = AlternativesRecordOf(layout, link);
    if (!record.empty()) {
      ASSIGN_OR_RETURN(const Alternative now, ReadAlternative(record));
      target = now.target();
    } else {
      // The package would replace a plain link with its own.
      if (!target.starts_with('/')) target = Parent(link) + "/" + target;
      RETURN_IF_ERROR(
          UpdateAlternatives({"--install", link, BaseName(link), target, kOwnPriority}));
    }
    RETURN_IF_ERROR(UpdateAlternatives({"--set", BaseName(link), target}));
  }
  return OkStatus();
}

}  // namespace gpuform::agent

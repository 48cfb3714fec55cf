#include "controller/ssh/agent_uploader.h"

#include <elf.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "common/folder.h"
#include "common/process.h"
#include "common/sha256.h"
#include "common/version.h"

namespace gpuform::controller {
namespace {

constexpr char kAgent[] = "gpuform-agent";
constexpr char kNeededGlibc[] = "2.34";

// These scripts run as root on the host, after ShellVariables. The first prints the host's CPU and
// glibc, and the path of an agent with the right hash if there is one.
constexpr char kProbeScript[] = R"sh(
echo "machine=$(uname -m)"
echo "libc=$(getconf GNU_LIBC_VERSION 2>/dev/null)"
set --
for folder in $folders; do set -- "$@" "$folder/$name"; done
for file in "$@" /usr/local/bin/gpuform-agent /usr/bin/gpuform-agent; do
  if [ -x "$file" ] && [ -O "$file" ] && [ "$(sha256sum <"$file")" = "$sha256  -" ]; then
    echo "found=$file"
    break
  fi
done)sh";

// Prints the first folder that can hold and run the agent. On a noexec mount no file passes `-x`.
constexpr char kChooseFolderScript[] = R"sh(
for folder in $folders; do
  trial=$folder/.trial-$$
  if ! mkdir -p "$folder" || ! [ -O "$folder" ] || ! chmod 755 "$folder" || ! touch "$trial"; then
    why="cannot be written"
  elif ! chmod 700 "$trial" || ! [ -x "$trial" ]; then
    why="is mounted noexec"
  elif [ $(($(stat -f -c '%f * %S' "$folder"))) -lt "$size" ]; then
    why="is full"
  else
    why=
  fi
  rm -f "$trial" || true
  if [ -z "$why" ]; then echo "folder=$folder"; break; fi
  echo "why=$folder $why"
  rmdir "$folder" || true
done)sh";

// Reads the agent from standard input, checks it and installs it. Other copies are deleted only
// after ten minutes, since another controller may be about to start one.
constexpr char kReceiveScript[] = R"sh(
part=$folder/.partial-$$
trap 'rm -f "$part"' EXIT
head -c "$size" >"$part"
[ "$(sha256sum <"$part")" = "$sha256  -" ] || { echo "it did not arrive whole"; exit 1; }
chmod 755 "$part"
timeout 60 "$part" --version </dev/null >/dev/null || { echo "it does not run there"; exit 1; }
mv -f "$part" "$folder/$name"
find "$folder" -maxdepth 1 \( -name 'agent-*' -o -name '.partial-*' \) -mmin +10 -delete || true)sh";

std::string CopyName(const AgentProgram& program) {
  return "agent-" + program.sha256.substr(0, 16);
}

std::string ShellVariables(const AgentProgram& program) {
  return Format("folders='{}' name={} sha256={} size={}", Join(kAgentFolders, " "),
                CopyName(program), program.sha256, program.size);
}

std::string MachineOf(const std::string& path) {
  const auto file = OpenRegularFile(path);
  Elf64_Ehdr header{};
  if (!file.ok() || read(file->get(), &header, sizeof header) != sizeof header ||
      std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    return "";
  }
  if (header.e_machine == EM_X86_64) return "x86_64";
  return header.e_machine == EM_AARCH64 ? "aarch64" : "another CPU";
}

}  // namespace

StatusOr<std::string> FindBesideOrOnPath(const std::string& name) {
  const std::string beside = Parent(RealPath(OwnProgram()).value_or("/"));
  auto program = FindProgram(name, beside + ":" + Environment("PATH"));
  if (program.ok()) return program;
  return NotFound("there is no {} in {} or on PATH", name, beside);
}

StatusOr<AgentProgram> AgentUploader::Load(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto path = named_.empty() ? FindBesideOrOnPath(name) : named_;
  if (!path.ok()) {
    return Error(path.status())
        .Id(FindingId::kAgentMissing)
        .Fix("Put it beside gpuform, which sends it to hosts.");
  }
  // The key includes the file's identity, since `gpuform serve` keeps running across an upgrade of
  // it.
  struct stat file{};
  stat(path->c_str(), &file);
  const std::string key =
      Format("{} {} {}.{}", *path, file.st_ino, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
  if (programs_.contains(key)) return programs_[key];
  ASSIGN_OR_RETURN(const std::string sha256, Sha256OfFile(*path));
  return programs_[key] = {*path, sha256, FileSize(*path).value_or(0), MachineOf(*path)};
}

StatusOr<AgentProgram> AgentUploader::ProgramFor(const std::string& machine,
                                                 const std::string& libc) {
  ASSIGN_OR_RETURN(AgentProgram program, Load(kAgent));
  if (!program.machine.empty() && program.machine != machine) {
    const std::string name = Format("{}-{}", kAgent, machine);
    const auto other = IsWord(machine, "_") ? Load(name) : program;
    if (!other.ok() || other->machine != machine) {
      return Refused("the host's CPU is {}, and {} is built for {}", machine, program.path,
                     program.machine)
          .Id(FindingId::kAgentPlatform)
          .Fix("Build the agent for that CPU, and put it beside gpuform as {}.", name);
    }
    program = *other;
  }
  const auto glibc = Version::Parse(libc.substr(libc.find(' ') + 1));
  if (glibc && *glibc < Version::Of(kNeededGlibc)) {
    return Refused("the host has {}, and the agent needs {} or later", libc, kNeededGlibc)
        .Id(FindingId::kAgentPlatform)
        .Fix("Move the host to Ubuntu 22.04, RHEL 9, Debian 12 or later.");
  }
  return program;
}

StatusOr<std::string> AgentUploader::EnsureOnHost(RootShell& shell, const UploadProgress& sent) {
  ASSIGN_OR_RETURN(const AgentProgram default_program, Load(kAgent));
  ASSIGN_OR_RETURN(RootShell::Result probed,
                   shell.Run(ShellVariables(default_program) + kProbeScript));
  auto facts = probed.Values();
  ASSIGN_OR_RETURN(const AgentProgram program, ProgramFor(facts["machine"], facts["libc"]));
  if (program.sha256 != default_program.sha256) {
    ASSIGN_OR_RETURN(probed, shell.Run(ShellVariables(program) + kProbeScript));
    facts = probed.Values();
  }
  if (facts.contains("found")) return facts["found"];

  ASSIGN_OR_RETURN(const RootShell::Result chosen,
                   shell.Run(ShellVariables(program) + kChooseFolderScript));
  facts = chosen.Values();
  const std::string folder = facts["folder"];
  if (folder.empty()) {
    return Refused("the host has no place for the agent: {}", Join(Split(facts["why"], "\n")))
        .Id(FindingId::kAgentUpload)
        .Fix("Make room for {} in one of them.", HumanBytes(program.size));
  }
  uint64_t done = 0;
  const Status uploaded = shell.RunWithInput(
      Format("{} folder={}{}", ShellVariables(program), ShellQuote(folder), kReceiveScript),
      program.path, [&](size_t bytes) {
        if (sent) sent(done += bytes, program.size);
      });
  if (uploaded.ok()) return folder + "/" + CopyName(program);
  if (absl::IsUnavailable(uploaded)) return uploaded;
  return Refused("cannot put {} on the host: {}", program.path, MessageOf(uploaded))
      .Id(FindingId::kAgentUpload)
      .Fix("Check that file, and that the host has glibc {} or later.", kNeededGlibc);
}

}  // namespace gpuform::controller

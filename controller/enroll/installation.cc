#include "controller/enroll/installation.h"

#include "common/folder.h"
#include "common/protocol.h"
#include "controller/enroll/scripts.h"

namespace gpuform::controller {
namespace {

// Both scripts print NAME=value lines. The second needs paths that the first gets from systemd.
constexpr char kReadUnit[] = R"sh(
echo "machine=$(uname -m)"
echo "libc=$(getconf GNU_LIBC_VERSION 2>/dev/null)"
[ -d /run/systemd/system ] || exit 0
systemctl show -p LoadState,ActiveState,FragmentPath,ExecStart,MainPID,NeedDaemonReload "$unit"
echo "enabled=$(systemctl is-enabled "$unit" 2>/dev/null)")sh";

constexpr char kReadFiles[] = R"sh(
set +e
[ -s "$fragment" ] && echo unit=yes
[ -s "$tls/key.pem" ] && echo key=yes
for trace in "$marker" "$wanted" "$dropin" "$tls/key.pem" "$tls/cert.pem"; do
  if [ -e "$trace" ] || [ -L "$trace" ]; then echo trace=yes; fi
done
for folder in $folders; do [ -d "$folder" ] && ls "$folder" | sed -n 's/^agent-/copy=/p'; done
[ -f /usr/local/lib/systemd/system/$unit ] && echo unpacked=yes
[ -f "$packaged" ] && echo "package=$(sha256sum <"$packaged")"
if [ "$searches" = true ] && [ ! -e "$program" ] && [ -f "$packaged" ]; then
  program=$packaged
  echo runs_package=yes
fi
if [ -f "$program" ]; then
  echo "sha256=$(sha256sum <"$program")"
  echo "version=$(timeout 20 "$program" --version 2>/dev/null)"
fi
[ "$pid" = 0 ] || [ "/proc/$pid/exe" -ef "$program" ] || echo stale=yes
for name in cert.pem ca.pem revoked; do
  [ -f "$tls/$name" ] && sed -n "/PRIVATE KEY/q; s/^/$name=/p" "$tls/$name"
  echo
done)sh";

// Takes the program and its flags from systemd's
// "{ path=... ; argv[]=gpuform-agent serve --listen [::]:7000 ; ... }".
void ReadExecStart(const std::string& shown, Installation& found) {
  const size_t start = shown.find("argv[]=");
  if (start == std::string::npos) return;
  const Strings words = Split(shown.substr(start + 7, shown.find(" ; ", start) - start - 7), " =");
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    const std::string& next = words[i + 1];
    if (words[i].starts_with('/') && BaseName(words[i]) == "gpuform-agent") {
      found.program = words[i];
      found.searches_path = false;
    }
    if (words[i] == "--tls-dir") found.tls_folder = next;
    if (words[i] == "--listen") {
      if (StrContains(next, ":")) found.listens_at = next.substr(0, next.rfind(':'));
      found.port = static_cast<int>(ParseNumber(next.substr(next.rfind(':') + 1)).value_or(0));
    }
  }
}

std::optional<Certificate> ParseCertificate(const std::string& pem) {
  const auto certificate = Certificate::FromPem(pem + "\n");
  return certificate.ok() ? std::optional(*certificate) : std::nullopt;
}

}  // namespace

StatusOr<Installation> Installation::Read(RootShell& shell) {
  Installation found = {.port = kDefaultPort};
  ASSIGN_OR_RETURN(const RootShell::Result shown, shell.Run(ScriptVariables(found) + kReadUnit));
  if (shown.exit_status != 0) {
    return Refused("cannot ask systemd about the agent: {}", Printable(Trim(shown.output)))
        .Id(FindingId::kAgentInstall);
  }
  auto unit = shown.Values();
  found.machine = unit["machine"];
  found.libc = unit["libc"];
  found.has_systemd = unit.contains("LoadState");
  found.masked = unit["LoadState"] == "masked";
  found.enabled = unit["enabled"] == "enabled";
  found.active = unit["ActiveState"] == "active";
  found.needs_reload = unit["NeedDaemonReload"] == "yes";
  ReadExecStart(unit["ExecStart"], found);

  ASSIGN_OR_RETURN(
      const RootShell::Result read,
      shell.Run(Format("{} packaged={} searches={} fragment={} pid={}{}", ScriptVariables(found),
                       kPackagedAgent, found.searches_path, ShellQuote(unit["FragmentPath"]),
                       ParseNumber(unit["MainPID"]).value_or(0), kReadFiles)));
  auto files = read.Values();
  found.has_unit = files.contains("unit") && !found.masked;
  found.unit_remembered = !found.has_unit && unit["LoadState"] == "loaded";
  found.unit_shipped = found.has_unit && !unit["FragmentPath"].starts_with("/etc/");
  found.enrolled =
      (found.has_unit && !found.unit_shipped) || found.active || files.contains("trace");
  found.runs_package = files.contains("runs_package");
  found.from_tarball = files.contains("unpacked");
  found.package_sha256 = files["package"].substr(0, 64);
  found.has_copies = files.contains("copy");
  found.sha256 = files["sha256"].substr(0, 64);
  found.version = Printable(files["version"]);
  // Older systemd calls a unit bad if its program is missing.
  found.unit_broken = found.has_unit && unit["LoadState"] != "loaded" && !found.version.empty();
  found.process_is_stale = files.contains("stale");
  found.has_key = files.contains("key");
  found.certificate = ParseCertificate(files["cert.pem"]);
  found.authority = ParseCertificate(files["ca.pem"]);
  found.revocations = Revocations::Parse(files["revoked"]);
  return found;
}

}  // namespace gpuform::controller

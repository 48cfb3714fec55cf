#include "controller/enroll/scripts.h"

#include "common/folder.h"
#include "controller/enroll/agent_plan.h"

namespace gpuform::controller {
namespace {

constexpr char kUnitText[] =
#include "agent_unit.inc"
    ;

// An $old_program that an interrupted upgrade has left is kept, since it is the last one that is
// known to have worked.
constexpr char kInstallProgram[] = R"sh(
mkdir -p "$(dirname "$program")"
cp "$copy" "$program.new"
chmod 755 "$program.new"
sync "$program.new"
[ ! -e "$program" ] || [ -e "$old_program" ] || ln "$program" "$old_program"
mv -f "$program.new" "$program")sh";

constexpr char kUsePackage[] = R"sh(
[ -e "$old_program" ] || ln "$program" "$old_program"
rm -f "$program")sh";

// A reload can take the GPUs from containers, so the agent in $copy decides on it, and the steps go
// on without one. systemd reads a unit that it has not loaded anyway. `systemctl enable`, `disable`
// and `unmask` would reload too, but for --no-reload.
constexpr char kDefineReload[] = R"sh(
reload() {
  $rewritten || [ "$(systemctl show -P NeedDaemonReload "$unit")" = yes ] || return 0
  timeout 330 "$copy" reload-systemd >/dev/null 2>&1 || true
})sh";

// A unit of the user's own may be behind the mask.
constexpr char kWriteUnit[] = R"sh(
systemctl unmask --no-reload "$unit"
reload
if [ "$(systemctl show -P LoadState "$unit")" != loaded ] ||
  [ ! -s "$(systemctl show -P FragmentPath "$unit")" ]; then
  [ ! -s "$units/$unit" ] || mv -f "$units/$unit" "$units/$unit.broken"
  printf %s "$unit_text" >"$units/$unit"
fi)sh";

constexpr char kWritePort[] = R"sh(
mkdir -p "$units/$unit.d"
[ ! -e "$dropin" ] || cp -p "$dropin" "$old_dropin"
printf %s "$dropin_text" >"$dropin")sh";

// The marker tells `repair` that the host is meant to have an agent, whatever else is deleted.
constexpr char kCommit[] = R"sh(
rm -rf "$old_program" "$old_dropin" "$old_tls"
mkdir -p -m 700 "$(dirname "$marker")"
touch "$marker"
case $copy in */agent-*) rm -f "$copy"; rmdir "$(dirname "$copy")" || true ;; esac)sh";

constexpr char kRemoveService[] = R"sh(
if [ -d /run/systemd/system ]; then
  systemctl disable --no-reload "$unit" || true
  systemctl stop "$unit" || ! systemctl is-active --quiet "$unit"
fi
rm -f "$units/$unit" "$wanted" "$dropin" "$old_dropin" "$old_program" "$marker"
rm -rf "$tls/key.pem" "$tls/cert.pem" "$tls/ca.pem" "$tls/revoked" "$old_tls"
rmdir "$units/$unit.d" "$tls" /etc/gpuform "$(dirname "$marker")" || true
if [ -d /run/systemd/system ]; then
  systemctl reset-failed "$unit" || true
  reload
fi)sh";

// A host that leaves its fleet must not refuse its next owner for having other records.
constexpr char kForgetRecords[] = "\nrm -f /var/lib/gpuform/records-mark";

constexpr char kRemoveCopies[] = R"sh(
for folder in $folders; do rm -f "$folder"/agent-*; rmdir "$folder" || true; done)sh";

constexpr char kBackUpTls[] = R"sh(
rm -rf "$old_tls"
[ -d "$tls" ] || exit 0
mkdir -m 700 "$old_tls"
for name in key.pem ca.pem cert.pem; do [ ! -e "$tls/$name" ] || cp -p "$tls/$name" "$old_tls"; done)sh";

constexpr char kRestoreTls[] = R"sh(
for name in key.pem ca.pem cert.pem; do [ ! -e "$old_tls/$name" ] || mv -f "$old_tls/$name" "$tls"; done
rm -rf "$old_tls")sh";

constexpr char kRestorePort[] = R"sh(
if [ -e "$old_dropin" ]; then mv -f "$old_dropin" "$dropin"; else rm -f "$dropin"; fi)sh";

constexpr char kReload[] = R"sh(
reload
systemctl reset-failed "$unit" 2>/dev/null || true)sh";

constexpr char kRestart[] = "\nsystemctl restart \"$unit\"";

// The start of a script: the variables, and the shell function `reload`.
std::string Preamble(const Installation& found, const AgentPlan& plan, const std::string& copy) {
  // NeedDaemonReload misses a drop-in whose folder is new, and a file that is put back.
  const bool rewritten =
      plan.must_reload || (found.enrolled && (plan.write_unit || plan.port != 0));
  return Format("{} copy={} rewritten={}{}\n", ScriptVariables(found), ShellQuote(copy), rewritten,
                kDefineReload);
}

// Defines the shell function `undo`, which takes back the plan's steps.
std::string UndoFunction(const Installation& found, const AgentPlan& plan) {
  std::string steps = "\nrm -f \"$program.new\"";
  steps += "\nif [ -e \"$old_program\" ]; then mv -f \"$old_program\" \"$program\"; fi";
  if (plan.install_program && (found.runs_package || (!found.enrolled && found.sha256.empty()))) {
    steps += "\nrm -f \"$program\"";
  }
  if (plan.new_certificate) steps += kRestoreTls;
  if (plan.port != 0) steps += kRestorePort;
  if (!found.enrolled) {
    steps += kRemoveService;
  } else if (plan.start) {
    steps += std::string(kReload) + (found.active ? kRestart : "\nsystemctl stop \"$unit\"");
  }
  if (found.enrolled && plan.enable) steps += "\nsystemctl disable --no-reload \"$unit\"";
  return Format(R"sh(
undo() {{
  journalctl -q -o cat -n 3 -t gpuform-agent --since "@$began" 2>/dev/null | sed 's/^/log=/'
  ( set -e{}
  ) >/dev/null 2>&1
  if [ $? = 0 ]; then echo undone=yes; else echo undone=no; fi
}})sh",
                steps);
}

}  // namespace

std::string ScriptVariables(const Installation& found) {
  return Format(
      "unit={} units=/etc/systemd/system program={} old_program={} tls={} folders='{}' "
      "marker=/var/lib/gpuform/enrolled; wanted=$units/multi-user.target.wants/$unit "
      "dropin=$units/$unit.d/port.conf old_dropin=$units/$unit.d/.port.previous "
      "old_tls=$tls/.previous",
      kAgentUnit, ShellQuote(found.program),
      ShellQuote(Parent(found.program) + "/.gpuform-agent.previous"), ShellQuote(found.tls_folder),
      Join(kAgentFolders, " "));
}

std::string InstallScript(const Installation& found, const AgentPlan& plan,
                          const std::string& copy) {
  const std::string dropin =
      Format("[Service]\nExecStart=\nExecStart={} serve --listen {}:{} --tls-dir {}\n",
             found.searches_path ? BaseName(found.program) : found.program, found.listens_at,
             plan.port, found.tls_folder);
  std::string steps = "\nrm -f \"$old_dropin\"";
  if (plan.old_agent_works) steps += " \"$old_program\"";
  if (plan.install_program) steps += kInstallProgram;
  if (plan.use_package) steps += kUsePackage;
  if (plan.write_unit) steps += kWriteUnit;
  if (plan.port != 0) steps += kWritePort;
  if (plan.enable) steps += "\nsystemctl enable --quiet --no-reload \"$unit\"";
  if (plan.start || plan.write_unit || plan.enable) steps += kReload;
  if (plan.start) steps += kRestart;
  // `set -e` would not hold in a group whose status is tested.
  return Format(
      "{}unit_text={} dropin_text={} began=$(date +%s){}\n"
      "set +e\n( set -e{}\n)\n[ $? = 0 ] || {{ undo; exit 1; }}",
      Preamble(found, plan, copy), ShellQuote(kUnitText), ShellQuote(dropin),
      UndoFunction(found, plan), steps);
}

std::string BackUpTlsScript(const Installation& found) {
  return ScriptVariables(found) + kBackUpTls;
}

std::string UndoScript(const Installation& found, const AgentPlan& plan, const std::string& copy) {
  return Format("{}began=$(($(date +%s) - 30)){}\nset +e; undo", Preamble(found, plan, copy),
                UndoFunction(found, plan));
}

std::string CommitScript(const Installation& found, const AgentPlan& plan,
                         const std::string& copy) {
  return Format("{} copy={}{}{}", ScriptVariables(found),
                ShellQuote(plan.install_program ? copy : ""),
                plan.leaves_fleet ? kForgetRecords : "", kCommit);
}

std::string RemovalScript(const Installation& found, const std::string& copy) {
  const std::string program = found.from_tarball ? "" : Format("\nrm -f {}", kInstalledAgent);
  return Preamble(found, {}, copy) + kForgetRecords + kRemoveService + program + kRemoveCopies;
}

}  // namespace gpuform::controller

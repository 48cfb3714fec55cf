#include "agent/resources/units.h"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/entry.h"
#include "agent/host/systemd.h"
#include "agent/inspect/jit_caches.h"
#include "agent/inspect/ports.h"
#include "agent/inspect/unit_file.h"
#include "agent/inspect/users.h"
#include "agent/resources/drop_ins.h"
#include "common/folder.h"
#include "common/protocol.h"
#include "common/service_command.h"
#include "common/url.h"

namespace gpuform::agent {
namespace {

constexpr size_t kMaxDropInBytes = 1 << 20;

// The user's own home if the user can write there, since it may hold models and logins.
std::string HomeForService(const v1::Service& spec) {
  const auto user = FindUser(spec.user(), false);
  struct stat info{};
  const bool is_usable = user && IsPlainUnitPath(user->home()) && user->home() != "/" &&
                         stat(user->home().c_str(), &info) == 0 && S_ISDIR(info.st_mode) &&
                         info.st_uid == user->uid() && (info.st_mode & S_IWUSR) != 0 &&
                         (access(user->home().c_str(), W_OK) == 0 || errno != EROFS);
  return is_usable ? user->home() : Format("{}/{}", kServiceHomes, spec.user());
}

bool HasUserAccount(const std::string& name) {
  const auto user = FindUser(name, false);
  // FindUser takes any number, and names an unknown one after itself.
  return user && !ParseNumber(user->name());
}

bool HasGroupEntry(const std::string& name) {
  const auto number = ParseNumber(name);
  return (number ? getgrgid(static_cast<gid_t>(*number)) : getgrnam(name.c_str())) != nullptr;
}

// A script names its interpreter by the path in a tree, which a later environment will not have.
std::string ByLivePath(const NodePlan& plan, const std::string& program) {
  for (const v1::Python& python : plan.snapshot().live_stack.python()) {
    const auto tree = RealPath(python.path());
    if (tree && IsWithin(program, *tree)) return python.path() + program.substr(tree->size());
  }
  return program;
}

// The operator's unit whose place the plan takes. Unset if there is none.
std::optional<ReplacedUnit> UnitToReplace(const NodePlan& plan, const ServiceState& service) {
  const std::string& unit = service.spec.unit();
  const Strings files = UnitFilesOf(unit);
  if (!TakesOverUnit(plan, unit) || files.empty()) return std::nullopt;
  // After state.db was lost, the unit may be gpuform's own.
  const std::string text = ReadFile(files[0], kMaxDropInBytes).value_or("");
  if (text.starts_with(kServiceFileHeading)) return ReplacedUnitIn(text);
  ReplacedUnit replaced = {
      .was_running = QueryUnitState(unit).value_or(UnitState()).Runs(),
      .had_drop_in = plan.snapshot().Owned(DropInOf(plan.layout().etc, unit)) != nullptr,
      .own_path = service.subject.unit().own_path(),
      .uid = service.subject.user().uid(),
      .program = ByLivePath(plan, service.subject.program())};
  if (!service.subject.has_unit()) return replaced;
  for (const facts::Cache& cache : CacheFolders(service.subject))
    replaced.caches[cache.folder()] = cache.owner();
  return replaced;
}

// Whether the operator has put a unit of their own in place of gpuform's file. After a switch the
// same is true of a unit that has come back, but that one has a step.
bool IsRewritten(const NodePlan& plan, const std::string& unit) {
  const std::string file = OwnUnitFileOf(plan.layout(), unit);
  const std::string text = ReadFile(file, kMaxDropInBytes).value_or("");
  return !text.empty() && !StrContains(text, kServiceFileHeading) &&
         !Any(plan.path_steps, [&](const stored::Step& step) { return step.path() == file; });
}

stored::Entry UnitEntry(const NodePlan& plan, const v1::Service& spec,
                        const std::optional<ReplacedUnit>& to_replace) {
  // The text depends on the user's home and on gpuform's release. Only an operator's change may
  // renew it, or a new agent would report drift.
  const stored::Owned* owned = plan.snapshot().Owned(OwnUnitFileOf(plan.layout(), spec.unit()));
  const bool is_same_generation = plan.next_node.generation() == plan.snapshot().node.generation();
  if (owned != nullptr && is_same_generation && !plan.intent().AcceptsDrift())
    return owned->entry();
  return FileEntry(UnitText(spec, HomeForService(spec),
                            to_replace ? to_replace : ReplacedUnitOf(plan, spec.unit())));
}

// The drop-ins that must not apply to gpuform's unit: all that belong to the unit which it
// replaces, and any that would run another command or as another user.
Strings DropInsToSetAside(const NodePlan& plan, const std::string& unit, bool replaces_unit) {
  Strings files;
  for (const std::string& file : DropInsOf(unit)) {
    // `systemctl set-property` writes only limits, and to a folder that outranks any mask.
    if (BaseName(file) == BaseName(DropInOf(plan.layout().etc, unit)) || ReadLink(file) == kMask ||
        StrContains(file, "/system.control/"))
      continue;
    const std::string folder = BaseName(Parent(file));
    const bool is_units_own = folder == unit + ".d" || folder == TemplateOf(unit) + ".d";
    if ((replaces_unit && is_units_own) ||
        OverridesCommand(ReadFile(file, kMaxDropInBytes).value_or("")))
      files.push_back(file);
  }
  return files;
}

void AddMasks(NodePlan& plan, const std::string& unit, bool replaces_unit) {
  const std::string folder = Parent(DropInOf(plan.layout().etc, unit));
  Strings masks;
  for (const stored::Owned& owned : plan.snapshot().node.owned()) {
    if (Parent(owned.path()) == folder && IsMask(owned)) masks.push_back(owned.path());
  }
  const Strings files = DropInsToSetAside(plan, unit, replaces_unit);
  for (const std::string& file : files) AddOnce(masks, folder + "/" + BaseName(file));
  if (masks.empty()) return;
  DesiredPaths desired = {
      .resource = kServiceResource,
      .what = "the masks on the drop-ins of " + unit,
      .summary = Format("set aside drop-ins of {}: {}", unit, Join(files.empty() ? masks : files)),
      .check = CheckId::kServiceDropin,
      .subject = unit};
  const bool has_folder = Any(plan.desired_paths, [&](const DesiredPaths& other) {
    return Contains(KeysOf(other.entries), folder);
  });
  if (!has_folder && (!IsFolder(folder) || plan.snapshot().Owned(folder) != nullptr))
    desired.entries.emplace_back(folder, FolderEntry());
  for (const std::string& mask : masks) {
    desired.entries.emplace_back(mask, LinkEntry(kMask));
    // `systemctl edit` writes over the mask on an old override.conf, and hides the old one as well.
    if (!ReadLink(mask) && Exists(mask) && !Contains(files, mask))
      desired.tolerated.push_back(mask);
  }
  plan.desired_paths.push_back(std::move(desired));
}

void WarnOfSecretArguments(NodePlan& plan, const v1::Service& spec) {
  if (SecretWordsOf({spec.command().begin(), spec.command().end()}).empty()) return;
  plan.AddFinding(v1::Finding::WARNING, FindingId::kServiceExposed, spec.unit(),
                  Format("the command of {} seems to hold a secret, and every user of the node "
                         "can read a command",
                         spec.unit()),
                  "Give it as a variable under `environment`, such as VLLM_API_KEY or HF_TOKEN, or "
                  "in a file that only the service's user can read.");
}

}  // namespace

bool WritesUnit(const v1::Stack& stack, const std::string& unit) {
  return Any(stack.services(), [&](auto& one) { return one.unit() == unit && HasCommand(one); });
}

bool GivesUpUnit(const NodePlan& plan, const std::string& unit) {
  return WritesUnit(plan.snapshot().live_stack, unit) && !WritesUnit(plan.stack(), unit) &&
         !IsRewritten(plan, unit);
}

bool BelongsToRewrittenUnit(const NodePlan& plan, const stored::Owned& owned) {
  return owned.resource() == kServiceResource &&
         (owned.path().ends_with(".service") || IsMask(owned)) &&
         IsRewritten(plan, UnitOfPath(owned.path()));
}

bool IsMask(const stored::Owned& owned) {
  return owned.resource() == kServiceResource && owned.entry().link() == kMask;
}

bool TakesOverUnit(const NodePlan& plan, const std::string& unit) {
  return !WritesUnit(plan.snapshot().live_stack, unit) && WritesUnit(plan.stack(), unit);
}

std::string OwnUnitFileOf(const Layout& layout, const std::string& unit) {
  return Format("{}/systemd/system/{}", layout.etc, unit);
}

std::string UnitOfPath(const std::string& path) {
  if (path.ends_with(".service")) return BaseName(path);
  const std::string folder = BaseName(path.ends_with(".d") ? path : Parent(path));
  return folder.substr(0, folder.rfind('.'));
}

bool IsUnitDefinition(const Layout& layout, const std::string& unit, const std::string& path) {
  const std::string file = OwnUnitFileOf(layout, unit);
  return path == file || (Parent(path) == file + ".d" && path.ends_with(".conf"));
}

std::optional<ReplacedUnit> ReplacedUnitOf(const NodePlan& plan, const std::string& unit) {
  const stored::Owned* owned = plan.snapshot().Owned(OwnUnitFileOf(plan.layout(), unit));
  return owned == nullptr ? std::nullopt : ReplacedUnitIn(owned->entry().file().content());
}

bool HasOperatorsUnit(const NodePlan& plan, const std::string& unit) {
  const std::string own = OwnUnitFileOf(plan.layout(), unit);
  if (const stored::Owned* owned = plan.snapshot().Owned(own)) {
    const stored::Entry& original = owned->original();
    if (original.has_link()) return original.link() != kMask;
    // After the switch the kept file is back, and only the step tells that it was there.
    const auto brings_back = [&](const stored::Step& step) {
      return step.path() == own && step.after().has_kept_at();
    };
    if (Exists(original.kept_at()) || Any(plan.path_steps, brings_back)) return true;
  }
  return Any(UnitFilesOf(unit), [&](const std::string& file) { return file != own; });
}

bool StopsForGood(const NodePlan& plan, const std::string& unit) {
  if (!GivesUpUnit(plan, unit)) return false;
  const bool stays = FindService(plan.stack(), unit) != nullptr;
  const bool ran = ReplacedUnitOf(plan, unit).value_or(ReplacedUnit()).was_running;
  return !HasOperatorsUnit(plan, unit) || (!stays && !ran);
}

facts::Subject PlannedSubject(const NodePlan& plan, const ServiceState& service) {
  const v1::Service& spec = service.spec;
  const std::string home = HomeForService(spec);
  facts::Subject subject;
  subject.set_name(spec.unit());
  *subject.mutable_user() = FindUser(spec.user(), false).value_or(facts::Subject::User());
  *subject.mutable_environment() = PlannedDropIn(plan, service).variables();
  if (FindSetting(subject.environment(), "HOME") == nullptr)
    Set(*subject.mutable_environment(), "HOME", home, "");
  subject.set_working_directory(spec.working_directory().empty() ? home : spec.working_directory());
  *subject.mutable_arguments() = spec.command();
  if (const v1::Python* python = EnvironmentOf(plan.stack(), spec))
    subject.set_python(python->path() + "/bin/python");
  return subject;
}

uint32_t PortOfService(const v1::Service& spec) {
  if (const auto url = ParseLoopbackUrl(spec.ready().url()))
    return static_cast<uint32_t>(ParseNumber(url->port).value_or(0));
  return PortInCommand({spec.command().begin(), spec.command().end()}).number;
}

uint32_t PlannedUid(const NodePlan& plan, const ServiceState& service) {
  if (HasCommand(service.spec)) return PlannedSubject(plan, service).user().uid();
  const std::string& unit = service.spec.unit();
  const auto returning = GivesUpUnit(plan, unit) ? ReplacedUnitOf(plan, unit) : std::nullopt;
  return returning ? returning->uid : service.subject.user().uid();
}

Status RequireAccounts(const v1::Stack& stack) {
  // The units that need each missing account.
  std::map<std::string, Strings> missing;
  Strings commands;
  for (const v1::Service& spec : stack.services()) {
    if (!HasCommand(spec)) continue;
    if (!HasUserAccount(spec.user())) {
      missing["user " + spec.user()].push_back(spec.unit());
      AddOnce(commands, Format("`useradd --system --create-home {}`", spec.user()));
    }
    if (!spec.group().empty() && !HasGroupEntry(spec.group())) {
      missing["group " + spec.group()].push_back(spec.unit());
      AddOnce(commands, Format("`groupadd --system {}`", spec.group()));
    }
  }
  if (missing.empty()) return OkStatus();
  Strings parts;
  for (const auto& [account, units] : missing)
    parts.push_back(Format("no {} (for {})", account, JoinSome(units)));
  return Refused("the node has {}", Join(parts, ", and "))
      .Id(FindingId::kServiceUser)
      .Fix("gpuform makes no accounts. Name one that the node has, or run {} there.",
           Join(commands, " and "));
}

void AddOwnUnit(NodePlan& plan, const ServiceState& service) {
  const v1::Service& spec = service.spec;
  const std::string& unit = spec.unit();
  const std::string file = OwnUnitFileOf(plan.layout(), unit);
  const std::optional<ReplacedUnit> to_replace = UnitToReplace(plan, service);
  // The arguments are left out, since a plan reaches logs and viewers.
  std::string summary =
      Format("write and enable {}, which runs {} as {}", unit, spec.command(0), spec.user());
  if (to_replace) summary += Format(", and set aside the unit of {}", UnitFilesOf(unit)[0]);
  plan.desired_paths.push_back(
      {.resource = kServiceResource,
       .what = "the unit " + unit,
       .summary = summary,
       .check = CheckId::kServiceDropin,
       .subject = unit,
       .entries = {
           {file, UnitEntry(plan, spec, to_replace)},
           {Format("{}/multi-user.target.wants/{}", Parent(file), unit), LinkEntry(file)}}});
  AddMasks(plan, unit, to_replace.has_value());
  if (!plan.intent().OnlyObserves()) WarnOfSecretArguments(plan, spec);
}

}  // namespace gpuform::agent

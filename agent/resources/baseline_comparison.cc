// Finds the foreign parts of a stack, and compares each with its baseline.
#include "agent/host/sandbox.h"
#include "agent/resources/baselines.h"
#include "agent/resources/existing_toolkits.h"
#include "agent/resources/units.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using PartKind = ForeignPart::Kind;

// The deadlines of a job that hashes at full speed, and of one whose rate is limited.
constexpr uint32_t kHashingSeconds = 3600;
constexpr uint32_t kPacedHashingSeconds = 7 * 24 * 3600;

// `key` names the part in the index of baselines, so its form must never change.
ForeignPart PartWithFiles(PartKind kind, const std::string& name, const std::string& key,
                          const std::string& folder) {
  ForeignPart part = {.kind = kind, .name = name};
  part.now.set_key(key);
  if (IsFolder(folder)) part.now.set_root(RealPath(folder).value_or(""));
  part.is_readable = !part.now.root().empty();
  return part;
}

void AddUnitParts(const NodePlan& plan, const ServiceState& service,
                  std::vector<ForeignPart>& parts) {
  const std::string& unit = service.spec.unit();
  const facts::Subject::Unit& found = service.subject.unit();
  const bool is_readable = service.subject.has_unit();
  ForeignPart command = {.kind = PartKind::kCommand, .name = unit, .is_readable = is_readable};
  command.now.set_key("command " + unit);
  for (const facts::Setting& setting : found.start_digests())
    (*command.now.mutable_settings())[setting.name()] = setting.value();
  ForeignPart boot = {.kind = PartKind::kBoot, .name = unit, .is_readable = is_readable};
  boot.now.set_key("boot " + unit);
  boot.now.set_starts_at_boot(found.enabled());
  for (const std::string& folder : {plan.layout().etc, plan.layout().root + "/run"}) {
    const std::string link = Format("{}/systemd/system/{}", folder, unit);
    if (is_readable || ReadLink(link) != kMask) continue;
    boot.is_masked = true;
    boot.path = link;
  }
  parts.insert(parts.end(), {command, boot});
}

std::vector<ForeignPart> FindForeignParts(const NodePlan& plan) {
  std::vector<ForeignPart> parts;
  // A repair's stack has no playbook, so nothing could ever accept a difference from a baseline.
  if (plan.stack().from_repair()) return parts;
  const std::string own_trees = RealPath(plan.layout().Trees()).value_or(plan.layout().Trees());
  for (const ToolkitState& toolkit : plan.state.toolkits) {
    if (!toolkit.existing) continue;
    ForeignPart part = PartWithFiles(PartKind::kToolkit, toolkit.Name(),
                                     Format("toolkit {} {}", toolkit.Name(), toolkit.spec.path()),
                                     toolkit.existing_at);
    // Wheels in an environment that gpuform built are checked with it.
    if (IsWithin(part.now.root(), own_trees)) continue;
    part.path = toolkit.existing->root;
    part.fails_otherwise = !HasAllComponents(toolkit) || !toolkit.from_packages.empty();
    parts.push_back(std::move(part));
  }
  for (const EnvironmentState& environment : plan.state.environments) {
    if (!environment.spec.as_found()) continue;
    const std::string& path = environment.spec.path();
    ForeignPart part = PartWithFiles(PartKind::kEnvironment, path, "python " + path, path);
    part.path = path;
    part.fails_otherwise = !environment.differences.empty();
    parts.push_back(std::move(part));
  }
  for (const ServiceState& service : plan.state.services) {
    // A unit that comes back in place of gpuform's is recorded when it is next verified.
    if (service.stays && !HasCommand(service.spec) && !GivesUpUnit(plan, service.spec.unit()))
      AddUnitParts(plan, service, parts);
  }
  return parts;
}

std::string DescribeFileChange(const std::string& path, baseline::FileStates::State state,
                               bool is_added) {
  using States = baseline::FileStates;
  if (GlobMatches("conda-meta/*.json", path) && (is_added || state == States::MISSING)) {
    const std::string record = BaseName(path);
    return Format("the conda package {} was {}", record.substr(0, record.rfind('.')),
                  is_added ? "added" : "removed");
  }
  switch (state) {
    case States::MISSING:
      return path + " is missing";
    case States::OTHER_LINK:
      return path + " leads elsewhere";
    case States::OTHER_KIND:
      return path + " was replaced";
    case States::NOT_EXECUTABLE:
      return path + " is no longer executable";
    case States::UNREADABLE:
      return path + " cannot be read";
    default:
      return path + " has other content";
  }
}

Status CompareFilesOf(const NodePlan& plan, const baseline::Item& recorded, ForeignPart& part) {
  const BaselineStore store(plan.layout());
  baseline::Job job;
  job.set_root(part.now.root());
  job.set_is_environment(part.kind == PartKind::kEnvironment);
  job.set_hash_all(plan.intent().hash_all);
  ASSIGN_OR_RETURN(*job.mutable_list(), store.ReadList(recorded.list_sha256()));
  *job.mutable_states() = store.ReadStates(recorded.list_sha256());
  ASSIGN_OR_RETURN(const baseline::Answer answer, RunBaselineJob(job));
  part.states = answer.states();
  part.restamped = part.states.SerializeAsString() != job.states().SerializeAsString();
  const auto differs = [](int state) { return state != baseline::FileStates::SAME; };
  if (answer.added().empty() && !Any(part.states.states(), differs)) return OkStatus();

  baseline::FileList list;
  if (!list.ParseFromString(job.list()) || list.files_size() != part.states.states_size())
    return Corrupt("the list of the files of {} is damaged", part.path);
  const std::set<std::string> own = OwnPathsIn(plan, part);
  Strings packages;
  Strings files;
  const auto add_difference = [&](const std::string& path, baseline::FileStates::State state,
                                  bool is_added) {
    if (own.contains(path) || !IsSafeRelativePath(path)) return;
    // conda writes a package's record anew when it installs the same package again.
    const bool is_package = IsWithin(path, "conda-meta");
    if (is_package && state == baseline::FileStates::OTHER_CONTENT) return;
    (is_package ? packages : files).push_back(DescribeFileChange(path, state, is_added));
    part.changed_paths.push_back(part.now.root() + "/" + path);
  };
  for (int i = 0; i < list.files_size(); ++i) {
    if (differs(part.states.states(i)))
      add_difference(list.files(i).path(), part.states.states(i), false);
  }
  for (const std::string& record : answer.added())
    add_difference(record, baseline::FileStates::SAME, true);
  // A package that was added or removed explains the changed files, so it is named first.
  packages.insert(packages.end(), files.begin(), files.end());
  if (!packages.empty()) part.difference = Format("in {}, {}", part.path, JoinSome(packages));
  return OkStatus();
}

// Names only the settings that differ and their files, since a value may hold a secret.
void CompareCommand(const NodePlan& plan, const baseline::Item& recorded, ForeignPart& part) {
  const auto service = std::ranges::find_if(
      plan.state.services, [&](const ServiceState& one) { return one.spec.unit() == part.name; });
  const facts::Subject::Unit& unit = service->subject.unit();
  const auto& digests = recorded.settings();
  Strings edited;
  for (const facts::Setting& setting : unit.start_digests()) {
    const auto was = digests.find(setting.name());
    if (was == digests.end() || was->second == setting.value()) continue;
    const std::string& origin = setting.origin();
    edited.push_back(setting.name() + (origin.empty() ? "" : Format(" ({})", origin)));
    AddOnce(part.changed_paths, origin.empty() ? unit.file() : origin.substr(0, origin.rfind(':')));
  }
  if (!edited.empty()) part.difference = Format("{} has another {}", part.name, Join(edited));
}

void CompareBoot(const NodePlan& plan, const baseline::Item& recorded, ForeignPart& part) {
  if (part.is_masked) {
    part.difference = part.name + " is masked, so it cannot start again";
    part.changed_paths = {part.path};
  } else if (part.is_readable && recorded.starts_at_boot() && !part.now.starts_at_boot()) {
    part.difference = part.name + " is disabled, so it no longer starts at boot";
    part.changed_paths = {plan.layout().etc + "/systemd/system/multi-user.target.wants"};
  }
}

}  // namespace

std::set<std::string> OwnPathsIn(const NodePlan& plan, const ForeignPart& part) {
  std::set<std::string> own;
  const auto add = [&](const std::string& path) {
    const std::string real = RealPath(Parent(path)).value_or("") + "/" + BaseName(path);
    // A retired toolkit that is coming back is not at its path yet.
    for (const auto& [place, root] : {std::pair(real, part.now.root()), {path, part.path}}) {
      if (IsWithin(place, root) && place != root) own.insert(place.substr(root.size() + 1));
    }
  };
  for (const stored::Owned& owned : plan.snapshot().node.owned()) add(owned.path());
  for (const DesiredPaths& desired : plan.desired_paths) {
    for (const auto& [path, entry] : desired.entries) add(path);
  }
  return own;
}

StatusOr<baseline::Answer> RunBaselineJob(const baseline::Job& job) {
  probe::Request request;
  request.set_baseline_job(job.SerializeAsString());
  probe::Sandbox& sandbox = *request.mutable_sandbox();
  sandbox.add_paths(job.root());
  sandbox.set_parses_only(true);
  sandbox.set_deadline_seconds(job.mebibytes_per_second() == 0 ? kHashingSeconds
                                                               : kPacedHashingSeconds);
  const probe::Result result = RunInSandbox(request);
  baseline::Answer answer;
  if (result.result() != v1::Check::PASS || !answer.ParseFromString(result.answer()) ||
      answer.states().stamps_size() != answer.states().states_size())
    return Failed("the files of {} cannot be read: {}", job.root(), result.evidence());
  return answer;
}

std::vector<ForeignPart> CompareForeignParts(const NodePlan& plan,
                                             const StatusOr<baseline::Index>& index) {
  std::vector<ForeignPart> parts = FindForeignParts(plan);
  for (ForeignPart& part : parts) {
    part.error = index.status();
    if (!index.ok()) continue;
    const auto item = std::ranges::find(index->items(), part.now.key(), &baseline::Item::key);
    if (item == index->items().end()) continue;
    part.recorded = *item;
    if (part.kind == PartKind::kBoot) CompareBoot(plan, *item, part);
    if (!part.is_readable) continue;
    if (part.kind == PartKind::kCommand) CompareCommand(plan, *item, part);
    if (part.HasFiles()) part.error = CompareFilesOf(plan, *item, part);
  }
  return parts;
}

}  // namespace gpuform::agent

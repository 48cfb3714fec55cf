#include "agent/resources/baselines.h"

#include "agent/host/sandbox.h"
#include "agent/resources/existing.h"
#include "agent/resources/resource.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

using PartKind = ForeignPart::Kind;

constexpr uint32_t kHashingSeconds = 3600;
constexpr uint32_t kPacedHashingSeconds = 7 * 24 * 3600;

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
    if (is_readable || ReadLink(link) != "/dev/null") continue;
    boot.is_masked = true;
    boot.path = link;
  }
  parts.insert(parts.end(), {command, boot});
}

std::vector<ForeignPart> FindForeignParts(const NodePlan& plan) {
  std::vector<ForeignPart> parts;
  // No playbook stands behind a repair's stack, so nothing could accept a change to it.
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
    part.fails_otherwise = !IsWhole(toolkit) || !toolkit.from_packages.empty();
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
    if (service.stays) AddUnitParts(plan, service, parts);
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

Status CompareFilesOf(const NodePlan& plan, ForeignPart& part) {
  const BaselineStore store(plan.layout());
  baseline::Job job;
  job.set_root(part.now.root());
  job.set_is_environment(part.kind == PartKind::kEnvironment);
  job.set_hash_all(plan.intent().hash_all);
  ASSIGN_OR_RETURN(*job.mutable_list(), store.ReadList(part.recorded->list_sha256()));
  *job.mutable_states() = store.ReadStates(part.recorded->list_sha256());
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
  const auto note = [&](const std::string& path, baseline::FileStates::State state, bool is_added) {
    if (own.contains(path) || !StaysInside(path)) return;
    // conda writes a package's record anew when it installs the same package again.
    const bool is_package = IsWithin(path, "conda-meta");
    if (is_package && state == baseline::FileStates::OTHER_CONTENT) return;
    (is_package ? packages : files).push_back(DescribeFileChange(path, state, is_added));
    part.changed_paths.push_back(part.now.root() + "/" + path);
  };
  for (int i = 0; i < list.files_size(); ++i) {
    if (differs(part.states.states(i))) note(list.files(i).path(), part.states.states(i), false);
  }
  for (const std::string& record : answer.added()) note(record, baseline::FileStates::SAME, true);
  // A package explains its files, so it comes first.
  packages.insert(packages.end(), files.begin(), files.end());
  if (!packages.empty()) part.difference = Format("in {}, {}", part.path, JoinSome(packages));
  return OkStatus();
}

// Only a setting's name and place are told, since its value may hold a secret.
void CompareCommand(const NodePlan& plan, ForeignPart& part) {
  const auto service = std::ranges::find_if(
      plan.state.services, [&](const ServiceState& one) { return one.spec.unit() == part.name; });
  const facts::Subject::Unit& unit = service->subject.unit();
  const auto& recorded = part.recorded->settings();
  Strings edited;
  for (const facts::Setting& setting : unit.start_digests()) {
    const auto was = recorded.find(setting.name());
    if (was == recorded.end() || was->second == setting.value()) continue;
    const std::string& origin = setting.origin();
    edited.push_back(setting.name() + (origin.empty() ? "" : Format(" ({})", origin)));
    AddOnce(part.changed_paths, origin.empty() ? unit.file() : origin.substr(0, origin.rfind(':')));
  }
  if (!edited.empty()) part.difference = Format("{} has another {}", part.name, Join(edited));
}

void CompareBoot(const NodePlan& plan, ForeignPart& part) {
  if (part.is_masked) {
    part.difference = part.name + " is masked, so it cannot start again";
    part.changed_paths = {part.path};
  } else if (part.is_readable && part.recorded->starts_at_boot() && !part.now.starts_at_boot()) {
    part.difference = part.name + " is disabled, so it no longer starts at boot";
    part.changed_paths = {plan.layout().etc + "/systemd/system/multi-user.target.wants"};
  }
}

// An import that passed before a file changed proves nothing now.
void OutdateImports(NodePlan& plan, const ForeignPart& part) {
  for (EnvironmentState& environment : plan.state.environments) {
    if (environment.spec.path() != part.name) continue;
    for (int i = 0; i < part.states.states_size(); ++i) {
      if (part.states.states(i) != baseline::FileStates::SAME)
        environment.scan.fingerprint += Format(" {}:{}", i, part.states.stamps(i));
    }
  }
}

void PlanAcceptance(NodePlan& plan, const ForeignPart& part) {
  std::string_view resource = kServiceResource;
  if (part.kind == PartKind::kToolkit) resource = kToolkitResource;
  if (part.kind == PartKind::kEnvironment) resource = kPythonResource;
  if (!part.error.ok()) {
    plan.AddChange(resource, Format("accept {} as it is now, since {}", part.Subject(),
                                    MessageOf(part.error)));
  } else if (part.Differs()) {
    plan.AddChange(resource, "accept that " + part.difference);
  }
}

std::string UnchangedEvidence(const ForeignPart& part) {
  if (part.HasFiles())
    return Format("{} as when it was verified", Count(part.states.states_size(), "file"));
  return part.kind == PartKind::kBoot ? "it starts at boot"
                                      : "its command and user are as when it was verified";
}

// Compares each foreign part with its baseline, and adds a line to the plan for each difference
// that the change accepts.
Status PlanBaselines(NodePlan& plan) {
  const auto index = BaselineStore(plan.layout()).ReadIndex(plan.snapshot().node.changes());
  if (plan.intent().AcceptsDrift() && IdOf(index.status()) == FindingId::kStateNewer)
    return index.status();
  plan.state.foreign_parts = CompareForeignParts(plan, index);
  for (const ForeignPart& part : plan.state.foreign_parts) {
    if (part.kind == PartKind::kEnvironment) OutdateImports(plan, part);
    if (plan.intent().AcceptsDrift() && !part.fails_otherwise) PlanAcceptance(plan, part);
    const bool is_off_at_boot =
        part.kind == PartKind::kBoot && part.is_readable && !part.now.starts_at_boot();
    if (is_off_at_boot && (!part.Differs() || plan.intent().AcceptsDrift())) {
      plan.AddFinding(v1::Finding::WARNING, FindingId::kServiceBoot, part.name,
                      part.name + " does not start at boot",
                      Format("Unless something else starts it: systemctl enable {}", part.name));
    }
  }
  return OkStatus();
}

void CheckBaselines(const NodePlan& plan, Checklist& list) {
  for (const ForeignPart& part : plan.state.foreign_parts) {
    if (part.fails_otherwise) continue;
    const bool is_vouched_for = part.recorded && part.is_readable &&
                                (part.kind != PartKind::kBoot || part.now.starts_at_boot());
    if (!part.error.ok()) {
      list.Add(part.Check(), part.Subject(), v1::Check::UNKNOWN,
               MessageOf(part.error) + "; applying the playbook records it anew");
    } else if (part.Differs()) {
      list.Add(part.Check(), part.Subject(), v1::Check::FAIL, part.difference);
    } else if (is_vouched_for) {
      list.Add(part.Check(), part.Subject(), v1::Check::PASS, UnchangedEvidence(part));
    }
  }
}

}  // namespace

CheckId ForeignPart::Check() const {
  constexpr std::array kIds = {CheckId::kBaselineToolkit, CheckId::kBaselinePython,
                               CheckId::kBaselineCommand, CheckId::kBaselineBoot};
  return kIds.at(static_cast<size_t>(kind));
}

std::string ForeignPart::Subject() const {
  constexpr std::array kSuffixes = {"/files", "", "/command", "/boot"};
  return Printable(name) + kSuffixes.at(static_cast<size_t>(kind));
}

bool IsForeignSubject(const std::string& subject) {
  return GlobMatches("cuda-*/files", subject) || GlobMatches("*.service/command", subject) ||
         GlobMatches("*.service/boot", subject);
}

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
    if (part.kind == PartKind::kBoot) CompareBoot(plan, part);
    if (!part.is_readable) continue;
    if (part.kind == PartKind::kCommand) CompareCommand(plan, part);
    if (part.HasFiles()) part.error = CompareFilesOf(plan, part);
  }
  return parts;
}

bool BaselinesNeedSaving(const NodePlan& plan) {
  return Any(plan.state.foreign_parts, [](const ForeignPart& part) {
    if (!part.error.ok() || !part.is_readable) return false;
    return part.restamped || !part.recorded ||
           (part.now.starts_at_boot() && !part.recorded->starts_at_boot());
  });
}

Resource BaselinesResource() {
  return {.observe = PlanBaselines,
          .plan = PlanBaselines,
          .check = InAnyPhase<CheckBaselines>,
          .phases = {VerifyPhase::kLive}};
}

}  // namespace gpuform::agent

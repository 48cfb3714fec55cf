#include "controller/cli/carry_out.h"

#include <random>

#include "common/findings.h"
#include "common/sha256.h"
#include "controller/cli/workspace.h"
#include "controller/playbook/rollout_section.h"
#include "controller/rollout/draft.h"
#include "controller/rollout/results.h"
#include "controller/rollout/runner.h"
#include "controller/rollout/survey.h"
#include "controller/rollout/table.h"
#include "controller/rollout/takeover.h"

namespace gpuform::controller {
namespace {

rollout::Order OrderFor(const Errand& errand, const Options& options) {
  rollout::Order order;
  order.set_verb(errand.verb);
  order.set_actor(Actor());
  order.set_started_at(Timestamp());
  std::random_device random;
  order.set_token(Format("{:08x}{:08x}", random(), random()));
  order.set_local(options.local);
  order.set_ssh(options.ssh.only);
  order.set_ssh_config(RealPath(options.ssh.config).value_or(options.ssh.config));
  order.set_package_wait_seconds(options.package_wait);
  if (errand.play == nullptr) return order;
  order.set_playbook(errand.play->playbook.name());
  order.set_playbook_file(RealPath(options.playbook).value_or(options.playbook));
  order.set_playbook_sha256(Sha256OfFile(options.playbook).value_or(""));
  return order;
}

// One for each playbook that the fleet's hosts follow.
StatusOr<std::vector<rollout::Policy>> StoredPolicies(const Fleet& fleet, RolloutStore& store) {
  std::map<std::string, Strings> followers;
  for (const Fleet::Member& member : fleet.members())
    followers[member.report.playbook()].push_back(member.host.name);
  // The hosts whose playbook has no budget share the default one.
  std::vector<rollout::Policy> policies(1);
  for (const auto& [playbook, hosts] : followers) {
    ASSIGN_OR_RETURN(const auto stored, store.PolicyOf(playbook));
    rollout::Policy& policy = stored ? policies.emplace_back(*stored) : policies.front();
    for (const std::string& host : hosts) policy.add_hosts(host);
  }
  return policies;
}

StatusOr<Terms> TermsFor(const Fleet& fleet, const Errand& errand, const Options& options,
                         RolloutStore* store) {
  Terms terms = {.hosts = errand.inventory, .order = OrderFor(errand, options)};
  ASSIGN_OR_RETURN(terms.max_unavailable, BudgetFlag(options));
  if (errand.play == nullptr) {
    ASSIGN_OR_RETURN(terms.policies, StoredPolicies(fleet, *store));
    return terms;
  }
  rollout::Policy& policy = terms.policies.emplace_back(errand.play->playbook.policy());
  for (const Host& host : errand.play->hosts) policy.add_hosts(host.name);
  for (const auto& [name, refusal] : errand.play->refused) policy.add_hosts(name);
  return terms;
}

// Finds each host's drain commands, and warns where a restart has none.
void CheckDrains(Fleet& fleet, const Options& options) {
  const std::string folder = Parent(options.inventory.value_or(kDefaultInventory));
  for (Fleet::Member& member : fleet.members()) {
    Drain& drain = member.host.drain;
    if (options.rollout.no_drain) drain = {};
    const Status found = FindDrainPrograms(drain, folder);
    if (!member.Changes()) continue;
    const auto& restarts = member.report.plan().restarts();
    if (!found.ok()) {
      fleet.Decline(member, found);
    } else if (!restarts.empty() && drain.before.empty() && !options.local &&
               !options.rollout.no_drain) {
      *member.report.add_findings() = MakeFinding(
          v1::Finding::WARNING, "drain.none", "",
          Format("{} will restart with no drain, so requests under way will fail", Join(restarts)),
          "", "Give the host `drain` commands in the inventory.");
    }
  }
}

// A label that no host has is most likely a slip, and it would silently lift a limit.
std::string LabelWarnings(const Terms& terms) {
  std::string text;
  const rollout::Policy& policy = terms.policies.front();
  const auto check = [&](const char* key, const std::string& label, const std::string* value) {
    const bool used = Any(terms.hosts, [&](const Host& host) {
      return host.labels.contains(label) && (value == nullptr || host.labels.at(label) == *value);
    });
    if (used) return;
    text += Format("warning: `{}` has no effect, since no host has the label '{}{}'\n", key, label,
                   value == nullptr ? "" : "=" + *value);
  };
  if (!policy.replica_label().empty()) check("replica_label", policy.replica_label(), nullptr);
  for (const auto& budget : policy.max_unavailable_per())
    check("max_unavailable_per", budget.label(), budget.has_value() ? &budget.value() : nullptr);
  return text;
}

Status RecordRefusals(const Fleet& fleet, const rollout::Order& order, uint32_t id,
                      RolloutStore& store) {
  for (const Fleet::Member& member : fleet.members()) {
    if (member.agent || FirstError(member.report).empty()) continue;
    rollout::Entry entry;
    entry.set_at(Timestamp());
    entry.set_rollout(id);
    *entry.mutable_order() = order;
    entry.set_host(member.host.name);
    entry.set_from_generation(member.report.generation());
    entry.set_generation(member.report.generation());
    entry.set_outcome(v1::Report::REFUSED);
    entry.set_error(FirstError(member.report));
    RETURN_IF_ERROR(store.Record(order.token() + " " + member.host.name, entry));
  }
  return OkStatus();
}

// Stores the rollout, unless it has nothing to do. No other can take its hosts meanwhile.
StatusOr<Rollout> Begin(Fleet& fleet, const Terms& terms, RolloutStore& store) {
  Rollout rollout;
  RETURN_IF_ERROR(store.Atomically([&] {
    RETURN_IF_ERROR(DeclineHeld(fleet, terms.order, store));
    DeclineBrokenReplicas(fleet, terms);
    rollout = DraftRollout(fleet, terms);
    RETURN_IF_ERROR(TakeOver(fleet, rollout, store));
    if (!terms.order.playbook().empty() && fleet.Planned() > 0)
      RETURN_IF_ERROR(store.KeepPolicy(terms.order.playbook(), terms.policies.front()));
    if (Any(rollout.schedule.turns(), [](auto& turn) { return IsWaiting(turn) || turn.drained(); }))
      RETURN_IF_ERROR(store.Create(rollout));
    return RecordRefusals(fleet, terms.order, rollout.id, store);
  }));
  return rollout;
}

}  // namespace

StatusOr<std::optional<rollout::Share>> BudgetFlag(const Options& options) {
  const std::string& text = options.rollout.max_unavailable;
  auto share = ParseShare(text);
  if (share || text.empty()) return share;
  return Invalid("--max-unavailable takes a number of hosts from 1, or a share, not '{}'", text)
      .Fix("Write 2 or 25%.");
}

StatusOr<int> ShowPlan(Fleet& fleet, const Errand& errand, const Options& options,
                       Console& console) {
  ASSIGN_OR_RETURN(const Terms terms, TermsFor(fleet, errand, options, nullptr));
  CheckDrains(fleet, options);
  DeclineBrokenReplicas(fleet, terms);
  return PrintPlan(fleet.Reports(), SurveyedSchedule(DraftRollout(fleet, terms), fleet),
                   LabelWarnings(terms), console);
}

StatusOr<Outcome> CarryOut(Fleet& fleet, const Errand& errand, const Options& options,
                           Console& console) {
  ASSIGN_OR_RETURN(RolloutStore store, RolloutStore::Open(StateFolder()));
  ASSIGN_OR_RETURN(Terms terms, TermsFor(fleet, errand, options, &store));
  if (options.wait) RETURN_IF_ERROR(AwaitLiveRollouts(fleet, terms.order, store));
  RETURN_IF_ERROR(DeclineHeld(fleet, terms.order, store));
  CheckDrains(fleet, options);
  DeclineBrokenReplicas(fleet, terms);
  std::string footer;
  if (const bool shown = !options.json || !options.yes; shown && fleet.ToChange() > 0)
    footer = OrderText(SurveyedSchedule(DraftRollout(fleet, terms), fleet)) + LabelWarnings(terms);
  ASSIGN_OR_RETURN(const bool agreed, console.Agree(fleet, options.discard_local, footer));
  if (!agreed) return Outcome{fleet.Reports()};
  if (errand.on_consent && fleet.Planned() > 0) RETURN_IF_ERROR(errand.on_consent());
  if (errand.play != nullptr)
    terms.order.set_lock_sha256(Sha256OfFile(errand.play->playbook.LockPath()).value_or(""));

  fleet.VerifyUnchanged();
  fleet.Prepare(terms.order.token());
  ASSIGN_OR_RETURN(Rollout rollout, Begin(fleet, terms, store));
  if (rollout.id == 0) return Outcome{fleet.Reports()};

  Progress& progress = console.progress();
  if (!store.unsaved().ok()) {
    progress.Say(Format("warning: this change gets no history and cannot be resumed: {}",
                        MessageOf(store.unsaved())));
  }
  const Strings undrained = HostsWhere(
      rollout.schedule, [](const Turn& turn) { return turn.disruptive() && !turn.has_drain(); });
  if (options.json && options.yes && !options.local && !undrained.empty())
    progress.Say(Format("warning: services on {} restart with no drain", JoinSome(undrained)));
  std::vector<std::unique_ptr<AgentClient>> agents;
  for (Fleet::Member& member : fleet.members()) agents.push_back(std::move(member.agent));
  const Cache cache(CacheFolder(), progress);
  RETURN_IF_ERROR(
      Runner(rollout, store, std::move(agents), {fleet.connector(), cache, progress, Actor()})
          .Run());
  return Outcome{ResultsOf(rollout), std::move(rollout)};
}

}  // namespace gpuform::controller

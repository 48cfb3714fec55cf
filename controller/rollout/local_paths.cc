#include "controller/rollout/local_paths.h"

#include "common/folder.h"
#include "common/process.h"
#include "controller/rollout/drain.h"

namespace gpuform::controller {
namespace {

using StoredWords = google::protobuf::RepeatedPtrField<std::string>;

class PathAdapter {
 public:
  explicit PathAdapter(std::string folder) : folder_(std::move(folder)) {}

  // `listed` is the inventory's command for the same step, if it has one. False if there is none
  // that can be run.
  bool AdaptCommand(StoredWords& stored, const Strings& listed, bool is_other_user) {
    if (stored.empty()) return true;
    const std::string name = BaseName(stored[0]);
    const bool exists = !Locate(stored[0]).empty();
    const bool is_listed = !listed.empty() && BaseName(listed[0]) == name;
    if (is_listed && (is_other_user || !exists) && !Locate(listed[0]).empty()) {
      stored.Assign(listed.begin(), listed.end());
      stored[0] = Locate(listed[0]);
      return true;
    }
    if (exists) return true;
    const auto on_path = FindProgram(name, Environment("PATH"));
    if (on_path.ok()) stored[0] = *on_path;
    return on_path.ok();
  }

  // `listed` may be null.
  static void AdaptLogin(rollout::Address& stored, const Host* listed, bool is_other_user) {
    // A path that starts with ~ is each user's own already.
    const std::string& key = stored.ssh_identity();
    const bool lacks_key = !key.empty() && !key.starts_with('~') && !Exists(key);
    if (listed != nullptr && (is_other_user || lacks_key)) {
      const rollout::Address own = AddressOf(*listed);
      stored.set_ssh_user(own.ssh_user());
      stored.set_ssh_identity(own.ssh_identity());
      *stored.mutable_ssh_arguments() = own.ssh_arguments();
    } else if (lacks_key) {
      stored.clear_ssh_identity();
    }
  }

 private:
  // The program's absolute path, or "". Most hosts share their programs, so each is looked up once.
  const std::string& Locate(const std::string& program) {
    const auto [found, is_new] = located_.try_emplace(program);
    Drain drain = {.before = {program}};
    if (is_new && FindDrainPrograms(drain, folder_).ok()) found->second = drain.before[0];
    return found->second;
  }

  const std::string folder_;
  std::map<std::string, std::string> located_;
};

// A host that is done may be drained again, to be rolled back with its replica or by an abort.
bool MayBeDrained(const Schedule& schedule, const HostProgress& host) {
  if (!host.NeedsDrain() || host.IsBystander()) return false;
  if (schedule.goal == Schedule::Goal::kAbort) return host.IsMoving() && host.IsReversed();
  return !host.skipped;
}

Error MissingDrainProgram(const Rollout& rollout, const std::string& host,
                          const std::string& path) {
  return Refused("rollout {} needs the drain command {} for {}, and this machine does not have it",
                 rollout.id, Printable(path), host)
      .Id(FindingId::kDrainMissing)
      .Fix("Name your copy of the inventory with -i, or put '{}' on PATH. Nothing was changed.",
           Printable(BaseName(path)));
}

}  // namespace

Status AdaptPathsToThisMachine(Rollout& rollout, const std::vector<Host>& inventory,
                               const std::string& folder, const std::string& actor) {
  std::map<std::pair<std::string, std::string>, const Host*> by_name_and_address;
  for (const Host& host : inventory) by_name_and_address[{host.name, host.address}] = &host;
  PathAdapter adapter(folder);
  for (size_t i = 0; i < rollout.members.size(); ++i) {
    rollout::Address& address = *rollout.members[i].mutable_address();
    const HostProgress& host = rollout.schedule.hosts[i];
    const Host* const listed = by_name_and_address[{address.name(), address.address()}];
    const bool is_other_user =
        actor != (address.adapted_for().empty() ? rollout.order.actor() : address.adapted_for());
    if (listed != nullptr && is_other_user) address.set_adapted_for(actor);
    PathAdapter::AdaptLogin(address, listed, is_other_user);
    const Drain own = listed == nullptr ? Drain() : listed->drain;
    const bool may_be_drained = MayBeDrained(rollout.schedule, host);
    if (!adapter.AdaptCommand(*address.mutable_before(), own.before, is_other_user) &&
        may_be_drained)
      return MissingDrainProgram(rollout, host.name, address.before(0));
    const bool may_be_returned = may_be_drained || host.IsDrained();
    if (!adapter.AdaptCommand(*address.mutable_after(), own.after, is_other_user) &&
        may_be_returned)
      return MissingDrainProgram(rollout, host.name, address.after(0));
  }
  return OkStatus();
}

}  // namespace gpuform::controller

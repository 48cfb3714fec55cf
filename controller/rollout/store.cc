// Opening the store, its key, its transactions, and who controls a rollout.
#include "controller/rollout/store.h"

#include <sys/utsname.h>

#include <thread>

#include "common/folder.h"
#include "controller/records/key_files.h"
#include "controller/records/schema.h"
#include "controller/rollout/schedule_record.h"
#include "controller/rollout/store_file.h"

namespace gpuform::controller {
namespace {

constexpr std::chrono::milliseconds kLeasePollInterval{100};

LeaseName LeaseOf(uint32_t id) { return {"rollouts", id}; }

std::string ThisMachine() {
  utsname machine{};
  uname(&machine);
  return Printable(machine.nodename);
}

// For people, as scp writes it.
std::string PlaceOnThisMachine(const std::string& folder) {
  return Printable(Format("{}:{}", ThisMachine(), RealPath(folder).value_or(folder)));
}

}  // namespace

StatusOr<RolloutStore> RolloutStore::Open(const RecordsPlace& place,
                                          std::chrono::milliseconds lease_time) {
  RolloutStore store;
  store.folder_ = place.folder;
  store.lease_time_ = lease_time;
  store.mark_.set_shared(place.shared());
  if (place.shared()) {
    ASSIGN_OR_RETURN(store.sql_, OpenSharedDatabase(place.url));
    store.leases_ = SharedLeases(*store.sql_, place.url, lease_time);
    store.codec_ = RecordCodec(*store.sql_, RecordsKeysIn(place.folder));
    store.mark_.set_place(store.sql_->name());
  } else {
    const StatusOr<std::string> path = MakeRolloutsFile(place.folder);
    store.unsaved_ = path.status();
    ASSIGN_OR_RETURN(store.sql_, OpenRolloutsFile(path.value_or(":memory:")));
    store.leases_ = FileLeases(path.ok() ? place.folder : "");
    store.codec_ = RecordCodec(*store.sql_, std::nullopt);
    store.mark_.set_place(PlaceOnThisMachine(place.folder));
  }
  RETURN_IF_ERROR(store.ReadMark());
  return store;
}

Status RolloutStore::ReadMark() {
  RETURN_IF_ERROR(sql_->Execute("SELECT id FROM records", {}, [&](const Sql::Row& row) {
    mark_.set_id(Printable(row[0]));
    return OkStatus();
  }));
  if (mark_.id().empty()) return sql_->Damaged("the records have no id");
  former_ids_.clear();
  return sql_->Execute("SELECT id FROM former_records ORDER BY id", {}, [&](const Sql::Row& row) {
    former_ids_.push_back(Printable(row[0]));
    return OkStatus();
  });
}

Status RolloutStore::RequireKey() {
  if (codec_.CanSeal()) return OkStatus();
  // Until there is a rollout the key may be replaced, so that a stray command locks nobody out.
  std::string id;
  std::string holder;
  RETURN_IF_ERROR(
      sql_->Execute("SELECT key_id, key_holder FROM records WHERE EXISTS (SELECT 1 FROM rollouts)",
                    {}, [&](const Sql::Row& row) {
                      id = row[0];
                      holder = Printable(row[1]);
                      return OkStatus();
                    }));
  if (id.empty()) {
    if (!transaction_) return CheckCanChooseRecordsKey(folder_);
    ASSIGN_OR_RETURN(const RecordsKey key, ChooseRecordsKey(folder_));
    id = key.id();
    transaction_->set_key = true;
    RETURN_IF_ERROR(sql_->Execute("UPDATE records SET key_id = ?1, key_holder = ?2",
                                  {id, PlaceOnThisMachine(RecordsKeyFile(folder_))}));
  }
  const std::vector<RecordsKey> keys = RecordsKeysIn(folder_);
  const auto key = std::ranges::find(keys, id, &RecordsKey::id);
  if (key == keys.end()) {
    return Refused("this controller lacks the key that seals the secrets in {}", sql_->name())
        .Id(FindingId::kRecordsKey)
        .Fix(
            "Copy {} to {}. If the fleet has an authority, a new certificate brings the key too: "
            "`gpuform cert issue NAME --role operator`.",
            holder, RecordsKeyFile(folder_));
  }
  codec_ = RecordCodec(*sql_, keys);
  codec_.SetKey(*key);
  return OkStatus();
}

Status RolloutStore::Atomically(const std::function<Status()>& body) {
  if (transaction_) return body();
  transaction_ = std::make_unique<Transaction>();
  Status result = sql_->Atomically([&] {
    RETURN_IF_ERROR(body());
    if (transaction_->written.empty()) return OkStatus();
    RETURN_IF_ERROR(sql_->Execute("UPDATE records SET revision = revision + 1"));
    return ConfirmLeases();
  });
  // The database may not have taken the key, or may yet take another.
  if (transaction_->set_key) codec_.SetKey(std::nullopt);
  transaction_.reset();
  return result;
}

// This comes last in a transaction, so that the leases are fresh at its commit however long it
// took.
Status RolloutStore::ConfirmLeases() {
  for (const uint32_t id : transaction_->written) {
    if (!epochs_.contains(id)) continue;
    ASSIGN_OR_RETURN(const bool held, leases_->Holds(LeaseOf(id)));
    if (held) continue;
    return Refused(
               "this controller has lost its lease on rollout {}: it was not heard from for {} s, "
               "and another command has taken its place",
               id, lease_time_.count() / 1000)
        .Id(FindingId::kRolloutLease)
        .Fix("`gpuform rollout status {0}` shows it, and `gpuform rollout resume {0}` goes on.",
             id);
  }
  return OkStatus();
}

Status RolloutStore::BeginWriting(uint32_t id) {
  const bool is_first = transaction_->written.insert(id).second;
  if (!is_first || id == 0 || epochs_.contains(id)) return OkStatus();
  ASSIGN_OR_RETURN(const bool is_free, leases_->Revoke(LeaseOf(id)));
  if (is_free) return OkStatus();
  return Refused("rollout {} has another controller", id)
      .Id(FindingId::kRolloutLease)
      .Fix("`gpuform rollout status {}` shows it. Run the command again.", id);
}

StatusOr<uint64_t> RolloutStore::Revision() { return sql_->Number("SELECT revision FROM records"); }

std::string RolloutStore::MachineOf(const rollout::Order& order) const {
  if (!mark_.shared() || !order.local()) return "";
  return order.actor().substr(order.actor().rfind('@') + 1);
}

bool RolloutStore::ShareHostNames(const rollout::Order& one, const rollout::Order& other) const {
  return one.local() == other.local() && MachineOf(one) == MachineOf(other);
}

StatusOr<Rollout> RolloutStore::Load(uint32_t id) {
  Rollout rollout;
  RETURN_IF_ERROR(RequireKey());
  RETURN_IF_ERROR(sql_->Consistently([&] {
    RETURN_IF_ERROR(ReadRows(id, rollout));
    return ReadSecrets(rollout);
  }));
  const std::string machine = MachineOf(rollout.order);
  if (machine.empty() || machine == ThisMachine()) return rollout;
  return Refused("rollout {} was begun with --local on {}, and this is {}", id, machine,
                 ThisMachine())
      .Id(FindingId::kRolloutHeld)
      .Fix("Run the command on {}.", machine);
}

StatusOr<bool> RolloutStore::Control(uint32_t id) {
  bool taken = false;
  RETURN_IF_ERROR(Atomically([&] {
    ASSIGN_OR_RETURN(taken, leases_->Take(LeaseOf(id)));
    if (!taken) return OkStatus();
    ASSIGN_OR_RETURN(
        epochs_[id],
        sql_->Number("UPDATE rollouts SET epoch = epoch + 1 WHERE id = ?1 RETURNING epoch", {id}));
    return BeginWriting(id);
  }));
  return taken;
}

uint32_t RolloutStore::Epoch(uint32_t id) const {
  const auto found = epochs_.find(id);
  return found == epochs_.end() ? 0 : found->second;
}

bool RolloutStore::MayAct(uint32_t id) const { return leases_->SurelyHolds(LeaseOf(id)); }

StatusOr<bool> RolloutStore::IsLive(uint32_t id) {
  ASSIGN_OR_RETURN(const LeaseState lease, leases_->Inspect(LeaseOf(id)));
  return lease.live;
}

StatusOr<bool> RolloutStore::IsProvenLive(
    uint32_t id, const std::function<void(std::chrono::seconds)>& on_wait) {
  ASSIGN_OR_RETURN(const LeaseState first, leases_->Inspect(LeaseOf(id)));
  LeaseState lease = first;
  bool announced = !on_wait;
  while (lease.live && lease.renewed_at != 0 && lease.renewed_at == first.renewed_at) {
    if (!announced && lease.remaining < lease_time_ * 4 / 5) {
      on_wait(std::chrono::ceil<std::chrono::seconds>(lease.remaining));
      announced = true;
    }
    std::this_thread::sleep_for(kLeasePollInterval);
    ASSIGN_OR_RETURN(lease, leases_->Inspect(LeaseOf(id)));
  }
  return lease.live;
}

Status RolloutStore::AwaitController(uint32_t id) {
  while (true) {
    ASSIGN_OR_RETURN(const bool live, IsLive(id));
    if (!live) return OkStatus();
    std::this_thread::sleep_for(kLeasePollInterval);
  }
}

bool RolloutStore::NoteContactWithServer() {
  if (!mark_.shared()) return false;
  const auto now = std::chrono::steady_clock::now();
  if (contact_at_ && now - *contact_at_ > lease_time_ / 2) doubts_until_ = now + lease_time_ / 2;
  contact_at_ = now;
  return now < doubts_until_;
}

StatusOr<std::vector<RolloutStore::HostOut>> RolloutStore::HostsOutForOthers(uint32_t id) {
  std::vector<HostOut> hosts;
  std::map<uint32_t, bool> live;
  const auto add = [&](const Sql::Row& row) {
    const auto other = static_cast<uint32_t>(ColumnNumber(row[1]));
    const int64_t activity = ColumnNumber(row[2]);
    if (!live.contains(other)) {
      ASSIGN_OR_RETURN(const LeaseState lease, leases_->Inspect(LeaseOf(other)));
      const bool may_be_renewed = NoteContactWithServer() && lease.renewed_at != 0;
      live[other] = lease.live || may_be_renewed;
    }
    // Its place in the budgets is about to be given away, so its controller must not come back.
    if (!live[other] && (activity & kIsDisrupted) != 0) {
      ASSIGN_OR_RETURN(const bool revoked, leases_->Revoke(LeaseOf(other)));
      live[other] = !revoked;
    }
    const int64_t counted = live[other] ? activity : activity & kIsDrained;
    if (counted == 0) return OkStatus();
    hosts.push_back({.name = std::string(row[0]),
                     .rollout = other,
                     .live = live[other],
                     .out_of_service = (counted & (kIsDrained | kIsDisrupted)) != 0,
                     .under_way = (counted & kIsUnderWay) != 0});
    return OkStatus();
  };
  RETURN_IF_ERROR(sql_->Execute(
      "SELECT host, rollout, activity FROM turns WHERE activity > 0 AND rollout IN (SELECT id FROM "
      "rollouts WHERE open = 1 AND id <> ?1 AND machine = (SELECT machine FROM rollouts WHERE id = "
      "?1))",
      {id}, add));
  return hosts;
}

Status RolloutStore::SetControlRequest(uint32_t id, const ControlRequest& wish) {
  return Atomically([&] {
    // Anyone may leave a request, but only the controller clears one.
    if (wish.kind == ControlRequest::kNone) RETURN_IF_ERROR(BeginWriting(id));
    return sql_->Execute("UPDATE rollouts SET wish = ?2, wished_by = ?3 WHERE id = ?1",
                         {id, int64_t{wish.kind}, wish.actor});
  });
}

StatusOr<RolloutStore::ControlRequest> RolloutStore::PendingControlRequest(uint32_t id) {
  ControlRequest wish;
  RETURN_IF_ERROR(sql_->Execute(
      "SELECT wish, wished_by FROM rollouts WHERE id = ?1", {id}, [&](const Sql::Row& row) {
        wish = {static_cast<ControlRequest::Kind>(ColumnNumber(row[0])), Printable(row[1])};
        return OkStatus();
      }));
  return wish;
}

Status RolloutStore::SavePolicy(const std::string& playbook, const rollout::Policy& policy) {
  const std::string record = policy.SerializeAsString();
  ASSIGN_OR_RETURN(const auto kept, PolicyOf(playbook));
  if (kept && kept->SerializeAsString() == record) return OkStatus();
  return sql_->Execute(
      "INSERT INTO policies VALUES (?1, ?2) ON CONFLICT (playbook) DO UPDATE SET record = ?2",
      {playbook, record});
}

StatusOr<std::optional<rollout::Policy>> RolloutStore::PolicyOf(const std::string& playbook) {
  std::optional<rollout::Policy> policy;
  RETURN_IF_ERROR(
      sql_->Execute("SELECT record FROM policies WHERE playbook = ?1", {playbook},
                    [&](const Sql::Row& row) { return codec_.Parse(row[0], policy.emplace()); }));
  return policy;
}

}  // namespace gpuform::controller

// The latest state of every host that `gpuform serve` watches, and the events that have not been
// stored yet. The streams write to it; the dashboard, the metrics and the alerts read it. Safe to
// use from many threads. Times are in milliseconds since 1970.
#pragma once

#include <atomic>
#include <deque>

#include "controller/watch/host_assessment.h"
#include "controller/watch/host_changes.h"
#include "controller/watch/serve_store.h"

namespace gpuform::controller {

class FleetState {
 public:
  // What is stored of hosts, by name.
  using KnownHosts = std::map<std::string, ServeStore::KnownHost>;

  // The hosts' ids are their indexes.
  FleetState(const std::vector<Host>& hosts, KnownHosts known) {
    SetHosts(hosts, std::move(known));
  }

  struct InventoryChange {
    HostChanges connections;
    // In words, such as "added gpu07; removed gpu01". Empty if nothing that shows has changed.
    std::string summary;
  };
  // Replaces the hosts. One that stays keeps its state, and a new one starts from `known`.
  InventoryChange SetHosts(const std::vector<Host>& hosts, KnownHosts known);
  bool Watches(const std::string& host) const;

  // Takes a message from the agent of the host with that id, if it is still watched. An error means
  // that the host has become unreachable, unless it had said that a change reboots it: it then
  // stays pending.
  void OnState(size_t host, const StatusOr<v1::NodeState>& state, int64_t now);
  void OnHeartbeat(size_t host, int64_t now);
  // Makes unreachable the hosts that have been silent for longer than a reboot takes.
  void GiveUpOnReboots(int64_t now);

  // Grows with each OnState and SetHosts.
  uint64_t version() const { return version_; }
  // In the inventory's order. `visit` runs under the lock, so it must not call this object.
  void ForEach(const std::function<void(const Host&, const HostAssessment&)>& visit) const;
  // The hosts that have not answered yet, or have stopped answering.
  Strings UnheardHosts() const;
  // The host's last message. Unset if it has never answered, or is not watched.
  std::optional<v1::NodeState> StateOf(const std::string& host) const;

  struct Changes {
    std::vector<ServeStore::KnownHost> hosts;
    std::vector<ServeStore::Event> events;
  };
  // What has changed since the last call, to be stored. `all_hosts` includes the hosts that have
  // only sent heartbeats.
  Changes TakeChanges(bool all_hosts);
  // Takes back changes that could not be stored, so that the next TakeChanges has them again.
  void PutBack(const Changes& changes);

 private:
  static constexpr int kMaxUnsavedEvents = 100000;
  // How many events are taken from one message. An agent keeps only a tenth as many.
  static constexpr int kMaxNewEvents = 1000;
  static constexpr size_t kMaxEventBytes = 4096;

  struct Entry {
    Host host;
    HostAssessment assessment;
    // The host's last NodeState. It is kept serialized, which takes less memory.
    std::string last_message;
    // The overview's state is unspecified after a restart. This one is kept, so that the restart
    // neither resets `since` nor repeats an event.
    v1::Report::State last_state = v1::Report::STATE_UNSPECIFIED;
    bool unsaved = false;
    // Its last message said that a change reboots it.
    bool reboots = false;
    // Why such a host does not answer. Empty while it does.
    std::string silence;
  };
  static Entry StoredEntry(ServeStore::KnownHost stored);
  void MarkUnreachable(Entry& entry, const std::string& why, int64_t now);
  // Notes that the host's assessment has changed.
  void Touch(Entry& entry, int64_t now);
  // Drops the oldest event if too many are unsaved.
  void AddEvent(ServeStore::Event event);
  // Each message repeats the node's recent events. This queues those that the last one lacked.
  void AddNewEvents(const Entry& entry, const v1::NodeState& state);

  mutable std::mutex mutex_;
  // By id.
  std::map<size_t, Entry> entries_;
  std::map<std::string, size_t> id_by_name_;
  // In the inventory's order.
  std::vector<Entry*> order_;
  size_t next_id_ = 0;
  std::deque<ServeStore::Event> events_;
  std::atomic<uint64_t> version_ = 1;
};

}  // namespace gpuform::controller

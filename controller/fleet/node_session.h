// A conversation with one node's agent. It is the one place that knows how to reconnect, to wait
// for a change that is running or rebooting the node, to have an interrupted change undone, and to
// reserve the node. Use it from one thread at a time.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "controller/fleet/reboot_timer.h"
#include "controller/transport/agent_client.h"

namespace gpuform::controller {

class NodeSession {
 public:
  using Reconnect = std::function<StatusOr<std::unique_ptr<AgentClient>>()>;
  // An RPC that is safe to make twice.
  using Request = std::function<StatusOr<v1::Report>(AgentClient&)>;

  // What to do about a running change whose caller is still connected to the node. A change whose
  // caller has gone is always attached to, since nobody else would see how it ends.
  enum class IfBusy {
    kGiveUp,  // Return the node's answer, which says that it is busy.
    kPoll,    // Ask again until the change has ended.
    kAttach,  // Show the change's progress until it ends, and then ask again.
  };

  struct WaitOptions {
    IfBusy if_busy = IfBusy::kGiveUp;
    // Has the node undo an interrupted change. Otherwise the answer has `plan.needs_recovery`.
    bool recover = false;
    // Ends the wait with Cancelled.
    std::stop_token stop;
    // Gets the final report of each change that was attached to. If it returns true, that report
    // is the answer, and the request is not made again.
    std::function<bool(const v1::Report&)> on_change_ended;
    // Give it running if the caller's own change may be rebooting the node. Otherwise it starts
    // when the node says that a change reboots it. While it runs, silence is no error.
    RebootTimer reboot;
    // For a session that does not reconnect otherwise.
    Reconnect reconnect_after_reboot;
  };

  // A session with no connection.
  NodeSession() = default;
  // `actor` is user@host, for the node's records. `client` may be null. Without `reconnect`, a
  // lost connection is an error.
  NodeSession(std::string actor, std::unique_ptr<AgentClient> client, Reconnect reconnect = nullptr)
      : actor_(std::move(actor)), client_(std::move(client)), reconnect_(std::move(reconnect)) {}

  bool connected() const { return client_ != nullptr; }
  // For RPCs that must not be repeated, such as Apply. Requires connected().
  AgentClient& client() const { return *client_; }
  // Closes the connection, which ends any reservation.
  void Disconnect() { client_.reset(); }
  // Hands the connection over, with its reservation. Null if there is none.
  std::unique_ptr<AgentClient> TakeClient() { return std::move(client_); }

  // Makes `request`. If there is no connection, or it has died, reconnects once and asks again.
  StatusOr<v1::Report> Ask(const Request& request);

  // Makes `request` until the node answers it with no change running, as far as `options` allow.
  // If a recovery fails, the answer is that recovery's report. A node that does not come back from
  // a reboot gives reboot.lost. One that does has forgotten its reservation.
  StatusOr<v1::Report> AskWhenIdle(const Request& request, const WaitOptions& options,
                                   const ProgressCallback& progress);

  // Keeps other controllers from changing the node until the connection ends. A refusal is a report
  // with an error finding. The session fills in the request's actor. If this connection holds a
  // reservation already, the node is asked again only for shared records: there alone can a
  // controller be replaced while it lives, and the node then says so.
  StatusOr<v1::Report> Reserve(v1::ReserveRequest request);

  // Waits until no other rollout has the node reserved, and leaves it unreserved. Returns whether
  // it had to wait, in which case an earlier plan may be stale.
  StatusOr<bool> AwaitUnreserved(const ProgressCallback& progress);

  // Has the node undo an interrupted change. With `restore_records`, a node whose database is
  // damaged first goes back to the spare copy. Requires connected().
  StatusOr<v1::Report> Recover(bool restore_records);

 private:
  struct IdleWait;

  // One round of AskWhenIdle. Unset if the node is to be asked again.
  StatusOr<std::optional<v1::Report>> AskOrAdvance(IdleWait& wait);
  StatusOr<std::optional<v1::Report>> AwaitRunningChange(IdleWait& wait, const v1::Report& busy);
  // If `report` says that the node is about to reboot, starts the timer and returns true.
  bool NoteReboot(IdleWait& wait, const v1::Report& report) const;

  std::string actor_;
  std::unique_ptr<AgentClient> client_;
  Reconnect reconnect_;
};

// Whether the report has a finding that fails it.
bool HasBlockingFinding(const v1::Report& report);

}  // namespace gpuform::controller

#include "controller/watch/membership.h"

#include "common/catalogue.h"
#include "controller/rollout/steady_time.h"
#include "controller/watch/reopening_database.h"

namespace gpuform::controller {
namespace {

constexpr char kNoPeers[] = "no other `gpuform serve` runs on this database";

std::string DescribePeers(const Duties& duties, bool has_webhook) {
  if (duties.peers.empty()) return kNoPeers;
  Strings peers;
  for (const Duties::Peer& peer : duties.peers) {
    const bool unlike = has_webhook && !peer.same_webhook;
    peers.push_back(peer.name + (unlike ? " (not with this webhook)" : ""));
  }
  const std::string text = "`gpuform serve` also runs as " + gpuform::Join(peers);
  if (!has_webhook) return text;
  return text +
         (duties.Sends() ? "; this one sends the alerts" : "; this one stands by for alerts");
}

}  // namespace

Membership::Membership(const std::string& url, const Roster::Member& self, Say say)
    : roster_(ReopeningDatabase(url), self),
      has_webhook_(!self.webhook.empty()),
      say_(std::move(say)),
      told_(kNoPeers) {}

StatusOr<std::unique_ptr<Membership>> Membership::Join(const std::string& url,
                                                       const Roster::Member& self,
                                                       const Strings& hosts, Say say) {
  std::unique_ptr<Membership> member(new Membership(url, self, std::move(say)));
  member->SetHosts(hosts);
  member->SetUnheard(hosts);
  const Status joined = member->Beat();
  if (IdOf(joined) != FindingId::kRecordsUnreachable) RETURN_IF_ERROR(joined);
  member->thread_ =
      std::jthread([one = member.get()](const std::stop_token& stop) { one->Run(stop); });
  return member;
}

Membership::~Membership() {
  thread_ = {};
  // If this fails, the others take over when they miss its beats.
  if (duties().failure.ok()) roster_.Leave().IgnoreError();
}

Duties Membership::duties() const { return roster_.DutiesAt(SteadyNow()); }

Status Membership::Beat() {
  RETURN_IF_ERROR(roster_.Beat(SteadyNow()));
  const std::string text = DescribePeers(duties(), has_webhook_);
  if (std::exchange(told_, text) != text) say_(text);
  return OkStatus();
}

void Membership::Run(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  const std::chrono::milliseconds pause(Roster::kBeatEvery);
  // A failure is in duties(), from where the monitor reports it.
  while (!stopped.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); }))
    Beat().IgnoreError();
}

}  // namespace gpuform::controller

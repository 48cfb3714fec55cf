// Rollouts and lines of history for the tests of the store.
#pragma once

#include "controller/records/schema.h"
#include "controller/rollout/store.h"
#include "tests/support.h"

namespace gpuform::controller {

inline constexpr char kStoredSecret[] = "hunter2";

// Its hosts are gpu0, gpu1 and so on. It has kStoredSecret wherever a real one could.
inline Rollout RolloutWithSecrets(size_t hosts = 3) {
  Rollout rollout;
  rollout.order.set_token(RandomId());
  rollout.order.set_actor("alice@desk.example.com");
  rollout.order.set_started_at(Timestamp());
  rollout.schedule.reason = kStoredSecret;
  rollout.origins = kStoredSecret;
  rollout.requests["hash"].mutable_stack()->set_name(kStoredSecret);
  for (size_t i = 0; i < hosts; ++i) {
    const std::string name = Format("gpu{}", i);
    rollout.schedule.hosts.push_back({.name = name,
                                      .impact = Impact::kDisruptive,
                                      .phase = Phase::kQueued,
                                      .why = kStoredSecret});
    rollout::Member& member = rollout.members.emplace_back();
    member.set_request("hash");
    member.mutable_address()->set_name(name);
    member.mutable_address()->add_before(kStoredSecret);
    (*member.mutable_address()->mutable_ssh_arguments())["ansible_ssh_args"] = kStoredSecret;
    member.mutable_report()->add_findings()->set_summary(kStoredSecret);
  }
  return rollout;
}

inline Rollout CreatedIn(RolloutStore& store, Rollout rollout = RolloutWithSecrets()) {
  Must(store.Create(rollout));
  return rollout;
}

inline std::string DaysAgo(int days) {
  return Timestamp(std::time(nullptr) - std::time_t{days} * 24 * 3600);
}

inline rollout::Entry LineFor(const std::string& host, uint32_t generation, int days_ago = 0) {
  rollout::Entry entry;
  entry.set_at(DaysAgo(days_ago));
  entry.set_host(host);
  entry.set_generation(generation);
  entry.set_error(kStoredSecret);
  return entry;
}

// Each as "HOST:GENERATION".
inline Strings LinesIn(const StatusOr<std::vector<rollout::Entry>>& entries) {
  Strings lines;
  for (const rollout::Entry& entry : Must(entries))
    lines.push_back(Format("{}:{}", entry.host(), entry.generation()));
  return lines;
}

inline bool EveryHost(const std::string& /*host*/) { return true; }

}  // namespace gpuform::controller

#include "controller/web/causes.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace gpuform::controller {
namespace {

// Without what differs from host to host in one and the same failure to connect.
std::string WithoutHost(std::string why, const Host& host) {
  for (const std::string& name : {host.address, host.name}) {
    if (name.empty()) continue;
    for (const std::string& place :
         {Format("[{}]:{}", name, host.port), Format("{}:{}", name, host.port), name}) {
      const size_t at = why.find(place);
      if (at == std::string::npos) continue;
      const auto continues = [&](size_t i) {
        return i < why.size() && IsWord(why.substr(i, 1), "-_./");
      };
      if (!continues(at - 1) && !continues(at + place.size()))
        why.replace(at, place.size(), "HOST");
    }
  }
  return why;
}

}  // namespace

std::vector<Cause> CausesOf(const FleetSource& fleet) {
  std::vector<Cause> each;
  fleet.ForEachHost([&](const Host& host, const HostStanding& standing) {
    if (standing.state == v1::Report::VERIFIED || standing.state == v1::Report::UNMANAGED ||
        standing.state == v1::Report::STATE_UNSPECIFIED)
      return;
    const bool silent = standing.state == v1::Report::UNREACHABLE;
    each.push_back({.state = standing.state,
                    .breaks = standing.state == v1::Report::FAILED ||
                              (standing.state == v1::Report::DRIFTED && standing.breaks),
                    .summary = silent ? WithoutHost(standing.why, host) : standing.why,
                    .hosts = {host.name}});
  });

  std::vector<Cause> causes;
  std::map<std::tuple<int, bool, std::string, std::string>, size_t> places;
  const auto add = [&](const Cause& one) {
    const auto [place, is_new] =
        places.try_emplace({one.state, one.breaks, one.summary, one.consequence}, causes.size());
    if (is_new) {
      causes.push_back(one);
    } else if (Strings& hosts = causes[place->second].hosts; hosts.back() != one.hosts[0]) {
      hosts.push_back(one.hosts[0]);
    }
  };
  for (const Cause& one : each) {
    const auto state =
        one.state == v1::Report::DRIFTED ? fleet.StateOf(one.hosts[0]) : std::nullopt;
    if (!state || state->drifts().empty()) {
      add(one);
      continue;
    }
    for (const v1::Drift& drift : state->drifts())
      add({one.state, drift.breaks(), drift.summary(), drift.consequence(), one.hosts});
  }
  std::stable_sort(causes.begin(), causes.end(), [](const Cause& a, const Cause& b) {
    return std::pair(a.breaks, a.hosts.size()) > std::pair(b.breaks, b.hosts.size());
  });
  return causes;
}

}  // namespace gpuform::controller

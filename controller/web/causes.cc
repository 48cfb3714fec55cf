#include "controller/web/causes.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace gpuform::controller {
namespace {

// Replaces the host's name, address and port with "HOST", so that hosts with the same connection
// error are shown as one cause.
std::string WithoutHost(std::string why, const Host& host) {
  for (const std::string& name : {host.address, host.name}) {
    if (name.empty()) continue;
    for (const std::string& spelling :
         {Format("[{}]:{}", name, host.port), Format("{}:{}", name, host.port), name}) {
      const size_t at = why.find(spelling);
      if (at == std::string::npos) continue;
      const auto is_name_character = [&](size_t i) {
        return i < why.size() && IsWord(why.substr(i, 1), "-_./");
      };
      if (!is_name_character(at - 1) && !is_name_character(at + spelling.size()))
        why.replace(at, spelling.size(), "HOST");
    }
  }
  return why;
}

}  // namespace

std::vector<Cause> CausesOf(const FleetSource& fleet) {
  std::vector<Cause> per_host;
  fleet.ForEachHost([&](const Host& host, const HostOverview& overview) {
    if (overview.state == v1::Report::VERIFIED || overview.state == v1::Report::UNMANAGED ||
        overview.state == v1::Report::STATE_UNSPECIFIED)
      return;
    const bool silent = overview.state == v1::Report::UNREACHABLE;
    per_host.push_back({.state = overview.state,
                        .breaks = overview.state == v1::Report::FAILED ||
                                  (overview.state == v1::Report::DRIFTED && overview.breaks),
                        .summary = silent ? WithoutHost(overview.why, host) : overview.why,
                        .hosts = {host.name}});
  });

  std::vector<Cause> causes;
  std::map<std::tuple<int, bool, std::string, std::string>, size_t> index_by_key;
  const auto add = [&](const Cause& one) {
    const auto [found, is_new] = index_by_key.try_emplace(
        {one.state, one.breaks, one.summary, one.consequence}, causes.size());
    if (is_new) {
      causes.push_back(one);
    } else if (Strings& hosts = causes[found->second].hosts; hosts.back() != one.hosts[0]) {
      hosts.push_back(one.hosts[0]);
    }
  };
  // A drifted host's overview names only its worst drift, so its full state is read for the rest.
  for (const Cause& one : per_host) {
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

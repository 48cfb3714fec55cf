#include "controller/watch/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <sstream>

namespace gpuform::controller {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;
using prometheus::MetricType;

// Made anew for each scrape, so that no series outlives its cause, and a family at a time, so that
// a large fleet's take little memory.
class MetricsPage {
 public:
  void Begin(const std::string& name, const char* help) {
    Flush();
    const MetricType type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
    family_.push_back({"gpuform_" + name, help, type});
  }
  void Add(Labels labels, double value) {
    family_.back().metric.push_back(
        {.label = std::move(labels), .counter = {value}, .gauge = {value}});
  }
  void Single(const std::string& name, const char* help, uint64_t value) {
    Begin(name, help);
    Add({}, static_cast<double>(value));
  }
  std::string Text() {
    Flush();
    return std::move(text_).str();
  }

 private:
  void Flush() { prometheus::TextSerializer().Serialize(text_, std::exchange(family_, {})); }

  std::vector<prometheus::MetricFamily> family_;
  std::ostringstream text_;
};

std::string NameOf(v1::Report::State state) {
  return state == v1::Report::STATE_UNSPECIFIED ? "connecting"
                                                : Lower(v1::Report::State_Name(state));
}

void AddFleet(const Board& board, MetricsPage& page) {
  std::vector<double> states(v1::Report::State_ARRAYSIZE);
  std::map<Labels, double> drifts;
  board.ForEach([&](const Host&, const HostCondition& condition) {
    ++states[condition.standing.state];
    for (const Trouble& one : condition.troubles) {
      if (one.kind != kDriftTrouble) continue;
      ++drifts[{{"id", one.id},
                {"subject", one.subject},
                {"summary", one.summary},
                {"breaks", one.is_error ? "true" : "false"}}];
    }
  });
  page.Begin("hosts", "Hosts in each state.");
  for (size_t state = 0; state < states.size(); ++state)
    page.Add({{"state", NameOf(static_cast<v1::Report::State>(state))}}, states[state]);
  page.Begin("drift_hosts", "Hosts that had this drift when they last answered.");
  for (const auto& [labels, count] : drifts) page.Add(labels, count);
}

void AddHosts(const Board& board, const std::set<std::string>& moving, MetricsPage& page) {
  using Condition = const HostCondition&;
  page.Begin("host_state", "1 for the state that the host is in.");
  board.ForEach([&](const Host& host, Condition one) {
    page.Add({{"host", host.name}, {"state", NameOf(one.standing.state)}}, 1);
  });
  page.Begin("host_generation", "The host's active generation.");
  board.ForEach([&](const Host& host, Condition one) {
    if (one.standing.heard_at == 0) return;
    page.Add({{"host", host.name}, {"playbook", one.standing.playbook}}, one.standing.generation);
  });
  page.Begin("host_in_rollout", "Whether a live rollout has the host out of service.");
  board.ForEach([&](const Host& host, Condition) {
    page.Add({{"host", host.name}}, moving.contains(host.name) ? 1 : 0);
  });
  const auto each = [&](const char* name, const char* help, auto value) {
    page.Begin(name, help);
    board.ForEach([&](const Host& host, Condition one) {
      page.Add({{"host", host.name}}, static_cast<double>(value(one)));
    });
  };
  each("host_last_heard_timestamp_seconds", "When the agent last spoke, or 0.",
       [](Condition one) { return one.standing.heard_at / 1000; });
  each("host_drifts", "The host's drifts.", [](Condition one) { return one.standing.drifts; });
  each("host_broken", "Whether a drift breaks something, now or at its next start.",
       [](Condition one) { return one.standing.breaks; });
  each("host_held", "Whether automatic repair is suspended by a hold.",
       [](Condition one) { return one.standing.held; });
  each("host_repair_trouble", "Whether automatic repair has failed or backed off.",
       [](Condition one) {
         return Any(one.troubles, [](const Trouble& it) { return it.kind == kRepairTrouble; });
       });
  each("host_watch_trouble", "Whether the host may notice changes late.",
       [](Condition one) { return one.watches_late; });
}

}  // namespace

std::string MetricsText(const Board& board, const std::set<std::string>& moving,
                        const ServeHealth& health) {
  MetricsPage page;
  page.Begin("build_info", "The controller's version.");
  page.Add({{"version", std::string(ProgramVersion())}}, 1);
  page.Single("store_failing", "Whether the history cannot be written.", health.store_failing);
  if (const WebhookCounts* webhook = health.webhook) {
    page.Single("webhook_waiting", "Messages that the webhook has not taken.", webhook->waiting);
    page.Single("webhook_sent_total", "Messages that it has taken.", webhook->sent);
    page.Single("webhook_failures_total", "Attempts that have failed.", webhook->failed);
    page.Single("webhook_dropped_total", "Messages that were given up.", webhook->dropped);
  }
  AddFleet(board, page);
  AddHosts(board, moving, page);
  return page.Text();
}

}  // namespace gpuform::controller

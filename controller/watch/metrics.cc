#include "controller/watch/metrics.h"

#include "absl/strings/str_replace.h"

namespace gpuform::controller {
namespace {

using Labels = std::vector<std::pair<std::string, std::string>>;

// Builds the text of one scrape. It is made anew each time, so that no series outlives its cause.
class MetricsPage {
 public:
  void BeginFamily(const std::string& name, const char* help) {
    family_ = "gpuform_" + name;
    const char* type = name.ends_with("_total") ? "counter" : "gauge";
    text_ += Format("# HELP {0} {1}\n# TYPE {0} {2}\n", family_, help, type);
  }
  void Add(const Labels& labels, uint64_t value) {
    Strings pairs;
    for (const auto& [name, text] : labels) {
      const std::string escaped =
          absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}});
      pairs.push_back(Format("{}=\"{}\"", name, escaped));
    }
    const std::string selector = pairs.empty() ? "" : "{" + Join(pairs, ",") + "}";
    text_ += Format("{}{} {}\n", family_, selector, value);
  }
  void AddUnlabelled(const std::string& name, const char* help, uint64_t value) {
    BeginFamily(name, help);
    Add({}, value);
  }
  std::string Text() { return std::move(text_); }

 private:
  std::string family_;
  std::string text_;
};

std::string StateLabel(v1::Report::State state) {
  return state == v1::Report::STATE_UNSPECIFIED ? "connecting"
                                                : Lower(v1::Report::State_Name(state));
}

void AddFleet(const FleetState& fleet, MetricsPage& page) {
  std::vector<uint64_t> states(v1::Report::State_ARRAYSIZE);
  std::map<Labels, uint64_t> drifts;
  fleet.ForEach([&](const Host&, const HostAssessment& assessment) {
    ++states[assessment.overview.state];
    for (const AlertCondition& one : assessment.conditions) {
      if (one.kind != kDriftAlert) continue;
      ++drifts[{{"id", one.id},
                {"subject", one.subject},
                {"summary", one.summary},
                {"breaks", one.is_error ? "true" : "false"}}];
    }
  });
  page.BeginFamily("hosts", "Hosts in each state.");
  for (size_t state = 0; state < states.size(); ++state)
    page.Add({{"state", StateLabel(static_cast<v1::Report::State>(state))}}, states[state]);
  page.BeginFamily("drift_hosts", "Hosts that had this drift when they last answered.");
  for (const auto& [labels, count] : drifts) page.Add(labels, count);
}

void AddHosts(const FleetState& fleet, const std::set<std::string>& moving, MetricsPage& page) {
  using Assessment = const HostAssessment&;
  page.BeginFamily("host_state", "1 for the state that the host is in.");
  fleet.ForEach([&](const Host& host, Assessment one) {
    page.Add({{"host", host.name}, {"state", StateLabel(one.overview.state)}}, 1);
  });
  page.BeginFamily("host_generation", "The host's active generation.");
  fleet.ForEach([&](const Host& host, Assessment one) {
    if (one.overview.heard_at == 0) return;
    page.Add({{"host", host.name}, {"playbook", one.overview.playbook}}, one.overview.generation);
  });
  page.BeginFamily("host_in_rollout", "Whether a live rollout has the host out of service.");
  fleet.ForEach([&](const Host& host, Assessment) {
    page.Add({{"host", host.name}}, moving.contains(host.name) ? 1 : 0);
  });
  const auto add_per_host = [&](const char* name, const char* help, auto value) {
    page.BeginFamily(name, help);
    fleet.ForEach([&](const Host& host, Assessment one) {
      page.Add({{"host", host.name}}, static_cast<uint64_t>(value(one)));
    });
  };
  add_per_host("host_last_heard_timestamp_seconds", "When the agent last spoke, or 0.",
               [](Assessment one) { return one.overview.heard_at / 1000; });
  add_per_host("host_drifts", "The host's drifts.",
               [](Assessment one) { return one.overview.drifts; });
  add_per_host("host_broken", "Whether a drift breaks something, now or at its next start.",
               [](Assessment one) { return one.overview.breaks; });
  add_per_host("host_held", "Whether automatic repair is suspended by a hold.",
               [](Assessment one) { return one.overview.held; });
  add_per_host("host_repair_trouble", "Whether automatic repair has failed or backed off.",
               [](Assessment one) {
                 return Any(one.conditions, [](const AlertCondition& condition) {
                   return condition.kind == kRepairAlert;
                 });
               });
  add_per_host("host_watch_trouble", "Whether the host may notice changes late.",
               [](Assessment one) { return one.watches_late; });
}

struct GpuGauge {
  const char* name;
  const char* help;
  std::optional<uint64_t> GpuSummary::* value;
};

constexpr auto kGpuGauges = std::to_array<GpuGauge>({
    {"host_gpus", "The host's GPUs, with those that are lost.", &GpuSummary::gpus},
    {"host_gpus_lost", "GPUs that cannot be opened.", &GpuSummary::lost},
    {"host_gpus_remap_pending", "GPUs with a row of memory that a reset will replace.",
     &GpuSummary::remap_pending},
    {"host_gpus_remap_failed", "GPUs that have failed to replace a row of memory.",
     &GpuSummary::remap_failed},
    {"host_gpus_persistence_off", "GPUs that are not in persistence mode.",
     &GpuSummary::persistence_off},
    {"host_gpu_uncorrected_errors", "Uncorrected memory errors since the driver was loaded.",
     &GpuSummary::uncorrected_errors},
    {"host_gpu_remapped_rows", "Rows of GPU memory that spare ones have replaced.",
     &GpuSummary::remapped_rows},
    {"host_gpu_fewest_nvlinks", "NVLinks that are up, on the GPU that has the fewest.",
     &GpuSummary::fewest_nvlinks},
    {"host_gpu_fewest_peers", "GPUs that one can read directly, for the GPU that has the fewest.",
     &GpuSummary::fewest_peers},
});

void AddGpuHealth(const FleetState& fleet, MetricsPage& page) {
  using Assessment = const HostAssessment&;
  for (const GpuGauge& gauge : kGpuGauges) {
    page.BeginFamily(gauge.name, gauge.help);
    fleet.ForEach([&](const Host& host, Assessment one) {
      if (const auto value = one.gpus.*gauge.value) page.Add({{"host", host.name}}, *value);
    });
  }
  page.BeginFamily("host_gpus_fabric", "GPUs in each state of joining the NVSwitch fabric.");
  fleet.ForEach([&](const Host& host, Assessment one) {
    for (const auto& [state, gpus] : one.gpus.by_fabric)
      page.Add({{"host", host.name}, {"state", Lower(v1::GpuHealth::Fabric_Name(state))}}, gpus);
  });
  page.BeginFamily("host_gpus_recovery", "GPUs for which the driver asks for each action.");
  fleet.ForEach([&](const Host& host, Assessment one) {
    for (const auto& [action, gpus] : one.gpus.by_recovery) {
      page.Add({{"host", host.name}, {"action", Lower(v1::GpuHealth::Recovery_Name(action))}},
               gpus);
    }
  });
  // Not a counter, since it also falls when the kernel's log drops its oldest lines.
  page.BeginFamily("host_xids", "Xids in the kernel's log since the driver was loaded.");
  fleet.ForEach([&](const Host& host, Assessment one) {
    for (const GpuSummary::XidCount& xid : one.gpus.xids) {
      page.Add({{"host", host.name},
                {"device", xid.from_switch ? "switch" : "gpu"},
                {"class", Lower(v1::Xid::Class_Name(xid.error_class))},
                {"code", std::to_string(xid.code)}},
               xid.count);
    }
  });
}

}  // namespace

std::string MetricsText(const FleetState& fleet, const std::set<std::string>& moving,
                        const ServeHealth& health) {
  MetricsPage page;
  page.BeginFamily("build_info", "The controller's version.");
  page.Add({{"version", std::string(ProgramVersion())}}, 1);
  page.AddUnlabelled("store_failing", "Whether the history cannot be written.",
                     health.store_failing);
  page.AddUnlabelled("inventory_failing", "Whether the inventory has changed and cannot be used.",
                     health.inventory_failing);
  page.AddUnlabelled("serve_peers", "Other processes that serve on the same database.",
                     health.peers);
  if (const WebhookCounts* webhook = health.webhook) {
    page.AddUnlabelled("webhook_sending", "Whether this process sends the alerts.",
                       webhook->sending);
    page.AddUnlabelled("webhook_waiting", "Messages that the webhook has not taken.",
                       webhook->waiting);
    page.AddUnlabelled("webhook_sent_total", "Messages that it has taken.", webhook->sent);
    page.AddUnlabelled("webhook_failures_total", "Attempts that have failed.", webhook->failed);
    page.AddUnlabelled("webhook_dropped_total", "Messages that were given up.", webhook->dropped);
  }
  AddFleet(fleet, page);
  AddHosts(fleet, moving, page);
  AddGpuHealth(fleet, page);
  return page.Text();
}

}  // namespace gpuform::controller

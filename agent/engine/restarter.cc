#include "agent/engine/restarter.h"

#include <thread>

#include "agent/doctor/doctor.h"
#include "agent/host/service_control.h"
#include "agent/host/systemd.h"
#include "common/findings.h"

namespace gpuform {
namespace {

constexpr std::chrono::minutes kLongestStart{20};

// For a service that came with no `ready`: one that names a port is up once it listens there, and
// a known server once its health check passes.
Status AwaitOwnHealth(const std::string& unit, const Progress& progress) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestStart;
  for (bool said = false;; std::this_thread::sleep_for(std::chrono::seconds(1))) {
    ASSIGN_OR_RETURN(const facts::Subject subject, SurveyUnit(unit, {}));
    const uint32_t port = subject.running().silent_port();
    if (port == 0 || subject.unit().active_state() != "active") {
      v1::Service::Request ready;
      ready.set_url(subject.running().health_url());
      ready.set_status(200);
      return AwaitService(unit, ready, progress);
    }
    if (std::chrono::steady_clock::now() >= deadline)
      return Failed("nothing of it listens on port {} after {} minutes", port,
                    kLongestStart.count());
    if (!std::exchange(said, true))
      progress(Format("waiting for {} to listen on port {}", unit, port));
  }
}

}  // namespace

Status StopServices(const stored::Journal& journal, const Progress& progress) {
  for (const stored::Restart& restart : journal.restarts()) {
    // Stopping one that is not up yet would cancel its start at boot.
    if (AskUnitState(restart.service().unit()).value_or(UnitState()).active == "inactive") continue;
    progress("stopping " + restart.service().unit());
    RETURN_IF_ERROR(StopService(restart.service().unit()));
  }
  return OkStatus();
}

std::vector<v1::Check> StartServices(const stored::Journal& journal, const Progress& progress) {
  std::vector<Status> started;
  for (const stored::Restart& restart : journal.restarts())
    started.push_back(StartService(restart.service().unit()));
  std::vector<v1::Check> failures;
  for (int i = 0; i < journal.restarts_size() && failures.empty(); ++i) {
    const v1::Service& service = journal.restarts(i).service();
    progress("starting " + service.unit());
    Status up =
        started[i].ok() ? AwaitService(service.unit(), service.ready(), progress) : started[i];
    if (up.ok() && service.as_found() && !service.has_ready())
      up = AwaitOwnHealth(service.unit(), progress);
    if (!up.ok())
      failures.push_back(
          MakeCheck("service.start", service.unit(), v1::Check::FAIL, MessageOf(up)));
  }
  return failures;
}

Status ResumeServices(const stored::Journal& journal) {
  Status result;
  for (const stored::Restart& restart : journal.restarts()) {
    if (restart.was_running()) result.Update(StartService(restart.service().unit()));
  }
  return result;
}

std::vector<v1::Finding> AwaitResumedServices(const stored::Journal& journal,
                                              const Progress& progress) {
  std::vector<v1::Finding> findings;
  for (const stored::Restart& restart : journal.restarts()) {
    if (!restart.was_running()) continue;
    const std::string& unit = restart.service().unit();
    progress(Format("starting {} on its old stack", unit));
    const Status up = AwaitService(unit, restart.old_ready(), progress);
    findings.push_back(
        up.ok() ? MakeFinding(v1::Finding::INFO, "service.restored", unit,
                              Format("{} is {} again on its old stack", unit,
                                     restart.old_ready().url().empty() ? "running" : "ready"),
                              "", "")
                : MakeFinding(v1::Finding::ERROR, "service.lost", unit,
                              Format("{} did not come back on its old stack", unit), MessageOf(up),
                              "Its files are as they were, so it would not have survived any "
                              "restart. Run `gpuform doctor`."));
  }
  return findings;
}

}  // namespace gpuform

#include "controller/operations/serve.h"

#include <unistd.h>

#include <csignal>

#include "common/systemd_notifier.h"
#include "controller/operations/connections.h"
#include "controller/operations/workspace.h"
#include "controller/records/database_wait.h"
#include "controller/rollout/steady_time.h"
#include "controller/transport/open_files.h"
#include "controller/transport/reloading_trust.h"
#include "controller/watch/inventory_watch.h"
#include "controller/watch/monitor.h"
#include "controller/watch/streams.h"
#include "controller/web/dashboard.h"

namespace gpuform::controller {
namespace {

constexpr char kWebhookVariable[] = "GPUFORM_WEBHOOK_URL";
constexpr timespec kTick = {0, 200'000'000};

// Reads the webhook's URL, which is a secret, and removes it from the environment so that no child
// inherits it. Call it before any thread is started.
StatusOr<std::optional<Webhook>> TakeWebhook(const std::string& file) {
  std::string url = Environment(kWebhookVariable);
  unsetenv(kWebhookVariable);
  if (StrContains(file, "://")) {
    return Invalid("--webhook-file takes a file that holds the URL, and not the URL itself")
        .Fix("Others can read a command line. Put it in a file, or in {}.", kWebhookVariable);
  }
  if (!file.empty()) {
    const auto text = ReadFile(file);
    if (!text.ok()) return Invalid("{}", MessageOf(text.status()));
    url = *text;
  } else if (url.empty()) {
    return std::nullopt;
  }
  return Webhook::At(std::string(Trim(url)), file.empty() ? kWebhookVariable : file);
}

// As MakeConnector, but the result notices renewed certificates and new revocations.
StatusOr<Fleet::Connector> MakeReloadingConnector(const std::vector<Host>& hosts,
                                                  const Options& options, UserInterface& user,
                                                  const Trust::Say& say) {
  ASSIGN_OR_RETURN(const Fleet::Connector usual, MakeConnector(hosts, options, user));
  if (options.local || options.ssh.only) return usual;
  SshLogins& logins = Connections::Shared(options, user).logins();
  const auto trust = std::make_shared<ReloadingTrust>(StateFolder(), say);
  return Fleet::Connector([usual, trust, &logins](const Host& host) {
    return host.over_ssh ? usual(host) : trust->Connect(logins.WithAddress(host));
  });
}

StatusOr<std::vector<Host>> HostsToServe(const Options& options) {
  ASSIGN_OR_RETURN(std::vector<Host> hosts, SelectHosts(options));
  if (hosts.empty()) return Invalid("no host is selected").Fix("Add hosts to the inventory.");
  RETURN_IF_ERROR(RaiseOpenFileLimit(hosts.size()));
  return hosts;
}

void FollowInventory(InventoryWatch& inventory, Monitor& monitor, Streams& streams) {
  const auto hosts = inventory.Poll(SteadyNow());
  if (!hosts) return;
  if (!hosts->ok()) inventory.RetryLater(SteadyNow());
  streams.Change(monitor.OnInventory(*hosts));
}

}  // namespace

Status ServeFleet(const Options& options, UserInterface& user, const ServeCallbacks& callbacks) {
  using std::chrono::seconds;
  using namespace std::chrono_literals;
  const ServeOptions& given = options.serve;
  // Blocked before any thread starts, so that only the loop below gets these signals.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  const Trust::Say say = [&user](const std::string& line) { user.progress().PrintLine(line); };

  ASSIGN_OR_RETURN(const auto webhook, TakeWebhook(given.webhook_file));
  InventoryWatch inventory(options.inventory.value_or(kDefaultInventory),
                           [&] { return HostsToServe(options); });
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, HostsToServe(options));
  ASSIGN_OR_RETURN(const auto connect, MakeReloadingConnector(hosts, options, user, say));
  ASSIGN_OR_RETURN(
      const auto monitor,
      Monitor::Open(hosts, {.place = PlaceOfRecords(),
                            .name = Format("{} (process {})", Actor(), getpid()),
                            .keep_for = given.keep * 1000,
                            .keep_events = given.keep_events,
                            .webhook = webhook,
                            .alert_times = {given.alert_wait * 1000, given.alert_interval * 1000,
                                            given.silent_after * 1000},
                            .database_wait = DatabaseWait() / 1ms,
                            .render_rollout = callbacks.render_rollout,
                            .say = say}));
  ASSIGN_OR_RETURN(const auto dashboard,
                   Dashboard::Start({.listen = given.listen,
                                     .certificate_file = given.certificate_file,
                                     .key_file = given.key_file,
                                     .token_file = given.token_file},
                                    *monitor));
  monitor->RunPeriodicTasks();
  RETURN_IF_ERROR(monitor->StartAlerts());
  FleetState& fleet_state = monitor->fleet_state();
  ASSIGN_OR_RETURN(
      const auto streams,
      Streams::Start(
          hosts, connect,
          [&](const Streams::Update& news) { fleet_state.OnState(news.host, news.state, Now()); },
          [&](size_t host) { fleet_state.OnHeartbeat(host, Now()); },
          {seconds(given.heartbeat), seconds(given.reconnect), options.parallel}));
  callbacks.on_ready(dashboard->Url(), hosts.size());

  SystemdNotifier supervisor;
  supervisor.Ready();
  // The monitor's upkeep takes the lock on the fleet's state. So a deadlock in any thread that
  // holds it stops the heartbeat to systemd, which then restarts this process.
  while (sigtimedwait(&stop, nullptr, &kTick) < 0) {
    FollowInventory(inventory, *monitor, *streams);
    monitor->RunPeriodicTasks();
    supervisor.PingWatchdog();
  }
  supervisor.Stopping();
  say("stopping");
  return OkStatus();
}

}  // namespace gpuform::controller

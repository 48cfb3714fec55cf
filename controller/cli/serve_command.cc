// `gpuform serve`: watches the fleet until it is told to stop.
#include <csignal>
#include <nlohmann/json.hpp>

#include "common/supervisor.h"
#include "controller/cli/commands.h"
#include "controller/cli/connections.h"
#include "controller/cli/rollout_view.h"
#include "controller/cli/workspace.h"
#include "controller/transport/lasting_trust.h"
#include "controller/watch/monitor.h"
#include "controller/watch/streams.h"
#include "controller/web/dashboard.h"

namespace gpuform::controller {
namespace {

constexpr char kWebhookVariable[] = "GPUFORM_WEBHOOK_URL";
constexpr timespec kTick = {0, 200'000'000};

// Call it before any thread is started: it takes the variable away from children.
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

// As MakeConnector's, but it keeps up with the certificates.
StatusOr<Fleet::Connector> MakeLastingConnector(const std::vector<Host>& hosts,
                                                const Options& options, Console& console,
                                                const Trust::Say& say) {
  ASSIGN_OR_RETURN(const Fleet::Connector usual, MakeConnector(hosts, options, console));
  if (options.local || options.ssh.only) return usual;
  SshLogins& logins = Connections::Of(options, console).logins();
  const auto trust = std::make_shared<LastingTrust>(StateFolder(), say);
  return Fleet::Connector([usual, trust, &logins](const Host& host) {
    return host.over_ssh ? usual(host) : trust->Connect(logins.WithAddress(host));
  });
}

}  // namespace

StatusOr<int> Serve(const Options& options, Console& console) {
  using std::chrono::seconds;
  const ServeOptions& given = options.serve;
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  const Trust::Say say = [&console](const std::string& line) { console.progress().Say(line); };

  ASSIGN_OR_RETURN(const auto webhook, TakeWebhook(given.webhook_file));
  ASSIGN_OR_RETURN(const Inventory inventory, LoadInventory(options));
  ASSIGN_OR_RETURN(const std::vector<Host> hosts, inventory.Select(options.hosts));
  if (hosts.empty()) return Invalid("no host is selected").Fix("Add hosts to the inventory.");
  ASSIGN_OR_RETURN(const auto connect, MakeLastingConnector(hosts, options, console, say));
  ASSIGN_OR_RETURN(
      const auto monitor,
      Monitor::Open(hosts, {.state_folder = StateFolder(),
                            .keep_for = given.keep * 1000,
                            .keep_events = given.keep_events,
                            .webhook = webhook,
                            .alert_times = {given.alert_wait * 1000, given.alert_interval * 1000,
                                            given.silent_after * 1000},
                            .render_rollout = RolloutJsonText,
                            .say = say}));
  ASSIGN_OR_RETURN(const auto dashboard,
                   Dashboard::Start({.listen = given.listen,
                                     .certificate_file = given.certificate_file,
                                     .key_file = given.key_file,
                                     .token_file = given.token_file},
                                    *monitor));
  monitor->Tend();
  RETURN_IF_ERROR(monitor->StartAlerts());
  Board& board = monitor->board();
  ASSIGN_OR_RETURN(const auto streams,
                   Streams::Start(
                       hosts, connect,
                       [&](const Streams::News& news) { board.Hear(news.host, news.state, Now()); },
                       [&](size_t host) { board.HearHeartbeat(host, Now()); },
                       {seconds(given.heartbeat), seconds(given.reconnect), options.parallel}));
  console.Print(Format("watching {} at {}\n", Count(hosts.size(), "host"), dashboard->Url()),
                {{"url", dashboard->Url()}, {"watching", hosts.size()}});

  Supervisor supervisor;
  supervisor.Ready();
  // Tending takes the board's lock, so a deadlock in any thread that holds it stops the beat.
  while (sigtimedwait(&stop, nullptr, &kTick) < 0) {
    monitor->Tend();
    supervisor.Beat();
  }
  supervisor.Stopping();
  say("stopping");
  return 0;
}

}  // namespace gpuform::controller

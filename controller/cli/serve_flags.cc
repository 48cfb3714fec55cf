// The command that keeps running.
#include "controller/cli/command_line.h"
#include "controller/cli/commands.h"
#include "controller/playbook/duration.h"

namespace gpuform::controller {
namespace {

constexpr uint64_t kDay = uint64_t{24} * 3600;

// 0 if it is not a time. It needs a unit, or `--keep 90` would delete three months of history.
uint64_t SecondsIn(const std::string& text) {
  if (text.empty() || ParseNumber(text)) return 0;
  if (text.back() != 'd') return ParseSeconds(text).value_or(0);
  return std::min<uint64_t>(ParseNumber(text.substr(0, text.size() - 1)).value_or(0), INT32_MAX) *
         kDay;
}

// `usual` is the default, as the user would write it.
void AddTime(CLI::App& command, const char* name, int64_t& seconds, const char* usual,
             uint64_t most_days, const char* help) {
  const auto read = [=, &seconds](const std::string& text) {
    const uint64_t given = SecondsIn(text);
    if (given == 0 || given > most_days * kDay) {
      throw CLI::ValidationError(
          name,
          Format("expected a time from 1s to {}d, such as {}, not '{}'", most_days, usual, text));
    }
    seconds = static_cast<int64_t>(given);
  };
  read(usual);
  command.add_option_function<std::string>(name, read, help)->type_name("TIME")->default_str(usual);
}

}  // namespace

void CommandLine::DeclareServe() {
  CLI::App& serve = Add(app_, "serve", "Watch hosts, with a dashboard, metrics and alerts", Serve);
  ServeOptions& given = options_.serve;
  serve.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
  TakesHosts(serve);
  const auto file = [&](const char* name, std::string& path, const char* help) {
    serve.add_option(name, path, help)->type_name("FILE");
  };
  serve.add_option("--listen", given.listen, "Any but loopback needs the next three")
      ->type_name("ADDRESS:PORT")
      ->capture_default_str();
  file("--tls-cert", given.certificate_file, "The dashboard's certificate");
  file("--tls-key", given.key_file, "Its key");
  file("--token-file", given.token_file, "Holds the token that visitors must give");
  AddTime(serve, "--keep", given.keep, "90d", 36500, "How long the history is kept");
  serve.add_option("--keep-events", given.keep_events, "How many of its events, at most")
      ->check(CLI::Range(1, 1000000000))
      ->capture_default_str();
  file("--webhook-file", given.webhook_file,
       "Holds the URL to send alerts to (default: $GPUFORM_WEBHOOK_URL)");
  AddTime(serve, "--alert-wait", given.alert_wait, "10s", 1,
          "How long an alert waits for more hosts with the same cause");
  AddTime(serve, "--alert-interval", given.alert_interval, "5m", 7,
          "The least time before a change of an alert's hosts is sent");
  AddTime(serve, "--silent-after", given.silent_after, "2m", 7,
          "How long a host may be unreachable before that is an alert");
  AddTime(serve, "--heartbeat", given.heartbeat, "10s", 1,
          "A host that misses three is unreachable");
  AddTime(serve, "--reconnect", given.reconnect, "1h", 7,
          "How often to connect anew, which checks and renews certificates");
}

}  // namespace gpuform::controller

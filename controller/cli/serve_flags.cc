// The flags of `gpuform serve`.
#include "controller/cli/command_line.h"
#include "controller/cli/commands.h"
#include "controller/playbook/duration.h"

namespace gpuform::controller {
namespace {

constexpr uint64_t kDay = uint64_t{24} * 3600;

// Parses a time such as 10s or 90d, and returns 0 if `text` is none. The unit is required,
// or `--keep 90` would delete three months of history.
uint64_t ParseTimeFlag(const std::string& text) {
  if (text.empty() || ParseNumber(text)) return 0;
  if (text.back() != 'd') return ParseSeconds(text).value_or(0);
  return std::min<uint64_t>(ParseNumber(text.substr(0, text.size() - 1)).value_or(0), INT32_MAX) *
         kDay;
}

// Sets `seconds` to the default, which is given as the user would write it.
void AddTimeFlag(CLI::App& command, const char* name, int64_t& seconds, const char* default_text,
                 uint64_t max_days, const char* help) {
  const auto read = [=, &seconds](const std::string& text) {
    const uint64_t given = ParseTimeFlag(text);
    if (given == 0 || given > max_days * kDay) {
      throw CLI::ValidationError(
          name, Format("expected a time from 1s to {}d, such as {}, not '{}'", max_days,
                       default_text, text));
    }
    seconds = static_cast<int64_t>(given);
  };
  read(default_text);
  command.add_option_function<std::string>(name, read, help)
      ->type_name("TIME")
      ->default_str(default_text);
}

}  // namespace

void CommandLine::DeclareServe() {
  CLI::App& serve =
      AddCommand(app_, "serve", "Watch hosts, with a dashboard, metrics and alerts", RunServe);
  ServeOptions& given = options_.serve;
  serve.add_option("HOSTS", options_.hosts, "Hosts, groups, globs or labels");
  AddConnectionFlags(serve);
  const auto file = [&](const char* name, std::string& path, const char* help) {
    serve.add_option(name, path, help)->type_name("FILE");
  };
  serve
      .add_option("--listen", given.listen,
                  "Outside loopback, this needs --tls-cert, --tls-key and --token-file")
      ->type_name("ADDRESS:PORT")
      ->capture_default_str();
  file("--tls-cert", given.certificate_file, "The dashboard's certificate");
  file("--tls-key", given.key_file, "The key of that certificate");
  file("--token-file", given.token_file, "Holds the token that visitors must give");
  AddTimeFlag(serve, "--keep", given.keep, "90d", 36500, "How long the history is kept");
  serve.add_option("--keep-events", given.keep_events, "The most events that the history keeps")
      ->check(CLI::Range(1, 1000000000))
      ->capture_default_str();
  file("--webhook-file", given.webhook_file,
       "Holds the URL to send alerts to (default: $GPUFORM_WEBHOOK_URL)");
  AddTimeFlag(serve, "--alert-wait", given.alert_wait, "10s", 1,
              "How long an alert waits for more hosts with the same cause");
  AddTimeFlag(serve, "--alert-interval", given.alert_interval, "5m", 7,
              "The least time between two messages about one alert's hosts");
  AddTimeFlag(serve, "--silent-after", given.silent_after, "2m", 7,
              "How long a host may be unreachable before that is an alert");
  AddTimeFlag(serve, "--heartbeat", given.heartbeat, "10s", 1,
              "The time between heartbeats; a host that misses three is unreachable");
  AddTimeFlag(serve, "--reconnect", given.reconnect, "1h", 7,
              "How often to reconnect, which checks and renews certificates");
}

}  // namespace gpuform::controller

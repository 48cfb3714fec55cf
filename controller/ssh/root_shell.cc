#include "controller/ssh/root_shell.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

namespace gpuform::controller {
namespace {

// The one line that the login shell runs. The double spaces, which echo collapses, keep an error
// that quotes this line from being mistaken for kRootMarker.
constexpr char kLogin[] =
    R"sh(/bin/sh -c 'exec 2>&1; export LC_ALL=C PATH="$PATH:/usr/bin:/bin"; )sh"
    R"sh([ "$(id -u)" = 0 ] || set -- sudo -S -p "[gpuform sudo]" --; )sh"
    R"sh(exec "$@" /bin/sh -c "echo gpuform  is  root; exec /bin/sh -s"')sh";
constexpr char kSudoPrompt[] = "[gpuform sudo]";
constexpr char kRootMarker[] = "gpuform is root\n";
constexpr char kEndMarker[] = "\ngpuform end ";
constexpr char kSetUp[] =
    "export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH\n"
    "cd /; umask 022; trap '' HUP PIPE\n";

// When a connection is lost, logind may end the login's processes, and sudo passes that signal to
// its child. So the agent runs as a grandchild, in a systemd scope of its own. Its standard error
// is dropped, since it would corrupt the gRPC stream.
constexpr char kStartAgent[] = R"sh(exec 3<&0; /bin/sh -c '
if grep -qs "/session-[^/]*[.]scope" /proc/self/cgroup; then
  busctl --timeout=5 call org.freedesktop.systemd1 /org/freedesktop/systemd1 \
    org.freedesktop.systemd1.Manager StartTransientUnit "ssa(sv)a(sa(sv))" \
    "gpuform-ssh-$$.scope" fail 2 PIDs au 1 $$ Description s "gpuform agent over SSH" 0
fi </dev/null >/dev/null
exec "$0" stdio' "$program" <&3 3<&- 2>/dev/null & wait $!; echo "exit status $?"; exit
)sh";

constexpr std::chrono::seconds kLoginTimeout{60};
// Long, because stopping an agent waits for the change that it is making.
constexpr std::chrono::minutes kScriptTimeout{20};
constexpr size_t kMaxOutput = 4 << 20;

std::string OrNothingPrinted(const std::string& output) {
  return output.empty() ? "it printed nothing" : output;
}

}  // namespace

std::string ShellQuote(std::string_view text) {
  if (IsWord(text, "._-/:@+")) return std::string(text);
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::map<std::string, std::string> RootShell::Result::Values() const {
  std::map<std::string, std::string> values;
  for (const std::string& line : Split(output, "\n")) {
    const size_t equals = line.find('=');
    if (equals == std::string::npos) continue;
    const auto [entry, added] = values.emplace(line.substr(0, equals), "");
    entry->second += (added ? "" : "\n") + line.substr(equals + 1);
  }
  return values;
}

StatusOr<std::unique_ptr<RootShell>> RootShell::Open(const std::shared_ptr<SshSession>& session,
                                                     Prompter& prompter) {
  const SshTarget& target = session->target();
  ASSIGN_OR_RETURN(auto channel, SshChannel::Exec(session, kLogin));
  std::unique_ptr<RootShell> shell(new RootShell(std::move(channel)));
  const auto first = shell->ReadUntil({kRootMarker, kSudoPrompt}, kLoginTimeout);
  Status opened = first.status();
  if (first.ok() && *first == 1) opened = shell->AnswerSudo(target, prompter);
  if (opened.ok()) opened = shell->Send(kSetUp);
  if (opened.ok()) return shell;
  if (!IdOf(opened).empty()) return opened;
  const std::string said = MessageOf(opened);
  // sudo has no exit statuses that tell its failures apart, so its own words are read.
  const std::string output = shell->OutputTail();
  if (!StrContains(output, "sudo") && !StrContains(output, "not allowed")) {
    return Unavailable("the login of {} runs no command: {}", target.user, said)
        .Id(FindingId::kSshShell)
        .Fix("Check the user's shell, its login scripts and any forced command.");
  }
  return Unavailable("{} cannot become root: {}", target.user, said)
      .Id(FindingId::kSshSudo)
      .Fix("{}", StrContains(output, "tty")
                     ? "Turn off `requiretty` for that user in sudoers."
                     : "Log in as root, or as a user whom sudo lets run any command.");
}

Status RootShell::AnswerSudo(const SshTarget& target, Prompter& prompter) {
  const auto attempt = [&](const std::string& password) -> StatusOr<bool> {
    // Whatever followed a line end in the password would be run by root's shell.
    if (StrContains(password, "\n") || StrContains(password, "\r")) return false;
    RETURN_IF_ERROR(Send(password + "\n"));
    const auto next = ReadUntil({kRootMarker, kSudoPrompt}, kLoginTimeout);
    if (!next.ok() && !StrContains(seen_, "incorrect password")) return next.status();
    return next.ok() && *next == 0;
  };
  ASSIGN_OR_RETURN(
      const Prompter::Answer answer,
      prompter.TrySecrets({"sudo of " + target.user, target.Where(),
                           Format("sudo password of {} on {}: ", target.user, target.Where()),
                           kSudoVariable, !target.batch},
                          attempt));
  if (answer == Prompter::Answer::kAccepted) return OkStatus();
  return Unavailable("sudo {} {}",
                     answer == Prompter::Answer::kWrong ? "does not accept the password of"
                                                        : "needs the password of",
                     target.user)
      .Id(FindingId::kSshSudo)
      .Fix("Type it at a terminal, or set {}.", kSudoVariable);
}

Status RootShell::Send(std::string_view text) {
  while (!text.empty()) {
    const ssize_t sent =
        TEMP_FAILURE_RETRY(send(channel_->fd(), text.data(), text.size(), MSG_NOSIGNAL));
    // The host has closed the channel, and its last output gives the reason.
    if (sent < 0) return ReadUntil({}, kLoginTimeout).status();
    text.remove_prefix(sent);
  }
  return OkStatus();
}

StatusOr<size_t> RootShell::ReadUntil(const Strings& markers, std::chrono::seconds timeout) {
  seen_.clear();
  const auto end = std::chrono::steady_clock::now() + timeout;
  std::array<char, 4096> buffer{};
  while (std::chrono::steady_clock::now() < end) {
    pollfd socket = {channel_->fd(), POLLIN, 0};
    if (poll(&socket, 1, 1000) <= 0) continue;
    // Only peek, since the bytes after a marker belong to the next reader.
    const ssize_t got = recv(socket.fd, buffer.data(), buffer.size(), MSG_PEEK);
    if (got <= 0) {
      const std::string lost = channel_->ErrorText();
      if (lost.empty()) return Failed("{}", OrNothingPrinted(OutputTail()));
      return Unavailable("{}", lost)
          .Id(FindingId::kNodeUnreachable)
          .Fix("Check the host, and try again.");
    }
    if (seen_.size() > kMaxOutput) seen_.erase(0, kMaxOutput / 2);
    ssize_t taken = 0;
    auto found = markers.end();
    while (taken < got && found == markers.end()) {
      seen_ += buffer[taken++];
      found = std::find_if(markers.begin(), markers.end(),
                           [&](const std::string& marker) { return seen_.ends_with(marker); });
    }
    recv(socket.fd, buffer.data(), taken, 0);
    if (found == markers.end()) continue;
    seen_.resize(seen_.size() - found->size());
    return found - markers.begin();
  }
  return Failed("it timed out after {} s; {}", timeout.count(), OrNothingPrinted(OutputTail()));
}

std::string RootShell::OutputTail() const {
  const Strings lines = Split(Trim(seen_).empty() ? channel_->errors() : seen_, "\r\n");
  const std::string last =
      Join(Strings(lines.size() > 3 ? lines.end() - 3 : lines.begin(), lines.end()), "\n");
  return Printable(last.substr(last.size() > 600 ? last.size() - 600 : 0));
}

StatusOr<RootShell::Result> RootShell::Run(const std::string& script) {
  RETURN_IF_ERROR(
      Send(Format("( set -e\n{}\n) </dev/null; printf '\\ngpuform end %s\\n' $?\n", script)));
  RETURN_IF_ERROR(ReadUntil({kEndMarker}, kScriptTimeout).status());
  Result result = {.output = seen_};
  RETURN_IF_ERROR(ReadUntil({"\n"}, kLoginTimeout).status());
  result.exit_status = static_cast<int>(ParseNumber(seen_).value_or(1));
  return result;
}

Status RootShell::RunWithInput(const std::string& script, const std::string& path,
                               const std::function<void(size_t)>& sent) {
  // A shell that went on after a failure would take the rest of the file for commands.
  RETURN_IF_ERROR(Send(
      Format("( set -e; echo gpuform  reads\n{}\n); [ $? = 0 ] || exit; printf '\\ngpuform end '\n",
             script)));
  RETURN_IF_ERROR(ReadUntil({"gpuform reads\n"}, kLoginTimeout).status());
  RETURN_IF_ERROR(StreamFile(path, [&](std::string_view data) {
    sent(data.size());
    return Send(data);
  }));
  return ReadUntil({kEndMarker}, kScriptTimeout).status();
}

StatusOr<std::unique_ptr<SshChannel>> RootShell::StartAgent(const std::string& program,
                                                            std::string_view marker) && {
  RETURN_IF_ERROR(Send(Format("program={}; {}", ShellQuote(program), kStartAgent)));
  const Status started = ReadUntil({std::string(marker)}, kLoginTimeout).status();
  if (started.ok()) return std::move(channel_);
  if (!IdOf(started).empty()) return started;
  return Refused("{} did not start: {}", program, MessageOf(started))
      .Id(FindingId::kAgentStart)
      .Fix("Run `{} stdio` there as root to see why.", program);
}

}  // namespace gpuform::controller

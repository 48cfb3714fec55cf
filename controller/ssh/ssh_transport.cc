#include "controller/ssh/ssh_transport.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "common/file.h"
#include "common/process.h"

namespace gpuform::controller {
namespace {

class TcpTransport final : public SshTransport {
 public:
  explicit TcpTransport(Fd socket) : socket_(std::move(socket)) {}
  int fd() const override { return socket_.get(); }

 private:
  Fd socket_;
};

class ProxyCommandTransport final : public SshTransport {
 public:
  ProxyCommandTransport(Fd socket, Fd errors, pid_t child)
      : socket_(std::move(socket)), errors_(std::move(errors)), child_(child) {}
  ~ProxyCommandTransport() override {
    // SIGHUP first, as ssh does, so that the command can restore the terminal's settings.
    kill(child_, SIGHUP);
    for (int waits = 0; waits < 200; ++waits) {
      if (waitpid(child_, nullptr, WNOHANG) != 0) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    kill(child_, SIGKILL);
    Wait(child_);
  }

  int fd() const override { return socket_.get(); }
  std::string ErrorText() const override {
    std::string text(1000, '\0');
    text.resize(std::max<ssize_t>(pread(errors_.get(), text.data(), text.size(), 0), 0));
    return text.empty() ? "" : Format("its ProxyCommand said: {}", Trim(text));
  }

 private:
  Fd socket_;
  Fd errors_;
  pid_t child_;
};

StatusOr<std::unique_ptr<SshTransport>> Dial(const SshTarget& target) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int code = getaddrinfo(target.hostname.c_str(), std::to_string(target.port).c_str(),
                                   &hints, &found)) {
    return Unavailable("cannot find the address of {}: {}", target.hostname, gai_strerror(code))
        .Id(FindingId::kNodeUnreachable)
        .Fix("Check the name, or give the host an `address` in the inventory.");
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const timeval timeout = {target.connect_seconds, 0};
  const int on = 1;
  int reason = 0;
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    Fd fd(socket(one->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(fd.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (fd.valid() && connect(fd.get(), one->ai_addr, one->ai_addrlen) == 0) {
      return std::make_unique<TcpTransport>(std::move(fd));
    }
    reason = errno == EINPROGRESS ? ETIMEDOUT : errno;
  }
  return Unavailable("cannot connect to SSH's port {} of {}: {}", target.port, target.hostname,
                     strerrordesc_np(reason))
      .Id(FindingId::kNodeUnreachable)
      .Fix("Check that the host is up, that sshd runs there, and that no firewall blocks it.");
}

}  // namespace

StatusOr<std::unique_ptr<SshTransport>> OpenTransport(const SshTarget& target) {
  if (target.proxy_command.empty()) return Dial(target);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SystemError("cannot make a socket pair");
  }
  Fd our_end(ends[0]);
  const Fd child_end(ends[1]);
  Fd errors(memfd_create("errors", MFD_CLOEXEC));
  const std::string shell = Environment("SHELL");
  // The command stays in the terminal's session, since it may prompt the user.
  ASSIGN_OR_RETURN(
      const pid_t child,
      Spawn({.arguments = {shell.empty() ? "/bin/sh" : shell, "-c", "exec " + target.proxy_command},
             .environment = InheritedEnvironment(),
             .own_session = false},
            child_end.get(), child_end.get(), errors.get()));
  return std::make_unique<ProxyCommandTransport>(std::move(our_end), std::move(errors), child);
}

}  // namespace gpuform::controller

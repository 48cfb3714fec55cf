#include "agent/inspect/container_ports.h"

#include "agent/inspect/ports.h"
#include "common/format.h"

namespace gpuform::agent {
namespace {

using facts::Container;

// The port of the host's loopback that leads to the container's `port`. 0 if none does.
uint32_t PortOnHost(const Container& container, uint32_t port) {
  if (container.shares_network()) return port;
  const auto found =
      std::ranges::find(container.published_ports(), port, &Container::PublishedPort::inside);
  return found == container.published_ports().end() ? 0 : found->outside();
}

}  // namespace

void AddContainerPorts(const Container& container, const std::vector<uint32_t>& pids,
                       facts::Subject& subject) {
  Strings words = {container.entrypoint()};
  words.insert(words.end(), container.arguments().begin(), container.arguments().end());
  NamedPort named = PortInProcesses(pids);
  if (named.number == 0) named = PortInCommand(words);
  const uint32_t on_host = PortOnHost(container, named.number);
  subject.mutable_unit()->set_port(on_host != 0 ? on_host : named.number);
  subject.mutable_unit()->set_has_health_check(named.has_health_check && on_host != 0);
  if (pids.empty()) return;
  facts::Subject::Running inside;
  ReadPorts(pids, named, inside);
  facts::Subject::Running& running = *subject.mutable_running() = inside;
  running.set_pid(pids[0]);
  if (container.shares_network()) return;
  running.clear_ports();
  for (const uint32_t port : inside.ports()) {
    if (PortOnHost(container, port) != 0) running.add_ports(PortOnHost(container, port));
  }
  if (!inside.has_port() || on_host == 0) return;
  running.set_port(on_host);
  if (named.has_health_check) running.set_health_url(Format("http://127.0.0.1:{}/health", on_host));
}

}  // namespace gpuform::agent

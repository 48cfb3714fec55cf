#include "agent/inspect/ports.h"

#include <map>
#include <set>

#include "agent/inspect/dropped_variables.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

struct Socket {
  // In hex, as /proc/PID/net has it.
  std::string address;
  uint32_t port = 0;
  uint32_t peer_port = 0;
  bool is_tcp = false;
  bool listens = false;
  // It is in this machine's own network namespace.
  bool in_own_network = false;
};

// The port of an endpoint such as 0100007F:1F40.
uint32_t PortOfEndpoint(const std::string& end) {
  return static_cast<uint32_t>(std::strtoul(end.substr(end.find(':') + 1).c_str(), nullptr, 16));
}

// The TCP and UDP sockets that any of `pids` has open.
std::vector<Socket> SocketsOf(const std::vector<uint32_t>& pids) {
  std::set<std::string> open;
  for (const uint32_t pid : pids) {
    for (const std::string& fd : Glob(Format("/proc/{}/fd/*", pid)))
      open.insert(ReadLink(fd).value_or(""));
  }
  std::vector<Socket> sockets;
  if (!Any(open, [](auto& target) { return target.starts_with("socket:"); })) return sockets;
  // A container's processes may be in the unit, with a network of their own.
  std::map<std::string, uint32_t> networks;
  for (const uint32_t pid : pids)
    networks.emplace(ReadLink(Format("/proc/{}/ns/net", pid)).value_or(""), pid);
  const std::string own_network = ReadLink("/proc/self/ns/net").value_or("");
  for (const auto& [network, pid] : networks) {
    for (const std::string table : {"tcp", "tcp6", "udp", "udp6"}) {
      const std::string text = ReadFile(Format("/proc/{}/net/{}", pid, table)).value_or("");
      for (const std::string& line : Split(text, "\n")) {
        const Strings fields = Split(line, " ");
        if (fields.size() < 10 || !open.contains(Format("socket:[{}]", fields[9]))) continue;
        const bool is_tcp = table.starts_with("tcp");
        sockets.push_back({.address = fields[1].substr(0, fields[1].find(':')),
                           .port = PortOfEndpoint(fields[1]),
                           .peer_port = PortOfEndpoint(fields[2]),
                           .is_tcp = is_tcp,
                           .listens = !is_tcp || fields[3] == "0A",
                           .in_own_network = network == own_network});
      }
    }
  }
  return sockets;
}

// The loopback address at which the socket can be reached from this machine, or "".
std::string LoopbackOf(const Socket& socket) {
  if (!socket.in_own_network) return "";
  if (socket.address == "00000000" || socket.address == "0100007F") return "127.0.0.1";
  const std::string zeros(24, '0');
  return socket.address == zeros + "00000000" || socket.address == zeros + "01000000" ? "[::1]"
                                                                                      : "";
}

// Ports from this one up are picked by the kernel, and differ at each start, so they are not
// reported.
uint32_t FirstEphemeralPort() {
  const Strings range = Split(ReadTrimmed("/proc/sys/net/ipv4/ip_local_port_range"), " \t");
  return static_cast<uint32_t>(range.empty() ? 0 : ParseNumber(range[0]).value_or(0));
}

// The default port of SGLang's or vLLM's server. 0 if the command starts neither.
uint32_t DefaultPort(const Strings& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string program =
        i + 1 < words.size() && words[i + 1] == "serve" ? BaseName(words[i]) : "";
    if (program == "sglang" || GlobMatches("*sglang[./]launch_server*", words[i])) return 30000;
    if (program == "vllm" || GlobMatches("*vllm[./]entrypoints[./]*api_server*", words[i]))
      return 8000;
  }
  return 0;
}

}  // namespace

NamedPort PortInCommand(const Strings& arguments) {
  const Strings words = Split(Join(arguments, " "), " =");
  const auto has_flag = [&](const char* start) {
    return Any(words, [&](auto& word) { return word.starts_with(start); });
  };
  // A container's server listens outside the unit, and with these flags vLLM opens no port.
  const bool is_container =
      Any(words, [](auto& word) { return IsContainerEngine(BaseName(word)); });
  if (is_container || has_flag("--headless") || has_flag("--uds")) return {};
  NamedPort named = {DefaultPort(words)};
  named.has_health_check = named.number != 0 && !has_flag("--ssl-") && !has_flag("--grpc");
  // The configuration file may set another port.
  if (Contains(words, "--config")) named.number = 0;
  // The last --port counts.
  for (size_t i = 1; i < words.size(); ++i) {
    if (words[i - 1] == "--port")
      named.number = static_cast<uint32_t>(ParseNumber(words[i]).value_or(0));
  }
  return named;
}

NamedPort PortInProcesses(const std::vector<uint32_t>& pids) {
  for (const uint32_t pid : pids) {
    const std::string command = ReadFile(Format("/proc/{}/cmdline", pid)).value_or("");
    const NamedPort named = PortInCommand(Split(command, {"\0", 1}));
    if (named.number != 0) return named;
  }
  return {};
}

void ReadPorts(const std::vector<uint32_t>& pids, NamedPort expected,
               facts::Subject::Running& running) {
  NamedPort named = PortInProcesses(pids);
  if (named.number == 0) named = expected;
  bool is_client = false;
  std::set<uint32_t> ports;
  for (const Socket& socket : SocketsOf(pids)) {
    if (socket.is_tcp && socket.listens) ports.insert(socket.port);
    if (named.number == 0) continue;
    is_client |= socket.peer_port == named.number;
    if (!socket.listens || socket.port != named.number) continue;
    running.set_port(named.number);
    const std::string host = LoopbackOf(socket);
    if (named.has_health_check && !host.empty() && !running.has_health_url())
      running.set_health_url(Format("http://{}:{}/health", host, named.number));
  }
  running.mutable_ports()->Assign(ports.begin(), ports.lower_bound(FirstEphemeralPort()));
  // A worker's --port may be that of the server which it connects to.
  if (named.number != 0 && !running.has_port() && !is_client) running.set_silent_port(named.number);
}

}  // namespace gpuform::agent

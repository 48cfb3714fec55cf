// What a host has of the agent's daemon.
#pragma once

#include <optional>

#include "common/revocations.h"
#include "controller/ssh/root_shell.h"

namespace gpuform::controller {

inline constexpr char kAgentUnit[] = "gpuform-agent.service";
inline constexpr char kInstalledAgent[] = "/usr/local/bin/gpuform-agent";
inline constexpr char kPackagedAgent[] = "/usr/bin/gpuform-agent";

struct Installation {
  // Changes nothing.
  static StatusOr<Installation> Read(RootShell& shell);

  std::string machine;
  std::string libc;
  bool has_systemd = false;
  // It has, or has had, a unit or a certificate, and was not unenrolled. A package's unit counts
  // only once it is enabled.
  bool enrolled = false;
  // Copies that SSH left.
  bool has_copies = false;

  bool has_unit = false;
  // The unit came with a package or a tarball, and is not gpuform's to delete.
  bool unit_shipped = false;
  bool unit_broken = false;
  bool masked = false;
  bool enabled = false;
  bool active = false;
  // systemd's NeedDaemonReload. A newer one also sets that, for all units, when any is enabled.
  bool needs_reload = false;
  // The unit's file is gone, and systemd still has what it said.
  bool unit_remembered = false;
  // These four are as the unit has them.
  std::string program = kInstalledAgent;
  std::string tls_folder = kNodeTlsFolder;
  std::string listens_at = "[::]";
  int port = 0;
  // The unit gives no path, so systemd takes kInstalledAgent if it is there, else kPackagedAgent.
  bool searches = true;
  // It takes the latter. `program` is still where another would be installed.
  bool runs_package = false;
  // A tarball or `cmake --install` has put the program there.
  bool unpacked = false;

  // Of kPackagedAgent. Empty if it is missing.
  std::string package_sha256;
  // Of the program that the unit would run. Empty if that is missing.
  std::string sha256;
  // Empty if it does not run.
  std::string version;
  // The running process is of another file.
  bool stale = false;

  bool has_key = false;
  std::optional<Certificate> certificate;
  std::optional<Certificate> authority;
  StatusOr<Revocations> revocations = Revocations();
};

}  // namespace gpuform::controller

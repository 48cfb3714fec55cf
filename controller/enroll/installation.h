// What is installed of the agent's daemon on a host: its program, its unit and its TLS files.
#pragma once

#include <optional>

#include "common/revocations.h"
#include "controller/ssh/root_shell.h"

namespace gpuform::controller {

inline constexpr char kAgentUnit[] = "gpuform-agent.service";
inline constexpr char kInstalledAgent[] = "/usr/local/bin/gpuform-agent";
inline constexpr char kPackagedAgent[] = "/usr/bin/gpuform-agent";

struct Installation {
  // Reads all of it with two scripts. Changes nothing.
  static StatusOr<Installation> Read(RootShell& shell);

  // As `uname -m` and `getconf GNU_LIBC_VERSION` give them.
  std::string machine;
  std::string libc;
  bool has_systemd = false;
  // The host has, or has had, a unit or a certificate, and was not unenrolled. A package's unit
  // counts only once it is enabled.
  bool enrolled = false;
  // Commands over SSH have left copies of the agent.
  bool has_copies = false;

  bool has_unit = false;
  // The unit came with a package or a tarball, and is not gpuform's to delete.
  bool unit_shipped = false;
  // The unit has a file, which systemd cannot load.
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
  bool searches_path = true;
  // systemd takes kPackagedAgent. `program` is still where another would be installed.
  bool runs_package = false;
  // A tarball or `cmake --install` has put the program there.
  bool from_tarball = false;

  // The hash of kPackagedAgent. Empty if it is missing.
  std::string package_sha256;
  // The hash of the program that the unit would run. Empty if that is missing.
  std::string sha256;
  // What that program prints for --version. Empty if it does not run.
  std::string version;
  // The running daemon was started from another file than that program.
  bool process_is_stale = false;

  // The files in `tls_folder`. One that cannot be parsed counts as missing, except for the list.
  bool has_key = false;
  std::optional<Certificate> certificate;
  std::optional<Certificate> authority;
  StatusOr<Revocations> revocations = Revocations();
};

}  // namespace gpuform::controller

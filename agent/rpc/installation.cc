#include "agent/rpc/installation.h"

#include "agent/host/systemd.h"
#include "common/certificate.h"
#include "common/file.h"
#include "common/folder.h"

namespace gpuform::agent {

Status CheckInstallation(const std::string& tls_folder) {
  const std::string link = ReadLink("/proc/self/exe").value_or("");
  // The kernel adds this suffix once the file has been replaced or removed.
  const std::string program = link.substr(0, link.rfind(" (deleted)"));
  if (!Exists(program)) return Failed("the agent runs, but {} is gone", program);
  if (const auto own = Credentials::Load(tls_folder); !own.ok())
    return Error(own.status()).In("the agent runs, but would not start again");
  constexpr char kUnit[] = "gpuform-agent.service";
  if (!StrContains(ReadFile("/proc/self/cgroup").value_or(""), kUnit)) return OkStatus();
  if (Systemctl({"is-enabled", kUnit}).ok()) return OkStatus();
  return Failed("the agent runs, but {} is gone or disabled", kUnit);
}

}  // namespace gpuform::agent

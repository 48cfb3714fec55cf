// What commands share: the controller's folders, and the hosts that the options name.
#pragma once

#include "controller/cli/console.h"
#include "controller/cli/options.h"
#include "controller/enroll/agent_care.h"

namespace gpuform::controller {

inline constexpr char kDefaultInventory[] = "inventory.yaml";

// $GPUFORM_STATE, else the XDG state folder.
std::string StateFolder();
std::string CacheFolder();
// user@host.
std::string Actor();

// The inventory that the options name, or one of just this machine under --local.
StatusOr<Inventory> LoadInventory(const Options& options);

enum class Reach {
  // As the options and each host's `transport` say.
  kAsAsked,
  // Over SSH too where the agent does not answer or is old, or this controller has no certificate.
  kAnyWay,
};

// Reaches each of `hosts` by TLS, by SSH or as a child. The result is safe to call from many
// threads, and again for the same host; `console` must outlive it. Fails if a host needs a
// certificate that this controller lacks.
StatusOr<Fleet::Connector> MakeConnector(const std::vector<Host>& hosts, const Options& options,
                                         Console& console, Reach reach = Reach::kAsAsked);

// It shares its logins, and the answers to their questions, with every connector.
StatusOr<AgentCare> MakeAgentCare(const Options& options, Console& console);

// Connects to `hosts`, of which there must be some.
StatusOr<std::unique_ptr<Fleet>> Connect(const std::vector<Host>& hosts, const Options& options,
                                         bool changing, Console& console);

}  // namespace gpuform::controller

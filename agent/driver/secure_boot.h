// Whether a kernel that enforces signatures would accept a module.
#pragma once

#include "agent/host/layout.h"
#include "common/status.h"

namespace gpuform::agent {

// What modinfo says of a module's signature. Both are empty if it has none.
struct ModuleSignature {
  std::string signer;
  // The serial number of the signer's certificate, as pairs of hex digits between colons.
  std::string key;
};

// The keys that the kernel trusts.
struct TrustedKeys {
  // The text of /proc/keys.
  std::string kernel;
  // What mokutil lists of the enrolled keys. Empty if it is not installed.
  std::string enrolled;
};

// Why those keys do not cover the signature. Empty if they do. Pure.
std::string WhySignatureIsRejected(const ModuleSignature& signature, const TrustedKeys& keys);

// Refuses, with the id driver.signature, if the running kernel would reject the module.
Status CheckModuleSignature(const Layout& layout, const ModuleSignature& signature);

}  // namespace gpuform::agent

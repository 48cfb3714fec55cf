// The fleet's certificate authority, and the controller's own certificate, in its state folder.
#pragma once

#include <string>

#include "common/certificate.h"
#include "common/text.h"

namespace gpuform {

struct CertificateOrder {
  std::string name;
  std::string role;
  // For a node: further names and IP addresses that it answers to.
  Strings addresses;
  int days = 825;
};

class Authority {
 public:
  explicit Authority(std::string state_folder) : folder_(std::move(state_folder)) {}

  // Makes the authority if there is none, and never replaces one. Returns whether it made it.
  StatusOr<bool> Create() const;
  // Writes a new key, its certificate and the authority's certificate into `folder`.
  StatusOr<Certificate> Issue(const CertificateOrder& order, const std::string& folder) const;

  std::string folder() const { return folder_ + "/authority"; }
  std::string OwnFolder() const { return folder_ + "/tls"; }
  // What the controller shows to agents. The error says why no agent would take it.
  StatusOr<Credentials> OwnCredentials() const;

 private:
  Status CheckFormat() const;
  std::string folder_;
};

}  // namespace gpuform

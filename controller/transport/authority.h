// The fleet's certificate authority, and the controller's own certificate, in its state folder.
#pragma once

#include <string>

#include "common/revocations.h"
#include "common/text.h"

namespace gpuform::controller {

// What a new certificate is to say.
struct CertificateOrder {
  std::string name;
  std::string role;
  // For a node: further names and IP addresses that it answers to.
  Strings addresses;
  int days = 825;
};

// Whether the certificate has less than 30 days left, or less than a third of its life.
bool IsDueForRenewal(const Certificate& certificate);

// Holds only a path, and reads the folder at each call. Safe to share between threads.
class Authority {
 public:
  explicit Authority(std::string state_folder) : folder_(std::move(state_folder)) {}

  // Makes the authority if there is none, and never replaces one. Returns whether it made it.
  StatusOr<bool> Create() const;
  // Writes a new key, its certificate and the authority's certificate into `folder`.
  StatusOr<Certificate> Issue(const CertificateOrder& order, const std::string& folder) const;

  // Issues a certificate for a public key, whose private half stays with its holder.
  StatusOr<Certificate> Certify(const CertificateOrder& order,
                                const std::string& public_key_pem) const;
  // A new certificate with the names and the key of `old`.
  StatusOr<Certificate> Renew(const Certificate& old) const;

  // Revokes every certificate that `name` has had so far. `role` may be kEveryRole.
  Status Revoke(const std::string& role, const std::string& name) const;
  // This controller's list of revocations, with those that it has learnt from nodes.
  StatusOr<Revocations> Revoked() const { return Revocations::Load(folder_); }
  // Adds the entries that `authority` has signed to that list, and returns the whole list.
  StatusOr<Revocations> AddRevocations(const Revocations& revocations,
                                       const Certificate& authority) const {
    return revocations.MergeInto(folder_, authority);
  }
  // Every name that was given a certificate. Unset if the authority has no such record.
  std::optional<Strings> Holders() const;

  // Whether the authority's key is on this controller. The error says what to do if not.
  Status CheckPresent() const;
  // Where the authority's key and certificate are, and where this controller's own are.
  std::string folder() const { return folder_ + "/authority"; }
  std::string OwnFolder() const { return folder_ + "/tls"; }
  // What the controller shows to agents. The error says why no agent would take it.
  StatusOr<Credentials> OwnCredentials() const;

 private:
  Status CheckFormat() const;
  StatusOr<Credentials> Signer() const;
  std::string folder_;
};

}  // namespace gpuform::controller

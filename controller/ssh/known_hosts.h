// What the known_hosts files say about one host. libssh2's own reader ignores @revoked.
#pragma once

#include <string>
#include <vector>

#include "controller/ssh/target.h"

namespace gpuform::controller {

// A public key as SSH sends it.
struct PublicKey {
  // Parses "TYPE BASE64 COMMENT". The blob is empty if the line is not a key.
  static PublicKey FromLine(std::string_view line);

  // Such as "ssh-ed25519".
  std::string Type() const;
  // As ssh-keygen -l shows it: "SHA256:...".
  std::string Fingerprint() const;
  bool operator==(const PublicKey&) const = default;

  std::string blob;
};

// Empty if `text` is not base64. Line ends are passed over.
std::string FromBase64(std::string_view text);
// Removes one of SSH's length-prefixed strings from the front of `bytes`. Empty if there is none.
std::string_view TakeString(std::string_view& bytes);

struct KnownHost {
  struct Entry {
    PublicKey key;
    std::string file;
    int line = 0;
  };

  // Reads the target's known_hosts files. One that exists and cannot be read is an error, since it
  // may hold a different key.
  static StatusOr<KnownHost> Find(const SshTarget& target);
  // Appends `key` to the user's file.
  Status Record(const PublicKey& key, const SshTarget& target) const;

  // As it stands in the files: "gpu01" or "[gpu01]:2222".
  std::string name;
  std::vector<Entry> keys;
  // Keys listed for the name without its port. As in ssh, one that matches is accepted, but one
  // that differs does not count as a changed key.
  std::vector<Entry> portless_keys;
  std::vector<Entry> revoked;
  // Whether a @cert-authority line names the host. libssh2 cannot check host certificates.
  bool has_authority = false;
};

}  // namespace gpuform::controller

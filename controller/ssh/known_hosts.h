// What the known_hosts files say about one host. libssh2's own reader ignores @revoked.
#pragma once

#include <string>
#include <vector>

#include "controller/ssh/target.h"

namespace gpuform::controller {

// A public key as SSH sends it.
struct PublicKey {
  // From "TYPE BASE64 COMMENT". Empty if that is no key.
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
// Takes one of SSH's length-prefixed strings off the front. Empty if there is none.
std::string_view TakeString(std::string_view& bytes);

struct KnownHost {
  struct Entry {
    PublicKey key;
    std::string file;
    int line = 0;
  };

  // A file that is there and cannot be read is an error: it may hold another key.
  static StatusOr<KnownHost> Find(const SshTarget& target);
  // Appends `key` to the user's file.
  Status Record(const PublicKey& key, const SshTarget& target) const;

  // As it stands in the files: "gpu01" or "[gpu01]:2222".
  std::string name;
  std::vector<Entry> keys;
  // Those of the name without its port. As for ssh they can vouch, but not contradict.
  std::vector<Entry> portless_keys;
  std::vector<Entry> revoked;
  bool has_authority = false;
};

}  // namespace gpuform::controller

// The list of certificates that the fleet no longer trusts. An entry revokes every certificate that
// was issued to a name up to a time, so no record of serial numbers is needed. The authority signs
// each entry and lists only grow, so anyone may pass a list on.
#pragma once

#include <ctime>
#include <map>
#include <optional>
#include <string>

#include "common/certificate.h"

namespace gpuform {

// A certificate is valid from this long before its issue, for nodes whose clock is behind.
inline constexpr int kBackdatedSeconds = 24 * 3600;
// X.509's limit. A longer name is cut short in the subject.
inline constexpr size_t kMaxCommonNameLength = 64;
inline constexpr char kNodeTlsFolder[] = "/etc/gpuform/tls";
// As an entry's role, revokes the name in all roles.
inline constexpr char kEveryRole[] = "*";
// The gRPC trailer in which an agent sends the Digest of its list.
inline constexpr char kRevocationsTrailer[] = "gpuform-revocations";

// When the authority signed it: the start of its validity, plus kBackdatedSeconds.
std::time_t IssuedAt(const Certificate& certificate);

// One list, held by value.
class Revocations {
 public:
  static constexpr char kFile[] = "/revoked";

  // Empty text is an empty list. DataLoss if it is damaged. It checks no signature.
  static StatusOr<Revocations> Parse(const std::string& text);
  // Reads the list in `folder`. A missing file is an empty list.
  static StatusOr<Revocations> Load(const std::string& folder);
  // Returns a list with one signed entry, which revokes what was issued to `name` up to `time`.
  static StatusOr<Revocations> Sign(const std::string& role, const std::string& name,
                                    std::time_t time, const Credentials& authority);

  // Merges this list into the one stored in `folder`, under a lock, and returns the result. Drops
  // entries that `authority` did not sign. A damaged stored list is an error unless
  // `replace_damaged`.
  StatusOr<Revocations> MergeInto(const std::string& folder, const Certificate& authority,
                                  bool replace_damaged = false) const;

  // Returns the time of the entry that revokes `certificate`, or nothing if it is still trusted.
  std::optional<std::time_t> RevokedAt(const Certificate& certificate) const;
  // The time of the last entry for that name; 0 if there is none.
  std::time_t LastRevocationOf(const std::string& name) const;

  // Whether it revokes all that `other` does.
  bool Includes(const Revocations& other) const;

  bool empty() const { return entries_.empty(); }
  // The stored form, which Parse reads.
  std::string Text() const;
  // A short hash that is equal for lists with the same entries, whatever their signatures.
  std::string Digest() const;

 private:
  struct Entry {
    std::time_t time = 0;
    std::string signature;
  };
  // By name and role.
  std::map<std::pair<std::string, std::string>, Entry> entries_;
};

}  // namespace gpuform

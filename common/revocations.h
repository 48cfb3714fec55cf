// The certificates that the fleet no longer trusts. An entry covers all that were issued to a name
// up to a time, so it needs no record of them. The authority signs each entry, and lists only
// grow, so anyone may pass them on.
#pragma once

#include <ctime>
#include <map>
#include <optional>
#include <string>

#include "common/certificate.h"

namespace gpuform {

// A certificate is valid from this long before its issue, for nodes whose clock is behind.
inline constexpr int kBackdatedSeconds = 24 * 3600;
inline constexpr size_t kLongestCommonName = 64;
inline constexpr char kNodeTlsFolder[] = "/etc/gpuform/tls";
inline constexpr char kEveryRole[] = "*";
// Holds Revocations::Digest in an agent's answers.
inline constexpr char kRevocationsTrailer[] = "gpuform-revocations";

std::time_t IssuedAt(const Certificate& certificate);

class Revocations {
 public:
  static constexpr char kFile[] = "/revoked";

  // Empty text is an empty list. DataLoss if it is damaged. It checks no signature.
  static StatusOr<Revocations> Parse(const std::string& text);
  // Empty if `folder` has no list.
  static StatusOr<Revocations> Load(const std::string& folder);
  // A list of one entry.
  static StatusOr<Revocations> Sign(const std::string& role, const std::string& name,
                                    std::time_t time, const Credentials& authority);

  // Adds to the list in `folder`, and returns the sum. It keeps only what `authority` has signed.
  // With `mend`, a damaged list is replaced.
  StatusOr<Revocations> AddTo(const std::string& folder, const Certificate& authority,
                              bool mend = false) const;

  // When it was revoked, if it was.
  std::optional<std::time_t> Covers(const Certificate& certificate) const;
  // The time of the last entry for that name; 0 if there is none.
  std::time_t Latest(const std::string& name) const;

  // Whether it revokes all that `other` does.
  bool Includes(const Revocations& other) const;

  bool empty() const { return entries_.empty(); }
  std::string Text() const;
  // The same for lists that revoke the same.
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

#include "common/revocations.h"

#include <fcntl.h>
#include <sys/file.h>

#include <utility>

#include "common/folder.h"
#include "common/openssl.h"
#include "common/sha256.h"

namespace gpuform {
namespace {

constexpr char kHeading[] = "gpuform-revocations";
constexpr char kFormat[] = "1";

using Digester = Owner<EVP_MD_CTX, EVP_MD_CTX_free>;

// The text of an entry that the authority signs. `holder` is a name and a role.
std::string Statement(const std::pair<std::string, std::string>& holder, std::time_t time) {
  return Format("{} {} {}", holder.first, holder.second, time);
}

bool IsSigned(const std::string& statement, const std::string& hex, const Certificate& authority) {
  const std::string message = kHeading + statement;
  std::vector<unsigned char> signature(hex.size());
  size_t size = 0;
  const Digester digester(EVP_MD_CTX_new());
  return OPENSSL_hexstr2buf_ex(signature.data(), signature.size(), &size, hex.c_str(), 0) == 1 &&
         EVP_DigestVerifyInit(digester.get(), nullptr, EVP_sha256(), nullptr,
                              X509_get0_pubkey(authority.get())) == 1 &&
         EVP_DigestVerify(digester.get(), signature.data(), size,
                          reinterpret_cast<const unsigned char*>(message.data()),
                          message.size()) == 1;
}

}  // namespace

std::time_t IssuedAt(const Certificate& certificate) {
  std::tm parts{};
  ASN1_TIME_to_tm(X509_get0_notBefore(certificate.get()), &parts);
  return timegm(&parts) + kBackdatedSeconds;
}

StatusOr<Revocations> Revocations::Parse(const std::string& text) {
  Revocations list;
  const Strings lines = Split(text, "\n");
  for (size_t i = 0; i < lines.size(); ++i) {
    const Strings words = Split(lines[i], " ");
    if (i == 0 && words.size() == 2 && words[0] == kHeading) {
      if (words[1] == kFormat) continue;
      return Refused("the list of revoked certificates has format {}, and this program knows {}",
                     Printable(words[1]), kFormat)
          .Fix("Upgrade gpuform and its agents.");
    }
    const auto time = i > 0 && words.size() == 4 ? ParseNumber(words[2]) : std::nullopt;
    if (!time || !std::in_range<std::time_t>(*time)) {
      return Corrupt("line {} of the list of revoked certificates is damaged", i + 1);
    }
    list.entries_[{words[0], words[1]}] = {static_cast<std::time_t>(*time), words[3]};
  }
  return list;
}

StatusOr<Revocations> Revocations::Load(const std::string& folder) {
  const auto text = ReadFile(folder + kFile);
  if (absl::IsNotFound(text.status())) return Revocations();
  RETURN_IF_ERROR(text.status());
  auto list = Parse(*text);
  if (!list.ok()) return Error(list.status()).In(folder + kFile);
  return list;
}

StatusOr<Revocations> Revocations::Sign(const std::string& role, const std::string& name,
                                        std::time_t time, const Credentials& authority) {
  const std::string message = kHeading + Statement({name, role}, time);
  const PrivateKey key = KeyFromPem(authority.key_pem);
  const Digester digester(EVP_MD_CTX_new());
  std::vector<unsigned char> signature(EVP_PKEY_get_size(key.get()));
  size_t size = signature.size();
  if (EVP_DigestSignInit(digester.get(), nullptr, EVP_sha256(), nullptr, key.get()) != 1 ||
      EVP_DigestSign(digester.get(), signature.data(), &size,
                     reinterpret_cast<const unsigned char*>(message.data()), message.size()) != 1) {
    return Failed("cannot sign with the key in {}", authority.folder);
  }
  Revocations list;
  Entry& entry = list.entries_[{name, role}] = {time};
  for (size_t i = 0; i < size; ++i) entry.signature += Format("{:02x}", signature[i]);
  return list;
}

StatusOr<Revocations> Revocations::MergeInto(const std::string& folder,
                                             const Certificate& authority,
                                             bool replace_damaged) const {
  ASSIGN_OR_RETURN(const Fd lock, OpenFile(folder, O_RDONLY | O_DIRECTORY));
  flock(lock.get(), LOCK_EX);
  const auto stored = Load(folder);
  if (!stored.ok() && !(replace_damaged && absl::IsDataLoss(stored.status())))
    return stored.status();
  Revocations merged;
  for (const Revocations& list : {stored.value_or(Revocations()), *this}) {
    for (const auto& [holder, entry] : list.entries_) {
      if (merged.entries_.contains(holder) && merged.entries_[holder].time >= entry.time) continue;
      if (IsSigned(Statement(holder, entry.time), entry.signature, authority)) {
        merged.entries_[holder] = entry;
      }
    }
  }
  if (!stored.ok() || merged.Text() != stored->Text()) {
    RETURN_IF_ERROR(WriteFileAtomically(folder + kFile, merged.Text()));
  }
  return merged;
}

std::optional<std::time_t> Revocations::RevokedAt(const Certificate& certificate) const {
  const std::string name = certificate.name();
  const std::string role = certificate.role();
  for (const auto& [holder, entry] : entries_) {
    if (holder.second != kEveryRole && holder.second != role) continue;
    // A node may answer to more names than fit in its subject.
    const bool named = role == kNodeRole ? certificate.MatchesHost(holder.first)
                                         : holder.first.substr(0, kMaxCommonNameLength) == name;
    if (named && IssuedAt(certificate) <= entry.time) return entry.time;
  }
  return std::nullopt;
}

std::time_t Revocations::LastRevocationOf(const std::string& name) const {
  std::time_t latest = 0;
  for (const auto& [holder, entry] : entries_) {
    if (Lower(holder.first) == Lower(name)) latest = std::max(latest, entry.time);
  }
  return latest;
}

bool Revocations::Includes(const Revocations& other) const {
  return !Any(other.entries_, [&](const auto& theirs) {
    const auto ours = entries_.find(theirs.first);
    return ours == entries_.end() || ours->second.time < theirs.second.time;
  });
}

std::string Revocations::Text() const {
  std::string text = Format("{} {}\n", kHeading, kFormat);
  for (const auto& [holder, entry] : entries_) {
    text += Format("{} {}\n", Statement(holder, entry.time), entry.signature);
  }
  return text;
}

std::string Revocations::Digest() const {
  Sha256 digest;
  for (const auto& [holder, entry] : entries_) digest.AddField(Statement(holder, entry.time));
  return digest.Finish().substr(0, 32);
}

}  // namespace gpuform

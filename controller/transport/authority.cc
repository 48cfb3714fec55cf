#include "controller/transport/authority.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <array>
#include <set>

#include "common/folder.h"
#include "common/openssl.h"
#include "common/sha256.h"
#include "controller/records/key_files.h"
#include "controller/transport/certificate_advice.h"
#include "controller/transport/earlier_certificate.h"

namespace gpuform::controller {
namespace {

constexpr char kFormat[] = "1";
constexpr int kAuthorityDays = 7300;
constexpr int kRenewWithinSeconds = 30 * 24 * 3600;
// A line for each certificate: name, role and time.
constexpr char kHoldersFile[] = "/issued";

using Extensions = std::vector<std::pair<int, std::string>>;

// The value of a node's subjectAltName, in OpenSSL's configuration syntax.
std::string AlternativeNames(const CertificateOrder& order) {
  Strings names = order.addresses;
  names.insert(names.begin(), order.name);
  for (std::string& name : names) {
    in6_addr parsed{};
    const bool is_ip = inet_pton(AF_INET, name.c_str(), &parsed) == 1 ||
                       inet_pton(AF_INET6, name.c_str(), &parsed) == 1;
    name.insert(0, is_ip ? "IP:" : "DNS:");
  }
  return Join(names, ",");
}

Strings AlternativeNamesIn(const Certificate& certificate) {
  const Owner<GENERAL_NAMES, GENERAL_NAMES_free> list(static_cast<GENERAL_NAMES*>(
      X509_get_ext_d2i(certificate.get(), NID_subject_alt_name, nullptr, nullptr)));
  Strings names;
  for (int i = 0; i < sk_GENERAL_NAME_num(list.get()); ++i) {
    const GENERAL_NAME& name = *sk_GENERAL_NAME_value(list.get(), i);
    std::array<char, INET6_ADDRSTRLEN> text{};
    if (name.type == GEN_DNS) {
      names.emplace_back(reinterpret_cast<const char*>(name.d.dNSName->data),
                         name.d.dNSName->length);
    } else if (name.type == GEN_IPADD) {
      names.emplace_back(inet_ntop(name.d.ip->length == 16 ? AF_INET6 : AF_INET, name.d.ip->data,
                                   text.data(), text.size()));
    }
  }
  return names;
}

PrivateKey NewKey() { return PrivateKey(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")); }

// Makes a certificate for `key`, which is self-signed if `signer` is null.
StatusOr<Certificate> Sign(const CertificateOrder& order, const Extensions& extensions,
                           const PrivateKey& key, const Credentials* signer, std::time_t now) {
  const PrivateKey signing_key = signer != nullptr ? KeyFromPem(signer->key_pem) : nullptr;
  Certificate certificate(X509_new());
  X509* x509 = certificate.get();
  X509* issuer = signer != nullptr ? signer->certificate.get() : x509;
  const Owner<BIGNUM, BN_free> serial(BN_new());
  const auto name = [&](const char* field, const std::string& text) {
    return X509_NAME_add_entry_by_txt(X509_get_subject_name(x509), field, MBSTRING_UTF8,
                                      reinterpret_cast<const unsigned char*>(text.c_str()), -1, -1,
                                      0) == 1;
  };
  bool made = key && X509_set_version(x509, X509_VERSION_3) == 1 &&
              BN_rand(serial.get(), 127, BN_RAND_TOP_ANY, BN_RAND_BOTTOM_ANY) == 1 &&
              BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(x509)) != nullptr &&
              X509_time_adj_ex(X509_getm_notBefore(x509), 0, -kBackdatedSeconds, &now) != nullptr &&
              X509_time_adj_ex(X509_getm_notAfter(x509), order.days, 0, &now) != nullptr &&
              name("OU", order.role) && name("CN", order.name.substr(0, kMaxCommonNameLength)) &&
              X509_set_issuer_name(x509, X509_get_subject_name(issuer)) == 1 &&
              X509_set_pubkey(x509, key.get()) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, x509, nullptr, nullptr, 0);
  for (const auto& [id, value] : extensions) {
    const Owner<X509_EXTENSION, X509_EXTENSION_free> extension(
        made ? X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()) : nullptr);
    made = extension && X509_add_ext(x509, extension.get(), -1) == 1;
  }
  if (!made ||
      X509_sign(x509, signer != nullptr ? signing_key.get() : key.get(), EVP_sha256()) <= 0) {
    return Failed("cannot make a certificate: {}", ERR_error_string(ERR_get_error(), nullptr));
  }
  return certificate;
}

// `more_secrets` is PEM that follows the key in its file.
Status Save(const std::string& folder, const PrivateKey& key, const Certificate& certificate,
            const Certificate& authority, const std::string& more_secrets = "") {
  const std::string key_pem = CaptureBioOutput([&](BIO* bio) {
    PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  RETURN_IF_ERROR(
      WriteFileAtomically(folder + Credentials::kKeyFile, key_pem + more_secrets, 0600));
  RETURN_IF_ERROR(WriteFileAtomically(folder + Credentials::kAuthorityFile, authority.Pem()));
  return WriteFileAtomically(folder + Credentials::kCertificateFile, certificate.Pem());
}

// When `name` was last given a certificate of `role`. 0 if the record of holders has none.
std::time_t LatestIssue(const std::string& folder, const std::string& role,
                        const std::string& name) {
  std::time_t latest = 0;
  for (const std::string& line : Split(ReadFile(folder + kHoldersFile).value_or(""), "\n")) {
    const Strings words = Split(line, " ");
    std::tm parts{};
    if (words.size() == 3 && words[0] == name && (role == kEveryRole || words[1] == role) &&
        strptime(words[2].c_str(), "%Y-%m-%dT%H:%M:%SZ", &parts) != nullptr) {
      latest = std::max(latest, timegm(&parts));
    }
  }
  return latest;
}

}  // namespace

bool IsDueForRenewal(const Certificate& certificate) {
  const std::time_t life = certificate.expires() - IssuedAt(certificate);
  return certificate.expires() - std::time(nullptr) <
         std::max<std::time_t>(kRenewWithinSeconds, life / 3);
}

Status Authority::CheckFormat() const {
  const std::string format(Trim(ReadFile(folder_ + "/format").value_or(kFormat)));
  if (format == kFormat) return OkStatus();
  return Invalid("{} has format {}, and this gpuform knows only {}", folder_, Printable(format),
                 kFormat)
      .Fix("Upgrade gpuform. Nothing was touched.");
}

StatusOr<bool> Authority::Create() const {
  RETURN_IF_ERROR(CheckFormat());
  if (Exists(folder())) return false;
  if (Exists(OwnFolder())) {
    return Refused("{} holds a certificate from an authority that is not in {}", OwnFolder(),
                   folder())
        .Fix("Restore that folder, or set GPUFORM_STATE to a new one to start another fleet.");
  }
  RETURN_IF_ERROR(MakeFolders(folder_, 0700));
  RETURN_IF_ERROR(WriteFileAtomically(folder_ + "/format", Format("{}\n", kFormat)));
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create(folder_));
  // The suffix tells two fleets' authorities apart in messages.
  const std::string name = "gpuform " + Sha256Of(scratch.path() + Timestamp()).substr(0, 8);
  const PrivateKey key = NewKey();
  ASSIGN_OR_RETURN(const Certificate certificate,
                   Sign({name, "authority", {}, kAuthorityDays},
                        {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                         {NID_key_usage, "critical,keyCertSign,cRLSign"},
                         {NID_subject_key_identifier, "hash"}},
                        key, nullptr, std::time(nullptr)));
  RETURN_IF_ERROR(Save(scratch.path(), key, certificate, certificate));
  RETURN_IF_ERROR(WriteFileAtomically(scratch.path() + kHoldersFile, ""));
  RETURN_IF_ERROR(Rename(scratch.path(), folder()));
  return true;
}

Status Authority::CheckPresent() const {
  RETURN_IF_ERROR(CheckFormat());
  if (Exists(folder())) return OkStatus();
  return Invalid("there is no certificate authority in {}", folder_)
      .Fix(
          "Ask whoever holds the fleet's authority to run this, or set GPUFORM_STATE to the state "
          "folder that has it. Only for a new fleet, run `gpuform init`.");
}

StatusOr<Credentials> Authority::Signer() const {
  RETURN_IF_ERROR(CheckPresent());
  return Credentials::Load(folder());
}

StatusOr<Certificate> Authority::Certify(const CertificateOrder& order,
                                         const std::string& public_key_pem) const {
  ASSIGN_OR_RETURN(const Credentials signer, Signer());
  ASSIGN_OR_RETURN(const Revocations revoked, Revoked());
  const PrivateKey key(
      PEM_read_bio_PUBKEY(BioForReading(public_key_pem).get(), nullptr, nullptr, nullptr));
  // A node's certificate can only serve, so a stolen one commands no other node.
  const bool node = order.role == kNodeRole;
  Extensions extensions = {{NID_basic_constraints, "critical,CA:FALSE"},
                           {NID_key_usage, "critical,digitalSignature"},
                           {NID_ext_key_usage, node ? "serverAuth" : "clientAuth"},
                           {NID_subject_key_identifier, "hash"},
                           {NID_authority_key_identifier, "keyid"}};
  if (node) extensions.emplace_back(NID_subject_alt_name, AlternativeNames(order));
  // A certificate that is issued in the same second as a revocation must not be covered by it.
  const std::time_t now = std::max(std::time(nullptr), revoked.LastRevocationOf(order.name) + 1);
  if (const auto record = OpenFile(folder() + kHoldersFile, O_WRONLY | O_APPEND); record.ok()) {
    RETURN_IF_ERROR(WriteAll(record->get(),
                             Format("{} {} {}\n", order.name, order.role, Timestamp(now)),
                             folder() + kHoldersFile));
  }
  return Sign(order, extensions, key, &signer, now);
}

StatusOr<Certificate> Authority::Issue(const CertificateOrder& order,
                                       const std::string& folder) const {
  ASSIGN_OR_RETURN(const Credentials signer, Signer());
  const PrivateKey key = NewKey();
  ASSIGN_OR_RETURN(const Certificate certificate, Certify(order, PublicPem(key.get())));
  std::string records_key;
  if (const auto keys = RecordsKeysIn(folder_); order.role == kOperatorRole && !keys.empty())
    records_key = keys.front().Pem();
  RETURN_IF_ERROR(Save(folder, key, certificate, signer.certificate, records_key));
  return certificate;
}

StatusOr<Certificate> Authority::Renew(const Certificate& old) const {
  CertificateOrder order = {old.name(), old.role(), AlternativeNamesIn(old)};
  if (!order.addresses.empty()) {
    order.name = order.addresses[0];
    order.addresses.erase(order.addresses.begin());
  }
  return Certify(order, PublicPem(X509_get0_pubkey(old.get())));
}

Status Authority::Revoke(const std::string& role, const std::string& name) const {
  ASSIGN_OR_RETURN(const Credentials signer, Signer());
  ASSIGN_OR_RETURN(const Revocations before, Revoked());
  std::time_t time = std::max(std::time(nullptr), before.LastRevocationOf(name) + 1);
  // A revocation covers what was issued before it, and the clock may have been set back since. It
  // is not dated further ahead than certificates are backdated, or the next one would not work.
  const std::time_t issued = LatestIssue(folder(), role, name);
  if (issued <= time + kBackdatedSeconds) time = std::max(time, issued);
  ASSIGN_OR_RETURN(const Revocations entry, Revocations::Sign(role, name, time, signer));
  RETURN_IF_ERROR(AddRevocations(entry, signer.certificate).status());
  if (issued <= time) return OkStatus();
  return Refused(
             "a certificate of '{}' is dated {}, and this machine's clock says {}, so only the "
             "older ones were revoked",
             name, Timestamp(issued), Timestamp())
      .Fix(
          "Revoke it again once the clock has reached that date. `gpuform status` tells the nodes "
          "of the older ones.");
}

std::optional<Strings> Authority::Holders() const {
  const auto record = ReadFile(folder() + kHoldersFile);
  if (!record.ok()) return std::nullopt;
  std::set<std::string> names;
  for (const std::string& line : Split(*record, "\n")) names.insert(line.substr(0, line.find(' ')));
  return Strings(names.begin(), names.end());
}

StatusOr<Credentials> Authority::OwnCredentials() const {
  RETURN_IF_ERROR(CheckFormat());
  auto credentials = Credentials::Load(OwnFolder());
  if (!credentials.ok()) {
    const std::string how =
        Exists(folder())
            ? "Run `gpuform init`: it issues one from the authority that is here."
            : Format("{} Only for a new fleet, run `gpuform init`.", kAskForCertificate);
    return Invalid("this controller has no certificate: {}", MessageOf(credentials.status()))
        .Fix("{} --ssh needs no certificate, nor does --local, for this machine.", how);
  }
  FallBackOnEarlierCertificate(*credentials);
  const Status valid = credentials->Verify();
  std::string problem = MessageOf(valid);
  if (credentials->certificate.role() == kNodeRole) {
    problem = Format("the certificate in {} is the node {}'s, and a node's cannot command others",
                     OwnFolder(), credentials->certificate.name());
  }
  const auto revoked = Revoked();
  if (!revoked.ok()) {
    return Invalid("{}", MessageOf(revoked.status()))
        .Fix("{}", absl::IsFailedPrecondition(revoked.status())
                       ? FixOf(revoked.status())
                       : "Restore that file. Or move it away: the nodes have a copy of what they "
                         "have heard, so revoke the rest again.");
  }
  if (const auto time = revoked->RevokedAt(credentials->certificate)) {
    problem = Format("this controller's certificate was revoked at {}", Timestamp(*time));
  }
  if (problem.empty()) return credentials;
  return Invalid("{}", problem)
      .Fix("{}{}",
           IdOf(valid) == FindingId::kTlsExpired ? "Check this machine's clock. Else: " : "",
           Exists(folder()) ? "Run `gpuform init`: it issues a new one." : kAskForCertificate);
}

}  // namespace gpuform::controller

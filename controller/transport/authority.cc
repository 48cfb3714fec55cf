#include "controller/transport/authority.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "common/folder.h"
#include "common/openssl.h"
#include "common/sha256.h"

namespace gpuform {
namespace {

constexpr char kFormat[] = "1";
constexpr int kAuthorityDays = 7300;
// So that a node whose clock is behind accepts a new certificate.
constexpr int kBackdatedSeconds = 24 * 3600;
constexpr size_t kLongestCommonName = 64;

struct Issued {
  Certificate certificate;
  std::string key_pem;
};

using Extensions = std::vector<std::pair<int, std::string>>;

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

// Self-signed if there is no `signer`.
StatusOr<Issued> Sign(const CertificateOrder& order, const Extensions& extensions,
                      const Credentials* signer) {
  const PrivateKey key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  const PrivateKey signing_key = signer != nullptr ? KeyFromPem(signer->key_pem) : nullptr;
  const Certificate certificate(X509_new());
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
              X509_gmtime_adj(X509_getm_notBefore(x509), -kBackdatedSeconds) != nullptr &&
              X509_time_adj_ex(X509_getm_notAfter(x509), order.days, 0, nullptr) != nullptr &&
              name("OU", order.role) && name("CN", order.name.substr(0, kLongestCommonName)) &&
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
  return Issued{certificate, WrittenBy([&](BIO* bio) {
                  PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
                })};
}

Status Save(const std::string& folder, const Issued& issued, const Certificate& authority) {
  RETURN_IF_ERROR(MakeFolders(folder, 0700));
  RETURN_IF_ERROR(WriteFileAtomically(folder + Credentials::kKeyFile, issued.key_pem, 0600));
  RETURN_IF_ERROR(WriteFileAtomically(folder + Credentials::kAuthorityFile, authority.Pem()));
  return WriteFileAtomically(folder + Credentials::kCertificateFile, issued.certificate.Pem());
}

}  // namespace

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
  ASSIGN_OR_RETURN(const Issued issued, Sign({name, "authority", {}, kAuthorityDays},
                                             {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                              {NID_key_usage, "critical,keyCertSign,cRLSign"},
                                              {NID_subject_key_identifier, "hash"}},
                                             nullptr));
  RETURN_IF_ERROR(Save(scratch.path(), issued, issued.certificate));
  RETURN_IF_ERROR(Rename(scratch.path(), folder()));
  return true;
}

StatusOr<Certificate> Authority::Issue(const CertificateOrder& order,
                                       const std::string& folder) const {
  RETURN_IF_ERROR(CheckFormat());
  if (!Exists(this->folder())) {
    return Invalid("there is no certificate authority in {}", folder_)
        .Fix("Run `gpuform init`, or set GPUFORM_STATE to the fleet's state folder.");
  }
  ASSIGN_OR_RETURN(const Credentials signer, Credentials::Load(this->folder()));
  // A node's certificate can only serve, so a stolen one commands no other node.
  const bool node = order.role == kNodeRole;
  Extensions extensions = {{NID_basic_constraints, "critical,CA:FALSE"},
                           {NID_key_usage, "critical,digitalSignature"},
                           {NID_ext_key_usage, node ? "serverAuth" : "clientAuth"},
                           {NID_subject_key_identifier, "hash"},
                           {NID_authority_key_identifier, "keyid"}};
  if (node) extensions.emplace_back(NID_subject_alt_name, AlternativeNames(order));
  ASSIGN_OR_RETURN(const Issued issued, Sign(order, extensions, &signer));
  RETURN_IF_ERROR(Save(folder, issued, signer.certificate));
  return issued.certificate;
}

StatusOr<Credentials> Authority::OwnCredentials() const {
  RETURN_IF_ERROR(CheckFormat());
  auto credentials = Credentials::Load(OwnFolder());
  if (!credentials.ok()) {
    return Invalid("this controller has no certificate: {}", MessageOf(credentials.status()))
        .Fix(
            "Run `gpuform init`, or set GPUFORM_STATE to the fleet's state folder. To manage "
            "only this machine, use --local.");
  }
  std::string fault = MessageOf(credentials->Verify());
  if (credentials->certificate.role() == kNodeRole) {
    fault = Format("the certificate in {} is the node {}'s, and a node's cannot command others",
                   OwnFolder(), credentials->certificate.name());
  }
  if (fault.empty()) return credentials;
  return Invalid("{}", fault)
      .Fix("Run `gpuform init` where the authority is: it issues a new one.");
}

}  // namespace gpuform

#include "controller/ssh/known_hosts.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include "common/folder.h"

namespace gpuform::controller {
namespace {

unsigned char* Bytes(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }
const unsigned char* Bytes(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string Base64(const std::string& bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, '\0');
  text.resize(EVP_EncodeBlock(Bytes(text), Bytes(bytes), static_cast<int>(bytes.size())));
  return text;
}

// A name as HashKnownHosts writes it.
std::string HashedHostName(const std::string& name, const std::string& salt) {
  std::string mac(SHA_DIGEST_LENGTH, '\0');
  HMAC(EVP_sha1(), salt.data(), static_cast<int>(salt.size()), Bytes(name), name.size(), Bytes(mac),
       nullptr);
  return Format("|1|{}|{}", Base64(salt), Base64(mac));
}

// Whether a line's first field, which is a list of patterns or a hashed name, matches `name`.
bool HostFieldMatches(const std::string& hosts, const std::string& name) {
  if (!hosts.starts_with('|')) return MatchesPatterns(Split(Lower(hosts), ","), {name});
  const Strings parts = Split(hosts, "|");
  return parts.size() == 3 && HashedHostName(name, FromBase64(parts[1])) == hosts;
}

// `use` gets the words of each line that is no comment, and its number.
Status ReadLines(const std::string& path, const std::function<void(Strings, int)>& use) {
  if (FileSize(path).value_or(0) == 0) return OkStatus();
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  if (text.starts_with("SSHKRL")) return Refused("gpuform cannot read the binary list {}", path);
  int number = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find('\n', at), text.size());
    Strings words = Split(std::string_view(text).substr(at, end - at), " \t\r");
    ++number;
    if (!words.empty() && words[0][0] != '#') use(std::move(words), number);
    at = end + 1;
  }
  return OkStatus();
}

}  // namespace

std::string FromBase64(std::string_view text) {
  const std::string packed = Join(Split(text, "\r\n"), "");
  std::string bytes(packed.size(), '\0');
  const int size = EVP_DecodeBlock(Bytes(bytes), Bytes(packed), static_cast<int>(packed.size()));
  const int padding = (packed.ends_with('=') ? 1 : 0) + (packed.ends_with("==") ? 1 : 0);
  bytes.resize(std::max(size - padding, 0));
  return bytes;
}

std::string_view TakeString(std::string_view& bytes) {
  if (bytes.size() < 4) return {};
  size_t size = 0;
  for (const char c : bytes.substr(0, 4)) size = size << 8 | static_cast<unsigned char>(c);
  if (size > bytes.size() - 4) return {};
  const std::string_view taken = bytes.substr(4, size);
  bytes.remove_prefix(4 + size);
  return taken;
}

PublicKey PublicKey::FromLine(std::string_view line) {
  const Strings words = Split(line, " \t\r\n");
  const PublicKey key = {words.size() < 2 ? "" : FromBase64(words[1])};
  return !key.blob.empty() && key.Type() == words[0] ? key : PublicKey();
}

std::string PublicKey::Type() const {
  std::string_view bytes = blob;
  return Printable(TakeString(bytes));
}

std::string PublicKey::Fingerprint() const {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(Bytes(blob), blob.size(), Bytes(digest));
  const std::string text = Base64(digest);
  return "SHA256:" + text.substr(0, text.find('='));
}

StatusOr<KnownHost> KnownHost::Find(const SshTarget& target) {
  const std::string bare = target.host_key_alias.empty() ? target.hostname : target.host_key_alias;
  const bool with_port = target.port != 22 && target.host_key_alias.empty();
  KnownHost host = {.name = with_port ? Format("[{}]:{}", bare, target.port) : bare};
  Strings files = target.user_known_hosts;
  files.insert(files.end(), target.global_known_hosts.begin(), target.global_known_hosts.end());
  for (const std::string& file : files) {
    RETURN_IF_ERROR(ReadLines(file, [&](Strings words, int number) {
      const std::string marker = words[0][0] == '@' ? words[0] : "";
      if (!marker.empty()) words.erase(words.begin());
      if (words.size() < 3) return;
      const bool exact = HostFieldMatches(words[0], host.name);
      if (!exact && !(with_port && HostFieldMatches(words[0], bare))) return;
      const Entry entry = {PublicKey::FromLine(words[1] + " " + words[2]), file, number};
      if (entry.key.blob.empty()) return;
      host.has_authority |= marker == "@cert-authority";
      if (marker == "@revoked") host.revoked.push_back(entry);
      if (marker.empty()) (exact ? host.keys : host.portless_keys).push_back(entry);
    }));
  }
  const std::string& list = target.revoked_keys;
  if (list.empty()) return host;
  if (!FileSize(list)) return NotFound("RevokedHostKeys names {}, which is not there", list);
  RETURN_IF_ERROR(ReadLines(list, [&](const Strings& words, int number) {
    host.revoked.push_back({PublicKey::FromLine(Join(words, " ")), list, number});
  }));
  return host;
}

Status KnownHost::Record(const PublicKey& key, const SshTarget& target) const {
  if (target.user_known_hosts.empty()) return OkStatus();
  const std::string& path = target.user_known_hosts[0];
  if (!IsFolder(Parent(path))) RETURN_IF_ERROR(MakeFolders(Parent(path), 0700));
  std::string salt(SHA_DIGEST_LENGTH, '\0');
  RAND_bytes(Bytes(salt), static_cast<int>(salt.size()));
  const std::string before = ReadFile(path).value_or("");
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_WRONLY | O_APPEND | O_CREAT, 0600));
  return WriteAll(file.get(),
                  Format("{}{} {} {}\n", before.empty() || before.back() == '\n' ? "" : "\n",
                         target.hash_known_hosts ? HashedHostName(name, salt) : name, key.Type(),
                         Base64(key.blob)),
                  path);
}

}  // namespace gpuform::controller

#include "agent/host/dnf_keys.h"

#include "common/folder.h"
#include "common/redaction.h"

namespace gpuform::agent {
namespace {

// A shell pattern for a path in dnf.conf, where $name and ${name} stand for dnf's variables.
std::string PatternOfDnfPath(std::string_view path) {
  std::string pattern;
  while (!path.empty()) {
    const bool is_variable = path[0] == '$';
    pattern += is_variable ? '*' : path[0];
    path.remove_prefix(1);
    while (is_variable && !path.empty() && IsWord(path.substr(0, 1), "_{}")) path.remove_prefix(1);
  }
  return pattern;
}

// The first is dnf 4's default, and the second dnf 5's.
Strings DnfCachePatterns(const std::string& root) {
  Strings patterns = {"/var/cache/dnf", "/var/cache/libdnf5"};
  for (const std::string& line : Split(ReadFile(root + "/etc/dnf/dnf.conf").value_or(""), "\n")) {
    const size_t equals = line.find('=');
    if (equals == std::string::npos) continue;
    const std::string name(Trim(line.substr(0, equals)));
    const std::string pattern = PatternOfDnfPath(Trim(line.substr(equals + 1)));
    if (name == "cachedir") patterns[0] = pattern;
    if (name == "system_cachedir") patterns[1] = pattern;
  }
  return patterns;
}

}  // namespace

Status CopyRepositoryKeys(const std::string& root, const std::string& cache) {
  for (const std::string& pattern : DnfCachePatterns(root)) {
    for (const std::string& keyring : Glob(root + pattern + "/*/pubring")) {
      // The folder's name has a hash of the repository's URL, so a key is trusted for no other.
      const std::string copy = Format("{}/{}/pubring", cache, BaseName(Parent(keyring)));
      RETURN_IF_ERROR(MakeFolders(copy, 0700));
      // GnuPG also keeps sockets and folders here. Only the files hold public keys.
      for (const std::string& file : Glob(keyring + "/*")) {
        if (!OpenRegularFile(file).ok()) continue;
        ASSIGN_OR_RETURN(const std::string content, ReadFile(file));
        RETURN_IF_ERROR(WriteFileAtomically(copy + "/" + BaseName(file), content, 0600));
      }
    }
  }
  return OkStatus();
}

// dnf offers each new key with a line "Fingerprint: ...", and then gives up with
// "Error: Failed to download metadata for repo 'NAME': REASON".
std::vector<SignatureFailure> ReadSignatureFailures(const std::string& errors) {
  constexpr std::string_view kFingerprint = " Fingerprint: ";
  constexpr std::string_view kFailed = "Error: Failed to download metadata for repo '";
  std::vector<SignatureFailure> failures;
  Strings new_keys;
  for (const std::string& line : Split(errors, "\n")) {
    if (line.starts_with(kFingerprint))
      AddOnce(new_keys, Printable(Trim(line.substr(kFingerprint.size()))));
    const size_t name_end = line.find("': ", kFailed.size());
    if (!line.starts_with(kFailed) || name_end == std::string::npos) continue;
    const std::string reason = RedactUrlsIn(line.substr(name_end + 3)).substr(0, 500);
    if (StrContains(reason, "GPG ")) {
      failures.push_back({Printable(line.substr(kFailed.size(), name_end - kFailed.size())),
                          Printable(reason), new_keys});
    }
    new_keys.clear();
  }
  return failures;
}

Error SignatureError(const SignatureFailure& failure) {
  if (!failure.new_keys.empty()) {
    return Refused("dnf has not imported the key of the repository {}, whose fingerprint is {}",
                   failure.repository, Join(failure.new_keys, " or "))
        .Id(FindingId::kPackagesState)
        .Fix(
            "Compare that with the fingerprint that its publisher gives. Then run `dnf makecache "
            "--repo {}` as root on the node, and accept the key. `rpm --import` is not enough.",
            failure.repository);
  }
  return Refused("dnf cannot verify the signature of the repository {}: {}", failure.repository,
                 failure.reason)
      .Id(FindingId::kPackagesState)
      .Fix(
          "Its metadata is damaged, altered or unsigned, or is signed by a key that its `gpgkey` "
          "does not list. Check the mirror and any proxy, and whether its publisher has a new "
          "key.");
}

}  // namespace gpuform::agent

#include "controller/records/key_files.h"

#include "common/certificate.h"
#include "common/file.h"
#include "common/folder.h"

namespace gpuform::controller {

std::string RecordsKeyFile(const std::string& state_folder) {
  return state_folder + "/records.key";
}

std::vector<RecordsKey> RecordsKeysIn(const std::string& state_folder) {
  std::vector<RecordsKey> keys;
  for (const std::string& path :
       {RecordsKeyFile(state_folder), state_folder + "/tls" + Credentials::kKeyFile}) {
    if (const auto key = RecordsKey::FromPem(ReadTrimmed(path) + "\n")) keys.push_back(*key);
  }
  // A backup may have changed the file's line ends.
  const Strings lines =
      Split(ReadTrimmed(state_folder + "/authority" + Credentials::kKeyFile), "\r\n");
  if (!lines.empty()) keys.push_back(RecordsKey::DerivedFrom(Join(lines, "")));
  return keys;
}

Status CheckCanChooseRecordsKey(const std::string& state_folder) {
  const std::string path = RecordsKeyFile(state_folder);
  if (Exists(path)) {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    if (RecordsKey::FromPem(text)) return OkStatus();
    return Refused("{} holds no key that this gpuform knows", path)
        .Id(FindingId::kRecordsKey)
        .Fix("Copy it again from a colleague, or move it away.");
  }
  if (!RecordsKeysIn(state_folder).empty()) return OkStatus();
  // A key that was made up here would lock the team out, and be lost with a CI job's machine.
  if (!Exists(state_folder + "/tls" + Credentials::kCertificateFile)) {
    return Refused("{} has no key to seal the shared records with", state_folder)
        .Id(FindingId::kRecordsKey)
        .Fix(
            "Ask whoever holds the fleet's authority for `gpuform cert issue NAME --role "
            "operator`. "
            "If nobody does, run `gpuform init` on a machine that you back up.");
  }
  return Refused("the certificate in {}/tls came without the key that seals the shared records",
                 state_folder)
      .Id(FindingId::kRecordsKey)
      .Fix("Ask for a new one: `gpuform cert issue NAME --role operator`.");
}

StatusOr<RecordsKey> ChooseRecordsKey(const std::string& state_folder) {
  RETURN_IF_ERROR(CheckCanChooseRecordsKey(state_folder));
  const RecordsKey key = RecordsKeysIn(state_folder).at(0);
  if (Exists(RecordsKeyFile(state_folder))) return key;
  RETURN_IF_ERROR(WriteFileAtomically(RecordsKeyFile(state_folder), key.Pem(), 0600));
  return key;
}

}  // namespace gpuform::controller

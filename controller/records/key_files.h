// Where a state folder has the key of the shared records. So that a team needs no step for it, the
// key is derived from the fleet's authority, and travels in each operator's key.pem. Operators who
// have no certificate copy a file instead.
#pragma once

#include <vector>

#include "controller/records/key.h"

namespace gpuform::controller {

// The file that operators copy.
std::string RecordsKeyFile(const std::string& state_folder);

// The keys that the folder has, best first: that of RecordsKeyFile, that which came with the
// controller's certificate, and that of the authority.
std::vector<RecordsKey> RecordsKeysIn(const std::string& state_folder);

// The key for a database that has none yet: the folder's best. It is in RecordsKeyFile
// afterwards. The error is records.key if the folder has none.
StatusOr<RecordsKey> ChooseRecordsKey(const std::string& state_folder);
// Gives that error beforehand, and writes nothing.
Status CheckCanChooseRecordsKey(const std::string& state_folder);

}  // namespace gpuform::controller

// Encrypts a host's last report for the shared database, since a report may quote a program's
// output. It is only shown while the host does not answer, so a process without the records' key
// does without it. Immutable.
#pragma once

#include "common/format.h"
#include "controller/records/key_files.h"

namespace gpuform::controller {

class ReportSeal {
 public:
  explicit ReportSeal(const std::string& state_folder) : keys_(RecordsKeysIn(state_folder)) {}

  // Each gives an empty result if the state folder has no key for the job.
  StatusOr<std::string> Seal(std::string_view host, std::string_view report) const {
    if (keys_.empty()) return "";
    return keys_[0].Seal(report, Label(host));
  }
  std::string Open(std::string_view host, std::string_view sealed) const {
    for (const RecordsKey& key : keys_) {
      if (key.Fits(sealed)) return key.Open(sealed, Label(host)).value_or("");
    }
    return "";
  }

 private:
  static std::string Label(std::string_view host) { return Format("report of {}", host); }

  std::vector<RecordsKey> keys_;
};

}  // namespace gpuform::controller

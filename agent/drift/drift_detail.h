// A drift while a scan explains it: the message that users will get, and what only the scan needs.
#pragma once

#include "common/catalogue.h"
#include "common/text.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::agent {

struct DriftDetail {
  // These append to the drift's `summary`, or to its `from` and `to`. They ignore empty text, and
  // stop adding to a field that is already long.
  void AddSummary(const std::string& text);
  void AddValues(const std::string& from, const std::string& to);
  // Suggests a playbook edit that would make the drift the wanted state. `json` is the value.
  void AddEdit(v1::Drift::Edit::Action action, const Strings& keys, const std::string& json = "");
  // Suggests the edit that waives a finding under `accept`.
  void AddWaiverEdit(FindingId id, const std::string& subject);

  v1::Drift drift;
  // Every file that changed. The drift itself lists only the first few.
  Strings changed_paths;
  // The paths, sonames and headers that the drift touches. A doctor's finding that involves one of
  // them may follow from the drift.
  Strings touched_names;
};

// Returns `text` as a JSON string, with its quotes. Invalid UTF-8 is replaced.
std::string JsonString(const std::string& text);

}  // namespace gpuform::agent

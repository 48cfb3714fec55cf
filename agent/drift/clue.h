// A drift while it is being explained.
#pragma once

#include "common/text.h"
#include "gpuform/v1/drift.pb.h"

namespace gpuform::agent {

struct Clue {
  // Adds to the summary, `from` and `to`.
  void Say(const std::string& summary, const std::string& from = "", const std::string& to = "");
  // `json` is the value.
  void Edit(v1::Drift::Edit::Action action, const Strings& keys, const std::string& json = "");
  // An edit that waives the finding.
  void Waive(const std::string& id, const std::string& subject);

  v1::Drift drift;
  // All that changed.
  Strings paths;
  // Words by which a doctor's finding shows that it is about this.
  Strings marks;
};

std::string JsonString(const std::string& text);

}  // namespace gpuform::agent

// The limits that a node's own administrator sets, in a file that no call can change.
#pragma once

#include <optional>
#include <string>

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"

namespace gpuform::agent {

// Immutable. In each check, `doing` ends the sentence "the node's policy does not let gpuform ...",
// and a refusal has the id policy.denied and names the rule's line.
class NodePolicy {
 public:
  static std::string FileOf(const Layout& layout) { return layout.etc + "/gpuform/policy.yaml"; }

  // With no file there is no limit. Any doubt about one that is there is the error policy.invalid.
  static StatusOr<NodePolicy> Load(const Layout& layout);
  static StatusOr<NodePolicy> Parse(const std::string& file, const std::string& text);

  Status CheckWritable(const std::string& doing) const;
  Status CheckUnit(const std::string& unit, const std::string& doing) const;
  Status CheckPackage(const std::string& name, const std::string& doing) const;
  // `place` must have no link on the way to it.
  Status CheckPlace(const std::string& place, const std::string& doing) const;

 private:
  struct Rule {
    // Unset where the file does not have it.
    std::optional<int> line;
    Strings patterns;
  };
  class Reader;

  Status Deny(const Rule& rule, const char* key, const std::string& doing) const;

  std::string file_;
  std::optional<int> read_only_line_;
  Rule units_;
  Rule folders_;
  Rule packages_;
};

}  // namespace gpuform::agent

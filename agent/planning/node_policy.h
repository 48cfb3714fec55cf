// The limits that a node's own administrator sets, in a file that no call can change.
#pragma once

#include <optional>
#include <string>

#include "agent/host/layout.h"
#include "common/status.h"
#include "common/text.h"
#include "common/web_url.h"

namespace gpuform::agent {

// Immutable, and safe to share between threads. In each check, `doing` ends the sentence "the
// node's policy does not let gpuform ...". A refusal has the id policy.denied, and names the line
// of the rule.
class NodePolicy {
 public:
  static std::string FileOf(const Layout& layout) { return layout.etc + "/gpuform/policy.yaml"; }

  // Without a file, everything is allowed. A file that is unreadable, invalid, or writable by
  // anyone but root is the error policy.invalid.
  static StatusOr<NodePolicy> Load(const Layout& layout);
  // `file` is only for the messages.
  static StatusOr<NodePolicy> Parse(const std::string& file, const std::string& text);

  Status CheckWritable(const std::string& doing) const;
  Status CheckUnit(const std::string& unit, const std::string& doing) const;
  // Checks a service's `command`. `accounts` are the names of its user, and of a group that the
  // user is not in. `place` is the unit's file, with links resolved. Without `command_users`, a
  // command is allowed only where neither `units` nor `folders` would have kept that file out.
  Status CheckCommand(const Strings& accounts, const std::string& place,
                      const std::string& doing) const;
  Status CheckPackage(const std::string& name, const std::string& doing) const;
  // Checks a change of the driver, with its packages, daemons and settings. Without the key
  // `driver`, that is allowed only if the policy limits neither packages, units nor folders.
  Status CheckDriver(const std::string& doing) const;
  bool AllowsReboot() const;
  // Checks a path against `folders`. The caller must have resolved the symbolic links in its
  // parents.
  Status CheckPlace(const std::string& place, const std::string& doing) const;
  // Checks a URL from which the node would download an archive against `artifacts`.
  Status CheckSource(const WebUrl& url, const std::string& doing) const;

 private:
  struct Rule {
    // Where the file has the rule. Unset if it has none, which allows everything.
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
  Rule command_users_;
  Rule artifacts_;
  // Its one pattern is "never", "reload" or "reboot".
  Rule driver_;
};

}  // namespace gpuform::agent

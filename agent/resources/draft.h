// A stack worked out for one node. Each resource adds its part, and only reads the node to do so.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/host/layout.h"
#include "agent/host/package_manager.h"
#include "agent/inspect/existing_toolkit.h"
#include "agent/inspect/tree_scan.h"
#include "common/status.h"
#include "gpuform/internal/facts.pb.h"
#include "gpuform/internal/stored.pb.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform::agent {

// Live paths that belong together, and so make one line of a plan and one check.
struct Goal {
  std::string resource;
  // A noun, for "remove ...".
  std::string what;
  // What the plan says when any of its entries differs.
  std::string summary;
  // Empty if the resource checks it in its own way.
  std::string check;
  std::string subject;
  std::vector<std::pair<std::string, stored::Entry>> entries;
  // The X.Y of the toolkit that it sets aside.
  std::string retires;
  // It differs only because an earlier release wrote the same thing in another form.
  bool is_migration = false;
  // How the node differs. Filled in when the goals are compared with it.
  Strings differences;
};

struct Probe {
  std::string id;
  std::string subject;
  probe::Request request;
  // Stands for inputs that the probe cannot list by itself.
  std::string fingerprint;
  // It is skipped, not failed, if all that it lacks is the driver.
  bool may_lack_driver = false;
  // If set, it is run in place of the request.
  std::function<probe::Result()> run;
};

// Files are named by their paths in a flat toolkit, such as lib/libcudart.so, whatever its layout.
struct ToolkitDraft {
  // Those of the existing toolkit, then those from archives.
  std::vector<const stored::Tree::Part*> Parts() const;
  // Null where there is none.
  const v1::File* Library(const std::string& soname) const;
  const stored::Tree::Part* PartWith(const std::string& file) const;
  Strings Sonames() const;
  // `soname` and all that it loads from this toolkit, with what is needed before what needs it.
  Strings Closure(const std::string& soname) const;
  Strings Components() const;
  std::string Name() const { return "cuda-" + spec.version(); }
  // What is or will be there, which for an existing toolkit need not be the stack's.
  std::string Release() const;
  std::string Fingerprint() const {
    return scan.fingerprint + (existing ? existing->fingerprint : "");
  }
  std::string Header(const std::string& name) const { return path + "/" + include + "/" + name; }
  std::string LibraryFolder() const { return path + "/" + lib; }

  v1::Toolkit spec;
  // Where users find it, and its two folders below that.
  std::string path;
  std::string include = "include";
  std::string lib = "lib64";

  // Set for a toolkit that is not gpuform's own tree, even one that packages are yet to install.
  std::optional<ExistingToolkit> existing;
  // Where its files are until the switch: not its root, if it has been retired and is coming back.
  std::string existing_at;
  // Components that packages will bring. What they hold is only known in outline.
  Strings from_packages;

  // The whole toolkit, or the additions to an existing one; it has no folder if there are none.
  // A part for each artifact, in order. A built tree has one more, for the generated files.
  stored::Tree tree;
  // Of `tree`, unless it is still to be built.
  TreeScan scan;

  bool to_build = false;
  // For each artifact, a tree whose intact copy can be linked; empty to unpack its blob.
  Strings reuse;
  // What others added to the live tree and the new one keeps: its path there, to its old path.
  std::string extras_from;
  std::map<std::string, std::string> extras;
};

struct EnvironmentDraft {
  v1::Python spec;
  stored::Tree tree;
  // Of `tree`, unless it is still to be built.
  TreeScan scan;
  bool to_build = false;
  // How the live tree has drifted, if that is why.
  std::string repairs;
  // For one that is as found: how it differs from its pins.
  Strings differences;
};

struct ServiceDraft {
  v1::Service spec;
  // The unit before the change.
  facts::Subject subject;
  // False for one that only the live stack has.
  bool stays = true;
  // Its variables only move out of its drop-in, so nothing changes for it.
  bool only_migrates = false;
};

// An order that was simulated and found harmless.
struct PackageStep {
  PackageOrder order;
  PackageEffects effects;
};

struct Baselines;

struct Draft {
  enum class Purpose {
    kApply,
    // Is not stopped by unmet requirements, and brings retired toolkits back.
    kRollBack,
    // Judges the trees that are live, damaged or not.
    kVerify,
  };

  enum class Restarts {
    kAllAffected,
    // A node that acts by itself has no budget, so it takes nothing down that serves.
    kOnlyIfDown,
    kNone,
  };

  const ToolkitDraft* Toolkit(const std::string& version) const;
  // Scans a tree in `trees`, once.
  StatusOr<const TreeScan*> Scan(stored::Tree& tree);
  void AddChange(const std::string& resource, const std::string& summary,
                 const Strings& paths = {});

  void AddFinding(v1::Finding::Severity severity, const std::string& id, const std::string& subject,
                  const std::string& summary, const std::string& fix);
  // Null for a path that gpuform does not own.
  const stored::Owned* Owned(const std::string& path) const;
  // Whether what stands at `path` is what gpuform put there.
  bool IsOurs(const std::string& path) const;
  // Asks the package manager, once. Empty on a node that has none.
  StatusOr<const std::map<std::string, std::string>*> InstalledPackages();

  // Given.
  Layout layout;
  Purpose purpose = Purpose::kApply;
  bool hash_all = false;
  // It is the apply of a playbook, and so accepts what differs from the baselines.
  bool accepts_drift = false;
  // It is a repair or a rollback.
  bool restores = false;
  v1::Stack stack;
  // Units to restart in any case.
  Strings must_restart;
  Restarts may_restart = Restarts::kAllAffected;
  stored::Node node;
  // The active generation's.
  v1::Stack live_stack;
  // Every tree that the node has.
  std::vector<stored::Tree> trees;
  probe::Gpus gpus;
  // Null on a node that has none.
  std::shared_ptr<const PackageManager> package_manager;

  // Added by the resources.
  std::vector<ToolkitDraft> toolkits;
  std::vector<EnvironmentDraft> environments;
  std::vector<ServiceDraft> services;
  std::shared_ptr<const Baselines> baselines;
  std::vector<Goal> goals;
  std::vector<stored::Restart> restarts;
  std::vector<stored::CacheSwap> cache_swaps;
  // Their paths are listed only once the trees that they lead to are built.
  std::vector<stored::Carry> carries;
  bool reloads_systemd = false;
  // For each soname that gpuform puts in the loader's cache, the file that it must give.
  std::map<std::string, std::string> registered;
  bool runs_ldconfig = false;
  // The packages that toolkits need, each with a version or "".
  std::map<std::string, std::string> toolkit_packages;
  // Packages are installed before the transaction and removed after it, since it cannot undo them.
  std::vector<PackageStep> installs;
  std::vector<PackageStep> removals;
  // For each retired toolkit, the bridges that still need it.
  std::map<std::string, Strings> borrowers;
  std::vector<stored::Step> steps;
  stored::Node next_node;
  // Its changes, plan, toolkits, bridges and notes.
  v1::Report report;
  std::map<std::string, TreeScan> scans;
  std::optional<std::map<std::string, std::string>> installed_packages;
};

enum class Where {
  // The new toolkits, where they were built.
  kStaged,
  // The environments and the units' settings, in a rehearsal of the switch.
  kRehearsed,
  // All but the running services.
  kLive,
  kServices,
};

inline const std::string& RootOf(const ToolkitDraft& toolkit, Where where) {
  return where == Where::kStaged ? toolkit.tree.folder() : toolkit.path;
}

// Additions to an existing toolkit work only in their place, so they are not probed while staged.
inline bool IsProbed(const ToolkitDraft& toolkit, Where where) {
  return where == Where::kLive || (toolkit.to_build && !toolkit.existing);
}

// What a resource wants verified: checks that it could settle by looking, and probes to run.
struct Checklist {
  void Add(const std::string& id, const std::string& subject, v1::Check::Result result,
           const std::string& evidence);

  std::vector<v1::Check> settled;
  std::vector<Probe> probes;
};

}  // namespace gpuform::agent

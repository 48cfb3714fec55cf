// A stack worked out for one node. Each resource adds its part, and only reads the node to do so.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "agent/host/layout.h"
#include "agent/inspect/tree_scan.h"
#include "common/status.h"
#include "gpuform/internal/probe.pb.h"
#include "gpuform/internal/stored.pb.h"
#include "gpuform/v1/agent.pb.h"

namespace gpuform {

// Live paths that belong together, and so make one line of a plan and one check.
struct Goal {
  std::string resource;
  // A noun, for "remove ...".
  std::string what;
  // What the plan says when any of its entries differs.
  std::string summary;
  std::string check;
  std::string subject;
  std::vector<std::pair<std::string, stored::Entry>> entries;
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
};

struct ToolkitDraft {
  // Null where there is none.
  const v1::File* Library(const std::string& soname) const;
  const stored::Tree::Part* PartWith(const std::string& file) const;
  Strings Sonames() const;
  // `soname` and all that it loads from this toolkit, with what is needed before what needs it.
  Strings Closure(const std::string& soname) const;
  std::string Name() const { return "cuda-" + spec.version(); }

  v1::Toolkit spec;
  // Where users find it.
  std::string path;
  // A part for each artifact, in order. A built tree has one more, for the generated files.
  stored::Tree tree;
  // Of `tree`, unless it is still to be built.
  TreeScan scan;

  bool to_build = false;
  // For each artifact, a tree whose intact copy can be linked; empty to unpack its blob.
  Strings reuse;
  // What others added to the live tree, which the new one keeps.
  std::string extras_from;
  Strings extras;
};

struct Draft {
  enum class Purpose {
    kApply,
    // Returns to a tree that is still there in preference to building one.
    kRollBack,
    // Judges the trees that are live, damaged or not.
    kVerify,
  };

  const ToolkitDraft* Toolkit(const std::string& version) const;
  // Scans a tree in `trees`, once.
  StatusOr<const TreeScan*> Scan(stored::Tree& tree);
  void AddChange(const std::string& resource, const std::string& summary,
                 const Strings& paths = {});

  // Given.
  Layout layout;
  Purpose purpose = Purpose::kApply;
  bool hash_all = false;
  v1::Stack stack;
  stored::Node node;
  // The active generation's.
  v1::Stack live_stack;
  // Every tree that the node has.
  std::vector<stored::Tree> trees;

  // Added by the resources.
  std::vector<ToolkitDraft> toolkits;
  std::vector<Goal> goals;
  // For each soname that gpuform puts in the loader's cache, the file that it must give.
  std::map<std::string, std::string> registered;
  bool runs_ldconfig = false;
  std::vector<stored::Step> steps;
  stored::Node next_node;
  // Its changes, plan, toolkits and bridges.
  v1::Report report;
  std::map<std::string, TreeScan> scans;
};

// Probes run twice: on the new trees where they were built, and again on the live paths.
enum class Where { kStaged, kLive };

inline const std::string& RootOf(const ToolkitDraft& toolkit, Where where) {
  return where == Where::kStaged ? toolkit.tree.folder() : toolkit.path;
}

// What a resource wants verified: checks that it could settle by looking, and probes to run.
struct Checklist {
  void Add(const std::string& id, const std::string& subject, v1::Check::Result result,
           const std::string& evidence);

  std::vector<v1::Check> settled;
  std::vector<Probe> probes;
};

}  // namespace gpuform

// What planning has learnt and decided about one toolkit of the stack.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/inspect/existing_toolkit.h"
#include "agent/inspect/tree_scan.h"
#include "agent/resources/checklist.h"
#include "common/text.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// Files are named by their paths in a flat toolkit, such as lib/libcudart.so, whatever its layout.
struct ToolkitState {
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

// The folder in which the toolkit is probed in that phase.
inline const std::string& RootOf(const ToolkitState& toolkit, VerifyPhase phase) {
  return phase == VerifyPhase::kStaged ? toolkit.tree.folder() : toolkit.path;
}

// Additions to an existing toolkit work only in their place, so they are not probed while staged.
inline bool IsProbed(const ToolkitState& toolkit, VerifyPhase phase) {
  return phase == VerifyPhase::kLive || (toolkit.to_build && !toolkit.existing);
}

}  // namespace gpuform::agent

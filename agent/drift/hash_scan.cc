#include "agent/drift/hash_scan.h"

#include "agent/host/file_system.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/rate_limited_hasher.h"
#include "agent/resources/baselines.h"

namespace gpuform::agent {
namespace {

bool TreeHasSilentDamage(const stored::Tree& tree, RateLimitedHasher& hasher) {
  for (const stored::Tree::Part& part : tree.parts()) {
    for (int i = 0; i < std::min(part.contents().files_size(), part.stamps_size()); ++i) {
      const v1::File& file = part.contents().files(i);
      const std::string path = tree.folder() + "/" + file.path();
      // A file whose metadata has changed is hashed by every scan, and so needs no help from here.
      if (!file.link().empty() || StampOf(path) != part.stamps(i)) continue;
      // Check the stamp again: the file may have been written while it was being hashed.
      if (hasher.Hash(path) != file.sha256() && StampOf(path) == part.stamps(i)) return true;
    }
  }
  return false;
}

// Those files are users', so a sandboxed child reads them.
bool BaselineHasSilentDamage(const BaselineStore& store, const baseline::Item& item,
                             uint32_t mebibytes_per_second) {
  if (item.list_sha256().empty()) return false;
  baseline::Job job;
  job.set_root(item.root());
  job.set_list(store.ReadList(item.list_sha256()).value_or(""));
  job.set_hash_all(true);
  job.set_mebibytes_per_second(mebibytes_per_second);
  const baseline::FileStates recorded = store.ReadStates(item.list_sha256());
  const baseline::FileStates current = RunBaselineJob(job).value_or(baseline::Answer()).states();
  for (int i = 0; i < std::min(recorded.states_size(), current.states_size()); ++i) {
    if (current.stamps(i) == recorded.stamps(i) && current.states(i) != recorded.states(i))
      return true;
  }
  return false;
}

}  // namespace

bool FindSilentDamage(const Layout& layout, const Records& records, uint32_t mebibytes_per_second) {
  const BaselineStore store(layout);
  const baseline::Index index = store.ReadIndex(records.node.changes()).value_or(baseline::Index());
  if (Any(index.items(),
          [&](auto& item) { return BaselineHasSilentDamage(store, item, mebibytes_per_second); }))
    return true;
  RateLimitedHasher hasher(mebibytes_per_second);
  return Any(records.trees, [&](const stored::Tree& tree) {
    const bool is_live =
        Any(records.node.trees(), [&](auto& live) { return live.second == tree.folder(); });
    if (!is_live) return false;
    // An environment's list of files is kept in the tree itself, and not in the records.
    return TreeHasSilentDamage(tree.has_environment() ? LoadFileList(tree).value_or(tree) : tree,
                               hasher);
  });
}

}  // namespace gpuform::agent

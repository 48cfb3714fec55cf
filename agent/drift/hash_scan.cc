#include "agent/drift/hash_scan.h"

#include "agent/host/file_system.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/paced_hasher.h"
#include "agent/resources/baselines.h"

namespace gpuform::agent {
namespace {

bool HasSilentDamage(const stored::Tree& tree, PacedHasher& reader) {
  for (const stored::Tree::Part& part : tree.parts()) {
    for (int i = 0; i < std::min(part.contents().files_size(), part.stamps_size()); ++i) {
      const v1::File& file = part.contents().files(i);
      const std::string path = tree.folder() + "/" + file.path();
      // A file with another stamp is hashed by every check.
      if (!file.link().empty() || StampOf(path) != part.stamps(i)) continue;
      if (reader.Hash(path) != file.sha256() && StampOf(path) == part.stamps(i)) return true;
    }
  }
  return false;
}

bool DiffersSilently(const BaselineStore& store, const baseline::Item& item,
                     uint32_t mebibytes_per_second) {
  if (item.list_sha256().empty()) return false;
  baseline::Job job;
  job.set_root(item.root());
  job.set_list(store.ReadList(item.list_sha256()).value_or(""));
  job.set_hash_all(true);
  job.set_mebibytes_per_second(mebibytes_per_second);
  const baseline::FileStates was = store.ReadStates(item.list_sha256());
  const baseline::FileStates now = RunBaselineJob(job).value_or(baseline::Answer()).states();
  for (int i = 0; i < std::min(was.states_size(), now.states_size()); ++i) {
    if (now.stamps(i) == was.stamps(i) && now.states(i) != was.states(i)) return true;
  }
  return false;
}

}  // namespace

bool FindSilentDamage(const Layout& layout, const Records& records, uint32_t mebibytes_per_second) {
  const BaselineStore store(layout);
  const baseline::Index index = store.ReadIndex(records.node.changes()).value_or(baseline::Index());
  if (Any(index.items(),
          [&](auto& item) { return DiffersSilently(store, item, mebibytes_per_second); }))
    return true;
  PacedHasher reader(mebibytes_per_second);
  return Any(records.trees, [&](const stored::Tree& tree) {
    if (!Any(records.node.trees(), [&](auto& live) { return live.second == tree.folder(); }))
      return false;
    return HasSilentDamage(tree.has_environment() ? ListedTree(tree).value_or(tree) : tree, reader);
  });
}

}  // namespace gpuform::agent

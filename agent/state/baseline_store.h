// The folder /var/lib/gpuform/baselines.
//
// `change-N` is the index that holds once the node has committed N changes, until there is a later
// one. A change writes its index before it begins, so its commit is what brings that into force,
// and an undo has nothing to take back. `HASH.files` is a list that an index names, and
// `HASH.states` spares the next comparison from hashing.
#pragma once

#include <string>

#include "agent/host/layout.h"
#include "common/file.h"
#include "gpuform/internal/baseline.pb.h"

namespace gpuform::agent {

class BaselineStore {
 public:
  explicit BaselineStore(const Layout& layout) : folder_(layout.Baselines()) {}

  bool IsUsed() const;
  // Empty if the node has none. One of a newer format is an error with the id state.newer.
  StatusOr<baseline::Index> ReadIndex(uint32_t changes) const;
  // A FileList, whose hash has been checked.
  StatusOr<std::string> ReadList(const std::string& sha256) const;
  // Empty if there are none.
  baseline::FileStates ReadStates(const std::string& sha256) const;

  // Makes the folder, and waits for other writers. The calls below need the result to be alive.
  StatusOr<Fd> Lock() const;
  Status WriteIndex(uint32_t changes, const baseline::Index& index) const;
  Status RemoveIndex(uint32_t changes) const;
  // Returns its hash.
  StatusOr<std::string> WriteList(const baseline::FileList& list) const;
  Status WriteStates(const std::string& sha256, const baseline::FileStates& states) const;
  // Deletes all that the index in force does not need. No change may be running.
  Status DeleteUnused(uint32_t changes) const;

 private:
  std::string IndexFile(uint32_t changes) const;
  // Empty if there is none.
  std::string IndexInForce(uint32_t changes) const;

  const std::string folder_;
};

}  // namespace gpuform::agent

// Stores baselines: the records of the files and unit settings that gpuform verified but did not
// make. They are files in /var/lib/gpuform/baselines:
//
// change-N      The index that applies once the node has committed N changes, until a later one
//               does. A change writes its index before it begins, so its commit brings the index
//               into force, and an undo has nothing to revert.
// HASH.files    A list of files, which an index names by its hash.
// HASH.states   The last comparison with that list, which saves the next one from hashing.
#pragma once

#include <string>

#include "agent/host/layout.h"
#include "common/file.h"
#include "gpuform/internal/baseline.pb.h"

namespace gpuform::agent {

// In the methods, `changes` is a count of committed changes, as in stored::Node::changes. Readers
// need no lock, since every file is written atomically.
class BaselineStore {
 public:
  explicit BaselineStore(const Layout& layout) : folder_(layout.Baselines()) {}

  // Whether the folder exists.
  bool IsUsed() const;
  // The index in force, or an empty one if the node has none. An index of a newer format is an
  // error with the id state.newer.
  StatusOr<baseline::Index> ReadIndex(uint32_t changes) const;
  // A serialized FileList. Fails if the file does not match its hash.
  StatusOr<std::string> ReadList(const std::string& sha256) const;
  // The saved states of that list's files. Empty if they are missing or damaged.
  baseline::FileStates ReadStates(const std::string& sha256) const;

  // Makes the folder, and waits for other writers. Keep the result while calling the methods below.
  StatusOr<Fd> Lock() const;
  Status WriteIndex(uint32_t changes, const baseline::Index& index) const;
  Status RemoveIndex(uint32_t changes) const;
  // Stores the list unless it is there already, and returns its hash.
  StatusOr<std::string> WriteList(const baseline::FileList& list) const;
  Status WriteStates(const std::string& sha256, const baseline::FileStates& states) const;
  // Deletes all that the index in force does not need. No change may be running.
  Status DeleteUnused(uint32_t changes) const;

 private:
  std::string IndexFile(uint32_t changes) const;
  // The path of the newest index that is not beyond `changes`. Empty if there is none.
  std::string IndexInForce(uint32_t changes) const;

  const std::string folder_;
};

}  // namespace gpuform::agent

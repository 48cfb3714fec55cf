// The node's state.db: tables of protobuf records, by key. Use a Store from one thread; several
// may be open on one file. Every write is durable when it returns.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "common/database/database.h"
#include "gpuform/internal/stored.pb.h"

namespace gpuform::agent {

// Everything that the node has recorded. The node of a missing file is at generation 0.
struct Records {
  // Null for generation 0, and for one that was never made.
  const stored::Generation* Generation(uint32_t number) const;
  // The stack of the active generation. It is empty at generation 0.
  const v1::Stack& LiveStack() const;

  stored::Node node;
  // Present while a change runs, and after one was interrupted.
  std::optional<stored::Journal> journal;
  std::vector<stored::Generation> generations;
  // Oldest first.
  std::vector<stored::Tree> trees;
  std::vector<stored::Evidence> evidence;
};

class Store {
 public:
  // The two formats differ only in the journal, so the file has format 2 only while it holds one.
  // An agent that does not know typed steps then refuses the file, rather than undoing half of a
  // change.
  static constexpr int kFormatAtRest = 1;
  static constexpr int kFormatVersion = 2;

  // Creates the file if it is missing. Refuses one from a newer gpuform.
  static StatusOr<Store> Open(const std::string& path);
  // Reads all of the records in one transaction. A missing file gives empty records, and is not
  // created.
  static StatusOr<Records> Read(const std::string& path);

  // Commits all of the writes in `body`, or none. If the disk fails at the very end, they may be
  // committed in spite of the error.
  Status Atomically(const std::function<Status()>& body) { return database_.Atomically(body); }
  // Makes the last commit durable, in case its writer died before it could.
  Status Sync() const;
  StatusOr<bool> HasJournal();

  // Each Put adds the record, or replaces the one that has the same key.
  Status Put(const stored::Node& node);
  Status Put(const stored::Journal& journal);
  Status Put(const stored::Generation& generation);
  Status Put(const stored::Tree& tree);
  Status ReplaceEvidence(const std::vector<stored::Evidence>& evidence);
  // Copies the database to a new file, which the caller must sync.
  Status CopyTo(const std::string& path);
  Status ClearJournal();
  Status DeleteGeneration(uint32_t number);
  Status DeleteTree(const std::string& folder);

 private:
  explicit Store(Database database) : database_(std::move(database)) {}

  Database database_;
};

}  // namespace gpuform::agent

// The node's state.db: tables of protobuf records, by key. Use a Store from one thread; several
// may be open on one file. Every write is durable when it returns.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "common/status.h"
#include "gpuform/internal/stored.pb.h"

struct sqlite3;

namespace gpuform {

// Everything that the node has recorded. The node of a missing file is at generation 0.
struct Records {
  // Null for generation 0, and for one that was never made.
  const stored::Generation* Generation(uint32_t number) const;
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
  static constexpr int kFormatVersion = 1;

  // Creates the file if it is missing. Refuses one from a newer gpuform.
  static StatusOr<Store> Open(const std::string& path);
  // Creates nothing.
  static StatusOr<Records> Read(const std::string& path);

  // All of the writes in `body`, or none.
  Status Atomically(const std::function<Status()>& body);

  Status Put(const stored::Node& node);
  Status Put(const stored::Journal& journal);
  Status Put(const stored::Generation& generation);
  Status Put(const stored::Tree& tree);
  Status ReplaceEvidence(const std::vector<stored::Evidence>& evidence);
  // To a new file, which is not synced.
  Status CopyTo(const std::string& path);
  Status ClearJournal();
  Status DeleteGeneration(uint32_t number);
  Status DeleteTree(const std::string& folder);

 private:
  Store(sqlite3* database, std::string path);
  static StatusOr<Store> Connect(const std::string& path, int flags);
  // 0 for a file that has no tables yet.
  StatusOr<int> FormatVersion();
  Status Execute(const std::string& sql, const std::vector<std::string>& values = {},
                 const std::function<Status(std::string_view)>& on_row = nullptr);
  Status PutRecord(const char* table, const std::string& key,
                   const google::protobuf::Message& record);
  template <typename Record>
  Status ReadTable(const char* table, std::vector<Record>& records);

  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
  std::string path_;
};

}  // namespace gpuform

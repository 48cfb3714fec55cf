// Turns the parts of a rollout into the columns that store them, and back.
//
// A state folder is private, so there a part is stored whole. In a shared database, whatever may
// hold a secret or would be run by whoever resumes is sealed: requests, addresses with their drain
// commands, reports, and texts that may quote a program's output. The plain column keeps only what
// is needed to show a rollout and to count its hosts.
//
// A `label` names the row. What is sealed under one label cannot be passed off under another.
#pragma once

#include <vector>

#include "controller/records/key.h"
#include "controller/records/sql.h"
#include "gpuform/internal/rollout.pb.h"

namespace gpuform::controller {

// Stands for a text that this controller has no key for.
inline constexpr char kSealedText[] = "(sealed: this controller lacks the records' key)";

// Whether RecordCodec::Decode had no key for the member, and gave only its name and generations.
inline bool IsOutline(const rollout::Member& member) { return member.request() == kSealedText; }

class RecordCodec {
 public:
  struct Columns {
    std::string record;
    std::string sealed;
  };

  // For the records in `sql`, which must outlive it. Without `keys` it seals nothing; with them,
  // even with none, it is for a shared database.
  RecordCodec() = default;
  RecordCodec(const Sql& sql, std::optional<std::vector<RecordsKey>> keys)
      : sql_(&sql), keys_(std::move(keys)) {}

  // The key that seals. Encode and Seal need one, in a shared database.
  void SetKey(std::optional<RecordsKey> key) { key_ = std::move(key); }
  bool CanSeal() const { return !keys_ || key_; }

  // Without a key, only the text of a Schedule can be encoded, and it is stored plain.
  StatusOr<Columns> Encode(rollout::Schedule head, const std::string& label) const;
  StatusOr<Columns> Encode(rollout::Turn turn, const std::string& label) const;
  StatusOr<Columns> Encode(rollout::Entry entry, const std::string& label) const;
  StatusOr<Columns> Encode(const rollout::Member& member, const std::string& label) const;

  // Each reads the columns that Encode made, from `row[0]` and `row[1]`. Without the key, a text is
  // kSealedText, and a member has only its name and generations.
  Status Decode(const Sql::Row& row, const std::string& label, rollout::Schedule& head) const;
  Status Decode(const Sql::Row& row, const std::string& label, rollout::Turn& turn) const;
  Status Decode(const Sql::Row& row, const std::string& label, rollout::Entry& entry) const;
  Status Decode(const Sql::Row& row, const std::string& label, rollout::Member& member) const;

  // For a column that has no plain part. In a state folder, these two change nothing.
  StatusOr<std::string> Seal(const std::string& bytes, const std::string& label) const;
  // The error is records.key if it was sealed with a key that is not here.
  StatusOr<std::string> Unseal(std::string_view sealed, const std::string& label) const;

  Status Parse(std::string_view bytes, google::protobuf::Message& record) const;

 private:
  // `text` is a field of `record`.
  StatusOr<Columns> EncodeText(google::protobuf::Message& record, std::string& text,
                               const std::string& label) const;
  Status DecodeText(std::string_view sealed, const std::string& label, std::string& text) const;

  const Sql* sql_ = nullptr;
  std::optional<std::vector<RecordsKey>> keys_;
  std::optional<RecordsKey> key_;
};

}  // namespace gpuform::controller

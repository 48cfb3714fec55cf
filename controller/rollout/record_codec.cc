#include "controller/rollout/record_codec.h"

#include "common/text.h"

namespace gpuform::controller {
namespace {

// What anyone who can read the database may know of a member.
rollout::Member OutlineOf(const rollout::Member& member) {
  rollout::Member outline;
  outline.mutable_address()->set_name(member.address().name());
  outline.set_selected(member.selected());
  outline.set_from_generation(member.from_generation());
  outline.set_to_generation(member.to_generation());
  return outline;
}

// The scheduler words these waits itself, from nothing but the names of hosts and budgets.
bool IsRoutineWait(rollout::Turn::Wait wait) {
  return wait != rollout::Turn::NOTHING && wait != rollout::Turn::FOR_USER;
}

}  // namespace

StatusOr<RecordCodec::Columns> RecordCodec::EncodeText(google::protobuf::Message& record,
                                                       std::string& text,
                                                       const std::string& label) const {
  std::string sealed;
  if (keys_ && !text.empty()) {
    ASSIGN_OR_RETURN(sealed, Seal(std::exchange(text, ""), label));
  }
  return Columns{record.SerializeAsString(), std::move(sealed)};
}

StatusOr<RecordCodec::Columns> RecordCodec::Encode(rollout::Schedule head,
                                                   const std::string& label) const {
  // A controller with no key has read no secret that it could quote.
  if (!CanSeal()) return Columns{head.SerializeAsString()};
  return EncodeText(head, *head.mutable_reason(), label);
}

StatusOr<RecordCodec::Columns> RecordCodec::Encode(rollout::Turn turn,
                                                   const std::string& label) const {
  if (IsRoutineWait(turn.wait())) return Columns{turn.SerializeAsString()};
  return EncodeText(turn, *turn.mutable_why(), label);
}

StatusOr<RecordCodec::Columns> RecordCodec::Encode(rollout::Entry entry,
                                                   const std::string& label) const {
  return EncodeText(entry, *entry.mutable_error(), label);
}

StatusOr<RecordCodec::Columns> RecordCodec::Encode(const rollout::Member& member,
                                                   const std::string& label) const {
  if (!keys_) return Columns{member.SerializeAsString()};
  ASSIGN_OR_RETURN(std::string sealed, Seal(member.SerializeAsString(), label));
  return Columns{OutlineOf(member).SerializeAsString(), std::move(sealed)};
}

Status RecordCodec::DecodeText(std::string_view sealed, const std::string& label,
                               std::string& text) const {
  if (sealed.empty()) return OkStatus();
  const StatusOr<std::string> plain = Unseal(sealed, label);
  text = plain.value_or(kSealedText);
  return IdOf(plain.status()) == FindingId::kRecordsKey ? OkStatus() : plain.status();
}

Status RecordCodec::Decode(const Sql::Row& row, const std::string& label,
                           rollout::Schedule& head) const {
  RETURN_IF_ERROR(Parse(row[0], head));
  return DecodeText(row[1], label, *head.mutable_reason());
}

Status RecordCodec::Decode(const Sql::Row& row, const std::string& label,
                           rollout::Turn& turn) const {
  RETURN_IF_ERROR(Parse(row[0], turn));
  return DecodeText(row[1], label, *turn.mutable_why());
}

Status RecordCodec::Decode(const Sql::Row& row, const std::string& label,
                           rollout::Entry& entry) const {
  RETURN_IF_ERROR(Parse(row[0], entry));
  return DecodeText(row[1], label, *entry.mutable_error());
}

Status RecordCodec::Decode(const Sql::Row& row, const std::string& label,
                           rollout::Member& member) const {
  if (!keys_) return Parse(row[0], member);
  const StatusOr<std::string> whole = Unseal(row[1], label);
  if (whole.ok()) return Parse(*whole, member);
  if (IdOf(whole.status()) != FindingId::kRecordsKey) return whole.status();
  RETURN_IF_ERROR(Parse(row[0], member));
  // Anyone who can write to the database could have put a drain command in the plain column.
  member = OutlineOf(member);
  member.set_request(kSealedText);
  return OkStatus();
}

StatusOr<std::string> RecordCodec::Seal(const std::string& bytes, const std::string& label) const {
  if (!keys_) return bytes;
  if (!key_) return Refused("this controller lacks the records' key").Id(FindingId::kRecordsKey);
  return key_->Seal(bytes, label);
}

StatusOr<std::string> RecordCodec::Unseal(std::string_view sealed, const std::string& label) const {
  if (!keys_) return std::string(sealed);
  for (const RecordsKey& key : *keys_) {
    if (!key.Fits(sealed)) continue;
    if (std::optional<std::string> plain = key.Open(sealed, label)) return *std::move(plain);
    return sql_->Damaged("a sealed record has been altered");
  }
  return Refused("the rollout was sealed with a key that this controller does not have")
      .Id(FindingId::kRecordsKey)
      .Fix("Apply the playbook again: that takes the rollout's hosts over.");
}

Status RecordCodec::Parse(std::string_view bytes, google::protobuf::Message& record) const {
  if (record.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return OkStatus();
  return sql_->Damaged("a record cannot be read");
}

}  // namespace gpuform::controller

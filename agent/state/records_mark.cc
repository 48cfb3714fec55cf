#include "agent/state/records_mark.h"

#include "agent/host/log.h"
#include "agent/host/reservation.h"
#include "common/file.h"
#include "common/findings.h"
#include "common/newer_format.h"

namespace gpuform::agent {
namespace {

// The file's first line is this prefix and the version. The last v1.ReserveRequest that had records
// follows, with only its id, records and epoch.
constexpr std::string_view kMarkPrefix = "format ";
constexpr uint64_t kMarkFormat = 1;
constexpr size_t kMaxMarkBytes = 8192;

std::string MarkPath(const Layout& layout) { return layout.state + "/records-mark"; }

// Has no records if the file is missing or damaged, so that the next rollout writes it anew.
StatusOr<v1::ReserveRequest> ReadMark(const Layout& layout) {
  const std::string path = MarkPath(layout);
  const std::string text = ReadFile(path).value_or("");
  const size_t end = text.find('\n');
  if (!text.starts_with(kMarkPrefix) || end == std::string::npos) return v1::ReserveRequest();
  const uint64_t format =
      ParseNumber(text.substr(kMarkPrefix.size(), end - kMarkPrefix.size())).value_or(0);
  if (format > kMarkFormat) return NewerThanAgent(path, format, kMarkFormat);
  v1::ReserveRequest mark;
  if (!mark.ParseFromString(text.substr(end + 1)) || mark.records().id().empty()) mark.Clear();
  return mark;
}

Status CheckAgainstMark(const v1::ReserveRequest& mark, const v1::ReserveRequest& request) {
  if (!mark.has_records()) return OkStatus();
  const v1::RecordsMark& had = mark.records();
  const v1::RecordsMark& wanted = request.records();
  if (had.id() == wanted.id()) {
    if (mark.id() != request.id() || mark.epoch() <= request.epoch()) return OkStatus();
    return Refused("another controller has taken this rollout over")
        .Id(FindingId::kRolloutLease)
        .Fix("`gpuform rollout status` shows how it goes on.");
  }
  // Between two state folders the node moves freely, or CI with a fresh folder could not apply.
  const bool is_protected = had.shared() || wanted.shared();
  if (!is_protected || Contains(request.moves_from(), had.id())) return OkStatus();
  return Refused("the host's rollouts are recorded in {}, and this one is in {}", had.place(),
                 wanted.place())
      .Id(FindingId::kRecordsOther)
      .Fix("Use the host's records, or apply again with --switch-records to move it.");
}

// A client that names no records keeps budgets of its own, if any.
Status AdmitUnawareClient(const Layout& layout) {
  ASSIGN_OR_RETURN(const v1::ReserveRequest mark, ReadMark(layout));
  if (!mark.records().shared()) return OkStatus();
  return Refused("the host's rollouts are recorded in {}, and this controller knows of no database",
                 mark.records().place())
      .Id(FindingId::kRecordsOther)
      .Fix("Upgrade gpuform, and set GPUFORM_DATABASE.");
}

}  // namespace

Status AdmitAndMark(const Layout& layout, const v1::ReserveRequest& request, v1::Report& answer) {
  if (!request.has_records()) return AdmitUnawareClient(layout);
  if (request.records().ByteSizeLong() == 0) return OkStatus();
  if (request.records().id().empty() || request.records().ByteSizeLong() > kMaxMarkBytes)
    return Invalid("a reservation's records need an id, and at most {} bytes", kMaxMarkBytes);
  ASSIGN_OR_RETURN(const v1::ReserveRequest old, ReadMark(layout));
  RETURN_IF_ERROR(CheckAgainstMark(old, request));

  v1::ReserveRequest mark;
  mark.set_id(request.id());
  *mark.mutable_records() = request.records();
  mark.set_epoch(request.epoch());
  const std::string bytes = mark.SerializeAsString();
  if (bytes == old.SerializeAsString()) return OkStatus();
  const Status written = WriteFileAtomically(
      MarkPath(layout), Format("{}{}\n{}", kMarkPrefix, kMarkFormat, bytes), 0600);
  if (!written.ok()) {
    const std::string why = "the host cannot note whose records it is in: " + MessageOf(written);
    LogWarning(why);
    *answer.add_findings() = MakeFinding(v1::Finding::WARNING, FindingId::kRecordsOther, "", why,
                                         "", "Correct that. The next apply notes it again.");
  } else if (old.has_records() && old.records().id() != request.records().id()) {
    LogInfo(Printable(Format("its rollouts are now recorded in {}, and no longer in {}",
                             request.records().place(), old.records().place())));
  }
  return OkStatus();
}

void AddRecordsMark(const Layout& layout, v1::Report& report) {
  const StatusOr<v1::ReserveRequest> mark = ReadMark(layout);
  if (!mark.ok() || !mark->has_records()) return;
  *report.mutable_records() = mark->records();
  report.set_reserved(Reservation::IsHeld(layout.ReservationFile(), mark->id()));
}

}  // namespace gpuform::agent

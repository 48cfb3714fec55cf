#include "agent/state/last_change.h"

#include "agent/host/node_lock.h"
#include "common/file.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

// The file's first line is this prefix and `changes_before`. A serialized v1.LastChange follows.
constexpr std::string_view kFormat = "format 1 ";

std::string LastChangePath(const Layout& layout) { return layout.state + "/last-change"; }

struct LastChangeFile {
  // The node's count of changes when this one began. A higher count means that it committed.
  uint64_t changes_before = 0;
  v1::LastChange change;
};

std::optional<LastChangeFile> ReadLastChangeFile(const Layout& layout) {
  const std::string text = ReadFile(LastChangePath(layout)).value_or("");
  const size_t end = text.find('\n');
  if (!text.starts_with(kFormat) || end == std::string::npos) return std::nullopt;
  LastChangeFile saved = {
      ParseNumber(text.substr(kFormat.size(), end - kFormat.size())).value_or(0)};
  if (!saved.change.ParseFromString(text.substr(end + 1))) return std::nullopt;
  return saved;
}

void WriteLastChangeFile(const Layout& layout, const LastChangeFile& saved) {
  WriteFileAtomically(
      LastChangePath(layout),
      Format("{}{}\n{}", kFormat, saved.changes_before, saved.change.SerializeAsString()), 0600)
      .IgnoreError();
}

}  // namespace

void WriteLastChange(const Layout& layout, const Records& records, const v1::LastChange& change) {
  WriteLastChangeFile(layout, {records.node.changes(), change});
}

void MarkOutcomeReceived(const Layout& layout) {
  auto saved = ReadLastChangeFile(layout);
  if (!saved || !saved->change.unheard()) return;
  saved->change.set_unheard(false);
  WriteLastChangeFile(layout, *saved);
}

std::optional<v1::LastChange> ReadLastChange(const Layout& layout, const Records& records,
                                             bool locked) {
  auto saved = ReadLastChangeFile(layout);
  if (!saved) return std::nullopt;
  v1::LastChange& change = saved->change;
  // The journal is gone, so a later recovery has finished what the failed undo left.
  if (change.outcome() == v1::Report::ROLLBACK_FAILED && !records.journal) {
    change.set_outcome(records.node.changes() > saved->changes_before ? v1::Report::CHANGED
                                                                      : v1::Report::ROLLED_BACK);
  }
  if (change.outcome() != v1::Report::OUTCOME_UNSPECIFIED || records.journal) return change;
  if (!locked && !NodeLock::CheckFree(layout.LockFile()).ok()) return change;
  // The change has no outcome and does not run, so its agent has died, unless it ended just after
  // the reads above. Read both again to tell.
  const auto now = Store::Read(layout.Database());
  const auto again = ReadLastChangeFile(layout);
  if (!now.ok() || now->journal || !again) return change;
  if (again->change.SerializeAsString() != change.SerializeAsString()) return again->change;
  const bool committed = now->node.changes() > saved->changes_before;
  change.set_outcome(committed ? v1::Report::CHANGED : v1::Report::ROLLED_BACK);
  if (!committed) {
    *change.add_findings() = MakeFinding(v1::Finding::ERROR, FindingId::kChangeInterrupted, "",
                                         "the agent or its host stopped during the change", "",
                                         "It has been undone. Run the command again.");
  }
  return change;
}

void AddLastChange(const std::optional<v1::LastChange>& change, v1::Report& report) {
  if (!change) return;
  *report.mutable_last_change() = *change;
  if (!change->unheard() || change->outcome() == v1::Report::OUTCOME_UNSPECIFIED) return;
  Strings errors;
  for (const v1::Finding& error : change->findings()) errors.push_back(error.summary());
  *report.add_findings() =
      MakeFinding(v1::Finding::INFO, FindingId::kChangeUnheard, "",
                  Format("{} lost the connection while {}, which ended as: {}", change->actor(),
                         change->doing(),
                         Join(Split(Lower(v1::Report::Outcome_Name(change->outcome())), "_"), " ")),
                  Join(errors, "\n"), "");
}

}  // namespace gpuform::agent

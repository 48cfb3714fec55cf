#include "agent/state/last_change.h"

#include "agent/host/node_lock.h"
#include "common/file.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

// The file is this, the node's count of changes before it on the same line, and a v1.LastChange.
constexpr std::string_view kFormat = "format 1 ";

std::string FileOf(const Layout& layout) { return layout.state + "/last-change"; }

struct Note {
  uint64_t changes_before = 0;
  v1::LastChange change;
};

std::optional<Note> Read(const Layout& layout) {
  const std::string text = ReadFile(FileOf(layout)).value_or("");
  const size_t end = text.find('\n');
  if (!text.starts_with(kFormat) || end == std::string::npos) return std::nullopt;
  Note note = {ParseNumber(text.substr(kFormat.size(), end - kFormat.size())).value_or(0)};
  if (!note.change.ParseFromString(text.substr(end + 1))) return std::nullopt;
  return note;
}

void WriteNote(const Layout& layout, const Note& note) {
  WriteFileAtomically(
      FileOf(layout),
      Format("{}{}\n{}", kFormat, note.changes_before, note.change.SerializeAsString()), 0600)
      .IgnoreError();
}

}  // namespace

void WriteLastChange(const Layout& layout, const Records& records, const v1::LastChange& change) {
  WriteNote(layout, {records.node.changes(), change});
}

void MarkChangeHeard(const Layout& layout) {
  auto note = Read(layout);
  if (!note || !note->change.unheard()) return;
  note->change.set_unheard(false);
  WriteNote(layout, *note);
}

std::optional<v1::LastChange> ReadLastChange(const Layout& layout, const Records& records,
                                             bool locked) {
  auto note = Read(layout);
  if (!note) return std::nullopt;
  v1::LastChange& change = note->change;
  if (change.outcome() == v1::Report::ROLLBACK_FAILED && !records.journal) {
    change.set_outcome(records.node.changes() > note->changes_before ? v1::Report::CHANGED
                                                                     : v1::Report::ROLLED_BACK);
  }
  if (change.outcome() != v1::Report::OUTCOME_UNSPECIFIED || records.journal) return change;
  if (!locked && !NodeLock::CheckFree(layout.LockFile()).ok()) return change;
  // It may have ended since either was read.
  const auto now = Store::Read(layout.Database());
  const auto again = Read(layout);
  if (!now.ok() || now->journal || !again) return change;
  if (again->change.SerializeAsString() != change.SerializeAsString()) return again->change;
  const bool committed = now->node.changes() > note->changes_before;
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

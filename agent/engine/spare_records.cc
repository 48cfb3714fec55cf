#include "agent/engine/spare_records.h"

#include "agent/host/log.h"
#include "common/folder.h"

namespace gpuform {
namespace {

// Through a temporary file, since SQLite syncs no copy that it makes.
Status Copy(const std::string& from, const std::string& to) {
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create(Parent(to)));
  ASSIGN_OR_RETURN(Store store, Store::Open(from));
  RETURN_IF_ERROR(store.CopyTo(scratch.path() + "/copy"));
  ASSIGN_OR_RETURN(PendingFile file, PendingFile::Create(to, 0600));
  RETURN_IF_ERROR(StreamFile(scratch.path() + "/copy",
                             [&](std::string_view data) { return file.Write(data); }));
  return file.Commit();
}

// 0 if it is missing or unreadable.
uint32_t ChangesIn(const std::string& path) {
  return Store::Read(path).value_or(Records()).node.changes();
}

}  // namespace

Status DropSpareRecords(const Layout& layout) {
  if (!Exists(layout.SpareDatabase())) return OkStatus();
  RETURN_IF_ERROR(RemoveTree(layout.SpareDatabase()));
  return SyncFolder(layout.state);
}

void KeepSpareRecords(const Layout& layout) {
  if (Exists(layout.SpareDatabase())) return;
  const auto records = Store::Read(layout.Database());
  if (!records.ok() || records->journal || records->node.changes() == 0) return;
  if (const Status copied = Copy(layout.Database(), layout.SpareDatabase()); !copied.ok())
    LogWarning("cannot keep a spare copy of the records: " + MessageOf(copied));
}

Status CheckRecordsWhole(const Layout& layout, const Records& records) {
  if (records.node.changes() != 0 || !Exists(layout.SpareDatabase()) ||
      PlanRecordsRepair(layout).empty()) {
    return OkStatus();
  }
  return Failed("{} is missing or empty, though gpuform has changed this node", layout.Database())
      .Id("state.corrupt")
      .Fix("`gpuform repair` brings it back. To start afresh, delete {}.", layout.SpareDatabase());
}

std::string PlanRecordsRepair(const Layout& layout) {
  const auto records = Store::Read(layout.Database());
  const bool damaged = IdOf(records.status()) == "state.corrupt";
  const bool emptied = records.ok() && records->node.changes() == 0 && !records->journal;
  if (!damaged && !emptied) return "";
  if (ChangesIn(layout.SpareDatabase()) != 0) {
    return Format("bring back {}, which is {}, from its spare copy", layout.Database(),
                  damaged ? "damaged" : "missing or empty");
  }
  if (emptied) return "";
  return Format(
      "set aside {}, which is damaged and has no spare copy; the node then follows no "
      "playbook until one is applied",
      layout.Database());
}

Status RestoreRecords(const Layout& layout) {
  if (PlanRecordsRepair(layout).empty()) return OkStatus();
  std::string kept = layout.Database() + ".damaged";
  while (Exists(kept)) kept += "+";
  // SQLite would play an old rollback journal into the new file.
  for (const char* part : {"-journal", ""}) {
    if (Exists(layout.Database() + part))
      RETURN_IF_ERROR(Rename(layout.Database() + part, kept + part));
  }
  if (ChangesIn(layout.SpareDatabase()) == 0) return DropSpareRecords(layout);
  return Copy(layout.SpareDatabase(), layout.Database());
}

}  // namespace gpuform

#include "agent/state/spare_records.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/cleanup/cleanup.h"
#include "agent/host/log.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Copies the records at `from` over `to` in one rename, just before which it calls `before_rename`.
Status CopyDatabase(const std::string& from, const std::string& to,
                    const std::function<Status()>& before_rename = OkStatus) {
  // Always the same name, so that copies which are cut short do not pile up.
  const std::string copy = Parent(to) + "/state.copy";
  const auto remove_copy = [&] {
    for (const std::string& path : {copy + "-journal", copy}) {
      if (Exists(path)) unlink(path.c_str());
    }
  };
  remove_copy();
  const absl::Cleanup cleanup = remove_copy;
  ASSIGN_OR_RETURN(Store store, Store::Open(from));
  RETURN_IF_ERROR(store.CopyTo(copy));
  {
    // SQLite syncs no copy that it makes.
    ASSIGN_OR_RETURN(const Fd fd, OpenFile(copy, O_RDONLY));
    if (fchmod(fd.get(), 0600) != 0 || fsync(fd.get()) != 0)
      return SystemError("cannot write {}", to);
  }
  RETURN_IF_ERROR(before_rename());
  return Rename(copy, to);
}

// Keeps a damaged database under a second name. A hard link is used so that `path` is never missing
// before its replacement is ready.
Status KeepDamaged(const std::string& path) {
  std::string kept = path + ".damaged";
  while (Exists(kept)) kept += "+";
  // SQLite would play an old rollback journal into the new file.
  if (Exists(path + "-journal")) RETURN_IF_ERROR(Rename(path + "-journal", kept + "-journal"));
  if (link(path.c_str(), kept.c_str()) == 0 || errno == ENOENT) return OkStatus();
  return SystemError("cannot keep {} as {}", path, kept);
}

// The count of committed changes in a database. 0 if it is missing or unreadable.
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
  if (const Status copied = CopyDatabase(layout.Database(), layout.SpareDatabase()); !copied.ok())
    LogWarning("cannot keep a spare copy of the records: " + MessageOf(copied));
}

Status CheckRecordsNotLost(const Layout& layout, const Records& records) {
  if (records.node.changes() != 0 || !Exists(layout.SpareDatabase()) ||
      DescribeRecordsRepair(layout).empty()) {
    return OkStatus();
  }
  return Failed("{} is missing or empty, though gpuform has changed this node", layout.Database())
      .Id(FindingId::kStateCorrupt)
      .Fix("`gpuform repair` brings it back. Keep {}: without it nothing can be rolled back.",
           layout.SpareDatabase());
}

std::string DescribeRecordsRepair(const Layout& layout) {
  const auto records = Store::Read(layout.Database());
  const bool damaged = IdOf(records.status()) == FindingId::kStateCorrupt;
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
  if (DescribeRecordsRepair(layout).empty()) return OkStatus();
  const std::string path = layout.Database();
  if (ChangesIn(layout.SpareDatabase()) != 0)
    return CopyDatabase(layout.SpareDatabase(), path, [&] { return KeepDamaged(path); });
  RETURN_IF_ERROR(DropSpareRecords(layout));
  RETURN_IF_ERROR(KeepDamaged(path));
  RETURN_IF_ERROR(RemoveTree(path));
  return SyncFolder(layout.state);
}

}  // namespace gpuform::agent

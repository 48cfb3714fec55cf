// Lists an environment's packages, and what was changed there by hand.
#include <unordered_set>

#include "agent/diagnose/examination.h"
#include "agent/host/file_sorting.h"
#include "agent/host/file_system.h"
#include "agent/inspect/direct_url.h"
#include "agent/inspect/environment_scan.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// What was put outside site-packages by hand, such as settings or a script that starts the server.
Status ListStrays(const Examination& exam, facts::Inventory& inventory) {
  std::unordered_set<std::string> installed;
  for (const Distribution& one : exam.python.distributions) {
    for (const Distribution::File& file : one.files) {
      if (file.path.starts_with("../../../")) installed.insert(file.path.substr(9));
    }
  }
  const std::string& prefix = exam.python.location.prefix;
  const auto maker_of = [&](const std::string& name, const struct stat& info) {
    if (installed.contains(name) || name == "lib" || IsVenvsOwnFile(name) || IsByProduct(name))
      return Maker::kOwn;
    if (S_ISDIR(info.st_mode)) return Maker::kUndecided;
    const bool is_entry_point_of_checkout =
        Parent(name) == "bin" &&
        StrContains(ReadFile(prefix + "/" + name, 400).value_or(""), "\nsys.exit(");
    return is_entry_point_of_checkout ? Maker::kOwn : Maker::kOther;
  };
  ASSIGN_OR_RETURN(const SortedFiles sorted, SortFiles(prefix, maker_of));
  for (const std::string& name : sorted.other)
    inventory.add_strays(name + ", which belongs to no package");
  return OkStatus();
}

// Where it came from, if not from an index.
std::string OriginOf(const Distribution& distribution) {
  if (ReadValue(distribution.folder + "/INSTALLER") == "conda") return "conda";
  return ReadDirectUrl(distribution.folder).url;
}

}  // namespace

StatusOr<facts::Answer> ListInventory(const facts::Job& job) {
  ASSIGN_OR_RETURN(PythonLocation location, LocatePython(job.subject().python()));
  std::erase_if(location.sites, [&](auto& site) { return !IsWithin(site, location.prefix); });
  Examination exam(job, PythonEnvironment::Read(location));
  const bool names_only = job.names_only();
  if (!names_only) FindPythonFaults(exam);
  if (!names_only) FindRecordFaults(exam);
  facts::Answer answer;
  facts::Inventory& inventory = *answer.mutable_inventory();
  inventory.set_python(location.version);
  inventory.mutable_sites()->Assign(location.sites.begin(), location.sites.end());
  std::unordered_set<std::string> owned;
  for (const Distribution& one : exam.python.distributions) {
    facts::Inventory::Package& package = *inventory.add_packages();
    package.set_name(one.name);
    package.set_version(one.version);
    package.set_checkout(one.checkout);
    if (names_only) continue;
    package.set_origin(OriginOf(one));
    if (!exam.builds[&one].majors.empty()) package.set_cuda(exam.builds[&one].Text());
    for (const Distribution::File& file : one.files) {
      for (std::string path = one.site + "/" + file.path;
           path.size() > one.site.size() && owned.insert(path).second;)
        path = Parent(path);
    }
  }
  if (names_only) return answer;
  for (const std::string& site : location.sites) {
    RETURN_IF_ERROR(Walk(site, [&](const std::string& name, const struct stat&) {
      const bool is_incidental = StrContains(name, "__pycache__") || name.ends_with("-info") ||
                                 name.starts_with("_virtualenv.") ||
                                 name.starts_with("__editable__");
      const bool is_owned = owned.contains(site + "/" + name);
      if (!is_owned && !is_incidental) exam.edits.push_back(name + ", which belongs to no package");
      return is_owned && !is_incidental;
    }));
  }
  if (location.kind != "conda" && location.kind != "system") {
    if (const Status listed = ListStrays(exam, inventory); !listed.ok())
      inventory.add_strays("what cannot be read: " + MessageOf(listed));
  }
  for (const auto& [path, why] : exam.python.unreadable)
    exam.edits.push_back("what cannot be read: " + why);
  inventory.mutable_edits()->Assign(exam.edits.begin(), exam.edits.end());
  return answer;
}

}  // namespace gpuform::agent

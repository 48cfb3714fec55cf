// Lists an environment's packages, and what was changed there by hand.
#include <unordered_set>

#include "agent/diagnose/subject_faults.h"
#include "agent/host/file_classifier.h"
#include "agent/host/file_system.h"
#include "agent/inspect/asked_packages.h"
#include "agent/inspect/direct_url.h"
#include "agent/inspect/environment_scan.h"
#include "agent/inspect/writable_folders.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Lists what was put into a venv outside site-packages by hand, such as settings or a start script.
Status ListStrays(const SubjectContext& context, facts::Inventory& inventory) {
  std::unordered_set<std::string> installed;
  for (const Distribution& one : context.python.distributions) {
    for (const Distribution::File& file : one.files) {
      // A RECORD names such a file by the way up from lib/pythonX.Y/site-packages.
      constexpr std::string_view kToPrefix = "../../../";
      if (file.path.starts_with(kToPrefix)) installed.insert(file.path.substr(kToPrefix.size()));
    }
  }
  const std::string& prefix = context.python.location.prefix;
  const auto maker_of = [&](const std::string& name, const struct stat& info) {
    if (installed.contains(name) || name == "lib" || IsCreatedByVenv(name) || IsByProduct(name))
      return FileOrigin::kOwn;
    if (S_ISDIR(info.st_mode)) return FileOrigin::kUndecided;
    const bool is_entry_point_of_checkout =
        Parent(name) == "bin" &&
        StrContains(ReadFile(prefix + "/" + name, 400).value_or(""), "\nsys.exit(");
    return is_entry_point_of_checkout ? FileOrigin::kOwn : FileOrigin::kOther;
  };
  ASSIGN_OR_RETURN(const ClassifiedFiles sorted, ClassifyFiles(prefix, maker_of));
  for (const std::string& name : sorted.other)
    inventory.add_strays(name + ", which belongs to no package");
  return OkStatus();
}

// Where a package came from. Empty if from an index.
std::string OriginOf(const Distribution& distribution) {
  if (ReadTrimmed(distribution.folder + "/INSTALLER") == "conda") return "conda";
  return ReadDirectUrl(distribution.folder).url;
}

// Every file that a RECORD or conda names, and the folders above each.
std::unordered_set<std::string> RecordedPaths(const PythonEnvironment& python) {
  std::unordered_set<std::string> paths;
  for (const auto* packages : {&python.distributions, &python.conda_packages}) {
    for (const Distribution& one : *packages) {
      for (const Distribution::File& file : one.files) {
        std::string path = one.site + "/" + file.path;
        while (path.size() > one.site.size() && paths.insert(path).second) path = Parent(path);
      }
    }
  }
  return paths;
}

// Whether Python or an installer makes such a file without recording it.
bool IsUnrecordedByDesign(const std::string& name) {
  return StrContains(name, "__pycache__") || name.ends_with("-info") ||
         name.starts_with("_virtualenv.") || name.starts_with("__editable__");
}

// Lists the files in site-packages that were edited or added by hand.
Status ListEdits(const SubjectContext& context, facts::Inventory& inventory) {
  inventory.mutable_edits()->Assign(context.edits.begin(), context.edits.end());
  const std::unordered_set<std::string> recorded = RecordedPaths(context.python);
  const WritableFolders writable(context.python.location.prefix);
  for (const std::string& site : context.python.location.sites) {
    // The walk enters only recorded folders, so an added folder takes one line.
    RETURN_IF_ERROR(Walk(site, [&](const std::string& name, const struct stat&) {
      if (IsUnrecordedByDesign(name) || writable.Holds(site, name)) return false;
      if (recorded.contains(site + "/" + name)) return true;
      inventory.add_edits(name + ", which belongs to no package");
      return false;
    }));
  }
  for (const auto& [path, why] : context.python.unreadable)
    inventory.add_edits("what cannot be read: " + why);
  return OkStatus();
}

}  // namespace

StatusOr<facts::Answer> ListInventory(const facts::Job& job) {
  ASSIGN_OR_RETURN(PythonLocation location, LocatePython(job.subject().python()));
  // Packages that a venv shares with the system are not its own.
  std::erase_if(location.sites, [&](auto& site) { return !IsWithin(site, location.prefix); });
  SubjectContext context(job, PythonEnvironment::Read(location));
  if (!job.names_only()) {
    // These fill `builds` and `edits`. Their findings are not wanted here.
    FindPythonFaults(context);
    FindRecordFaults(context);
  }
  facts::Answer answer;
  facts::Inventory& inventory = *answer.mutable_inventory();
  inventory.set_python(location.version);
  inventory.mutable_sites()->Assign(location.sites.begin(), location.sites.end());
  const auto asked = job.names_only() ? std::set<std::string>() : FindAskedPackages(context.python);
  for (const Distribution& one : context.python.distributions) {
    facts::Inventory::Package& package = *inventory.add_packages();
    package.set_name(one.name);
    package.set_version(one.version);
    package.set_version_in_metadata(one.version_in_metadata);
    package.set_checkout(one.checkout);
    package.set_asked(asked.contains(one.name));
    if (job.names_only()) continue;
    package.set_origin(OriginOf(one));
    if (!context.builds[&one].majors.empty()) package.set_cuda(context.builds[&one].Text());
  }
  if (job.names_only()) return answer;
  RETURN_IF_ERROR(ListEdits(context, inventory));
  // The prefix of conda's or the system's Python holds much that no RECORD names.
  if (location.kind != "conda" && location.kind != "system") {
    if (const Status listed = ListStrays(context, inventory); !listed.ok())
      inventory.add_strays("what cannot be read: " + MessageOf(listed));
  }
  return answer;
}

}  // namespace gpuform::agent

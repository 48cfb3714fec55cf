#include "agent/drift/drift_explainer.h"

#include <sys/stat.h>

#include "agent/drift/drop_in_explainer.h"
#include "agent/drift/environment_explainer.h"
#include "agent/host/entry.h"
#include "agent/inspect/loader_config.h"
#include "agent/resources/baselines.h"
#include "agent/resources/units.h"
#include "agent/verifying/outside_drift.h"
#include "common/findings.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

using Edit = v1::Drift::Edit;

// The most files that a drift lists.
constexpr int kMaxPaths = 10;
constexpr char kDpkgStatus[] = "/var/lib/dpkg/status";

// Empty for an entry that is neither a link nor an alternative.
std::string LinkTargetOf(const stored::Entry& entry) {
  return entry.has_alternative() ? entry.alternative().target() : entry.link();
}

// The file's ctime in milliseconds. For a file that is gone it is that of the nearest folder above
// it, which the removal changed.
int64_t ChangeTime(const std::string& path) {
  struct stat info{};
  if (lstat(path.c_str(), &info) != 0) return path == Parent(path) ? 0 : ChangeTime(Parent(path));
  return info.st_ctim.tv_sec * 1000 + info.st_ctim.tv_nsec / 1'000'000;
}

// The first few lines of `text` that are neither comments nor also in `other`.
std::string LinesOnlyIn(const std::string& text, const std::string& other = "") {
  Strings lines = Split(text, "\n");
  const Strings others = Split(other, "\n");
  std::erase_if(lines, [&](auto& line) { return Contains(others, line) || line.starts_with('#'); });
  return JoinSome(lines);
}

// Explains one drift finding, from the failed checks that have its subject. Use it once.
class DriftExplainer {
 public:
  DriftExplainer(const Records& records, const NodePlan& plan, const v1::Report& status)
      : records_(records), plan_(plan), status_(status) {}

  DriftDetail Explain(const v1::Finding& finding) && {
    v1::Drift& drift = detail_.drift;
    drift.set_id(finding.id());
    drift.set_subject(finding.subject());
    drift.set_repairable(true);
    for (const v1::Check& check : status_.checks()) {
      if (check.result() == v1::Check::FAIL && check.subject() == finding.subject())
        ExplainCheck(check);
    }
    if (finding.id() == FindingId::kDriftDriver) ExplainDriver(finding);
    if (drift.summary().empty()) detail_.AddSummary(finding.summary());
    for (const std::string& path : detail_.changed_paths) {
      drift.set_changed_at(std::max(drift.changed_at(), ChangeTime(path)));
      if (drift.paths_size() < kMaxPaths) drift.add_paths(Printable(path));
    }
    drift.set_path_count(detail_.changed_paths.size());
    return std::move(detail_);
  }

 private:
  void ExplainCheck(const v1::Check& check) {
    const std::string& id = check.id();
    for (const DesiredPaths& desired : plan_.desired_paths) {
      if (desired.check == id && Printable(desired.subject) == check.subject())
        ExplainPaths(desired);
    }
    ExplainToolkitCheck(check);
    if (id == CheckId::kPythonFiles || id == CheckId::kPythonPackages) {
      for (const EnvironmentState& environment : plan_.state.environments) {
        if (environment.spec.path() == check.subject()) ExplainEnvironment(environment, detail_);
      }
    }
    for (const ForeignPart& part : plan_.state.foreign_parts) {
      if (part.Check() == id && part.Subject() == check.subject()) ExplainBaseline(part);
    }
    if (id == CheckId::kLoaderCache) ExplainLoaderCache(check);
    if (id == CheckId::kServiceEnvironment) ExplainUnitSettings(check);
    if (id == CheckId::kToolkitRetired)
      detail_.changed_paths.push_back(plan_.layout().prefix + "/" + check.subject());
    if (id == CheckId::kPackagesInstalled) ExplainRemovedPackage(check.subject());
  }

  void ExplainToolkitCheck(const v1::Check& check) {
    // The subject is cuda-X.Y, or cuda-X.Y/COMPONENT for a bridge.
    const std::string name = check.subject().substr(0, check.subject().find('/'));
    for (const ToolkitState& toolkit : plan_.state.toolkits) {
      if (toolkit.Name() != name) continue;
      if (check.id() == CheckId::kToolkitFiles) ExplainToolkitFiles(toolkit);
      if (check.id() == CheckId::kToolkitComponents) ExplainComponents(toolkit, check);
      if (check.id() == CheckId::kHeaderBridge) ExplainBridge(toolkit, check);
    }
  }

  void ExplainRemovedPackage(const std::string& package) {
    detail_.AddSummary(Format("the package {} was removed", package));
    detail_.AddValues(package, "");
    detail_.AddEdit(Edit::REMOVE, {"stack", "packages"}, JsonString(package));
    if (Exists(kDpkgStatus)) detail_.changed_paths.emplace_back(kDpkgStatus);
  }

  // gpuform did not make a part that has a baseline, so it has nothing to restore it from.
  void ExplainBaseline(const ForeignPart& part) {
    detail_.AddSummary(part.difference);
    detail_.drift.set_repairable(false);
    detail_.changed_paths = part.changed_paths;
    if (!part.HasFiles()) return;
    detail_.touched_names.push_back(part.path);
    // Among many file names, some would match an unrelated finding.
    if (part.changed_paths.size() >= kMaxPaths) return;
    for (const std::string& path : part.changed_paths)
      detail_.touched_names.push_back(BaseName(path));
  }

  // Compares each link, folder and small file of `desired` with what stands at its path.
  void ExplainPaths(const DesiredPaths& desired) {
    Strings sentences;
    for (const auto& [entry_path, wanted] : desired.entries) {
      const stored::Entry current = ReadEntry(entry_path).value_or(stored::Entry());
      // A missing folder is already explained by the entries in it.
      if (SameEntry(current, wanted) || (wanted.has_folder() && IsAbsent(current))) continue;
      const std::string path = wanted.has_alternative() ? wanted.alternative().link() : entry_path;
      detail_.changed_paths.push_back(entry_path);
      detail_.touched_names.push_back(path);
      const std::string sentence = IsAbsent(current)
                                       ? DescribeMissing(desired, path, wanted)
                                       : DescribeChanged(desired, path, wanted, current);
      if (!sentence.empty()) sentences.push_back(sentence);
    }
    detail_.AddSummary(JoinSome(sentences));
    if (desired.resource != "loader") return;
    for (const auto& [soname, path] : plan_.state.loader.registered)
      detail_.touched_names.push_back(soname);
  }

  // The three Describe functions return a sentence for the summary, which may be empty, and add the
  // values and the edits themselves.
  std::string DescribeMissing(const DesiredPaths& desired, const std::string& path,
                              const stored::Entry& wanted) {
    const std::string lines = LinesOnlyIn(wanted.file().content());
    // gpuform never wrote this file: someone else's file did the same job, and no longer does.
    if (wanted.has_file() && plan_.snapshot().Owned(path) == nullptr) {
      if (desired.resource != "loader") return "";
      detail_.changed_paths.back() = Parent(path);
      return "the loader's configuration no longer names " + lines;
    }
    if (desired.resource == kServiceResource && Parent(path).ends_with(".wants"))
      return desired.subject + " is disabled, so it no longer starts at boot";
    // A mask that was never written is wanted for a drop-in that has appeared in another folder.
    if (desired.resource == kServiceResource && wanted.has_link())
      return DescribeOverride(desired, path);
    // A service's files may hold secrets.
    if (desired.resource != "service") detail_.AddValues(LinkTargetOf(wanted) + lines, "");
    return path + " was removed";
  }

  std::string DescribeChanged(const DesiredPaths& desired, const std::string& path,
                              const stored::Entry& wanted, const stored::Entry& current) {
    if (wanted.has_file() && current.has_file())
      return DescribeEdited(desired, path, wanted.file().content(), current.file().content());
    if (desired.resource == kServiceResource && wanted.link() == kMask)
      return DescribeOverride(desired, path);
    if (desired.resource == kServiceResource && current.link() == kMask) return path + " is masked";
    const std::string from = LinkTargetOf(wanted);
    const std::string to = LinkTargetOf(current);
    detail_.AddValues(from, to);
    const bool is_repointed = !from.empty() && !to.empty() && from != to;
    if (!is_repointed) return path + " was replaced";
    if (path == plan_.layout().DefaultToolkit()) SuggestDefaultToolkit();
    // A drift must read the same on every host, and each host numbers its trees differently.
    if (IsWithin(from, plan_.layout().Trees())) return path + " leads elsewhere";
    return Format("{} leads to {}, not {}", path, to, from);
  }

  static std::string DescribeOverride(const DesiredPaths& desired, const std::string& mask) {
    return Format("the drop-in {} of {} is not set aside", BaseName(mask), desired.subject);
  }

  std::string DescribeEdited(const DesiredPaths& desired, const std::string& path,
                             const std::string& wanted, const std::string& current) {
    if (wanted == current) return path + " has another mode or owner";
    if (desired.resource != "service") {
      detail_.AddValues(LinesOnlyIn(wanted, current), LinesOnlyIn(current, wanted));
      return path + " was edited";
    }
    // The lines of a unit are not shown, since its command may hold a secret.
    if (path == OwnUnitFileOf(plan_.layout(), desired.subject)) return path + " was edited";
    // The drop-in repeats the unit's own PATH, so it can go out of date without being touched.
    const stored::Owned* owned = plan_.snapshot().Owned(path);
    if (owned != nullptr && owned->entry().file().content() == current) {
      return Format("{} now sets another PATH, and gpuform's drop-in still has the old one",
                    desired.subject);
    }
    ExplainDropIn(plan_.state.toolkits, path, wanted, current, detail_);
    return "";
  }

  // Suggests the edits that make the toolkit to which /usr/local/cuda now leads the default.
  void SuggestDefaultToolkit() {
    const auto real = RealPath(plan_.layout().DefaultToolkit());
    if (!real) return;
    std::string version;
    for (const std::string& folder : Glob(plan_.layout().Toolkit("*.*"))) {
      const std::string name = folder.substr(plan_.layout().Toolkit("").size());
      if (RealPath(folder) == real && Version::Of(name).size() == 2) version = name;
    }
    for (const ToolkitState& toolkit : plan_.state.toolkits) {
      if (RealPath(toolkit.path) == real) version = toolkit.spec.version();
    }
    if (version.empty() || version == plan_.stack().default_toolkit()) return;
    if (plan_.Toolkit(version) == nullptr) {
      detail_.AddEdit(Edit::ADD, {"stack", "toolkits"},
                      Format(R"({{"version":"{}","source":"existing"}})", version));
    }
    detail_.AddEdit(Edit::SET, {"stack", "default_toolkit"}, JsonString(version));
  }

  void ExplainToolkitFiles(const ToolkitState& toolkit) {
    const std::vector<Damage>& damage = toolkit.scan.damage;
    detail_.AddSummary(IsFolder(toolkit.tree.folder())
                           ? Format("in {}, {}", toolkit.path, DescribeDamage(damage))
                           : Format("the files of {} were removed", toolkit.path));
    detail_.touched_names.push_back(toolkit.path);
    for (const Damage& one : damage) {
      detail_.changed_paths.push_back(toolkit.tree.folder() + "/" + one.path);
      if (damage.size() < kMaxPaths) detail_.touched_names.push_back(BaseName(one.path));
    }
  }

  void ExplainComponents(const ToolkitState& toolkit, const v1::Check& check) {
    if (IsFolder(toolkit.path)) {
      detail_.AddSummary(Format("{} is no longer whole: {}", toolkit.path, check.evidence()));
    } else {
      detail_.AddSummary(toolkit.path + " was removed");
      detail_.AddValues("CUDA " + toolkit.spec.release(), "");
    }
    detail_.changed_paths.push_back(toolkit.path);
    detail_.touched_names.push_back(toolkit.path);
    if (toolkit.spec.source() == "existing") detail_.drift.set_repairable(false);
  }

  void ExplainBridge(const ToolkitState& toolkit, const v1::Check& check) {
    detail_.AddSummary(Format("in {}'s bridge of {}, {}", toolkit.path, BaseName(check.subject()),
                              check.evidence()));
    for (const v1::Bridge& bridge : status_.bridges()) {
      if (Format("cuda-{}/{}", bridge.toolkit(), bridge.component()) != check.subject()) continue;
      const ToolkitState& donor = *plan_.Toolkit(bridge.donor());
      for (const std::string& header : bridge.headers()) {
        const auto real = RealPath(toolkit.Header(header));
        if (real && real == RealPath(donor.Header(header))) continue;
        // If the link is as gpuform made it, it is the donor that has lost the header.
        const bool donor_lost_it = ReadLink(toolkit.Header(header)) == donor.Header(header);
        detail_.changed_paths.push_back((donor_lost_it ? donor : toolkit).Header(header));
        detail_.touched_names.push_back(header);
        if (donor_lost_it && donor.existing) detail_.drift.set_repairable(false);
      }
      detail_.AddValues("links into " + donor.path, "");
    }
  }

  void ExplainLoaderCache(const v1::Check& check) {
    const std::string file = plan_.layout().LoaderCache();
    const LoaderCache cache = ReadLoaderCache(file).value_or(LoaderCache());
    detail_.changed_paths.push_back(file);
    Strings sentences;
    Strings missing;
    for (const auto& [soname, wanted] : plan_.state.loader.registered) {
      const auto cached = cache.find(soname);
      if (cached == cache.end()) {
        detail_.touched_names.push_back(soname);
        missing.push_back(soname);
        continue;
      }
      const std::string& given = cached->second;
      if (given == wanted || RealPath(given) == RealPath(wanted)) continue;
      detail_.touched_names.push_back(soname);
      const std::string conf = FindConfListing(plan_.layout().LoaderMainConf(), Parent(given));
      if (sentences.empty()) detail_.AddValues(wanted, given);
      sentences.push_back(Format("{} now comes from {}{}", soname, Parent(given),
                                 conf.empty() ? "" : Format(", which {} names", conf)));
      if (!conf.empty()) AddOnce(detail_.changed_paths, conf);
    }
    if (!missing.empty()) sentences.push_back("the loader no longer finds " + JoinSome(missing));
    detail_.AddSummary(JoinSome(sentences));
    ExplainShadowing(check);
  }

  // The cache's check is diagnosed as shadowing when someone else's conf file sorts before
  // gpuform's. Running ldconfig would not help then, and gpuform edits nobody else's file.
  void ExplainShadowing(const v1::Check& check) {
    const bool is_shadowed = Any(status_.findings(), [&](const v1::Finding& finding) {
      return finding.id() == FindingId::kLoaderShadowed && finding.subject() == check.subject();
    });
    if (!is_shadowed) return;
    detail_.drift.set_repairable(false);
    for (const v1::Finding& finding : status_.findings()) {
      if (finding.id() == FindingId::kLoaderShadowed && finding.waived().empty())
        detail_.AddWaiverEdit(FindingId::kLoaderShadowed, finding.subject());
    }
  }

  // The unit would start with other variables or another interpreter than the playbook's.
  void ExplainUnitSettings(const v1::Check& check) {
    const std::string& unit = check.subject();
    // The drop-in's check comes first. If it found a change to describe, that is the cause.
    if (!detail_.drift.summary().empty()) return;
    detail_.AddSummary(Format("{} would not run as it was verified: {}", unit,
                              Join(Split(check.evidence(), "\n"))));
    // If it only found that the unit needs a drop-in and has none yet, a repair can write one.
    const bool needs_drop_in = !detail_.changed_paths.empty();
    detail_.changed_paths.clear();
    for (const ServiceState& service : plan_.state.services) {
      if (service.spec.unit() != unit) continue;
      detail_.changed_paths =
          Glob(Format("{}/systemd/system/{}.d/*.conf", plan_.layout().etc, unit));
      if (service.subject.unit().has_file())
        detail_.changed_paths.push_back(service.subject.unit().file());
    }
    detail_.drift.set_repairable(needs_drop_in);
    if (!needs_drop_in) detail_.AddWaiverEdit(FindingId::kServiceEnvironment, unit);
  }

  // A node that repairs itself puts back the driver's settings, and nothing else of it.
  void ExplainDriver(const v1::Finding& finding) {
    const bool is_of_settings = Any(plan_.desired_paths, [&](const DesiredPaths& desired) {
      return desired.check == CheckId::kDriverSettings && desired.subject == finding.subject();
    });
    if (is_of_settings) return;
    detail_.drift.set_repairable(false);
    if (finding.subject() != kDriverSubject) {
      if (detail_.drift.summary().empty())
        detail_.AddSummary(Format("{}: {}", finding.summary(), finding.cause()));
      return;
    }
    const auto change = FindDriverChange(plan_.layout(), records_);
    if (!change) return;
    detail_.AddValues(change->module, change->libraries);
    detail_.changed_paths = change->files;
  }

  const Records& records_;
  const NodePlan& plan_;
  const v1::Report& status_;
  DriftDetail detail_;
};

}  // namespace

std::vector<DriftDetail> ExplainDrifts(const Records& records, const NodePlan& plan,
                                       const v1::Report& status) {
  std::vector<DriftDetail> details;
  for (const v1::Finding& finding : status.findings()) {
    const auto has_same_id = [&](const DriftDetail& one) { return one.drift.id() == finding.id(); };
    const bool is_explained = Any(details, [&](const DriftDetail& one) {
      return has_same_id(one) && one.drift.subject() == finding.subject();
    });
    if (!IsDrift(finding) || is_explained) continue;
    DriftDetail detail = DriftExplainer(records, plan, status).Explain(finding);
    // The cache is checked after the files from which ldconfig builds it.
    const bool only_reflects_configuration = finding.subject() == plan.layout().LoaderCache() &&
                                             detail.drift.repairable() && Any(details, has_same_id);
    if (!only_reflects_configuration) details.push_back(std::move(detail));
  }
  return details;
}

}  // namespace gpuform::agent

#include "agent/drift/clues.h"

#include <sys/stat.h>

#include "agent/engine/outside_drift.h"
#include "agent/host/entry.h"
#include "agent/inspect/loader_config.h"
#include "agent/resources/baselines.h"
#include "common/folder.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

using Edit = v1::Drift::Edit;

constexpr int kMaxPaths = 10;

std::string TargetOf(const stored::Entry& entry) {
  return entry.has_alternative() ? entry.alternative().target() : entry.link();
}

// A file that is gone changed its folder.
int64_t ChangeTime(const std::string& path) {
  struct stat info{};
  if (lstat(path.c_str(), &info) != 0) return path == Parent(path) ? 0 : ChangeTime(Parent(path));
  return info.st_ctim.tv_sec * 1000 + info.st_ctim.tv_nsec / 1'000'000;
}

// Those of `text` that `other` lacks.
std::string OwnLines(const std::string& text, const std::string& other) {
  Strings lines = Split(text, "\n");
  const Strings others = Split(other, "\n");
  std::erase_if(lines, [&](auto& line) { return Contains(others, line) || line.starts_with('#'); });
  return JoinSome(lines);
}

class Detective {
 public:
  Detective(const Records& records, const Draft& draft, const v1::Report& status)
      : records_(records), draft_(draft), status_(status) {}

  Clue Explain(const v1::Finding& finding) {
    clue_ = {};
    v1::Drift& drift = clue_.drift;
    drift.set_id(finding.id());
    drift.set_subject(finding.subject());
    drift.set_repairable(true);
    for (const v1::Check& check : status_.checks()) {
      if (check.result() == v1::Check::FAIL && check.subject() == finding.subject()) Read(check);
    }
    if (finding.id() == "drift.driver") Driver();
    if (drift.summary().empty()) clue_.Say(finding.summary());
    for (const std::string& path : clue_.paths) {
      drift.set_changed_at(std::max(drift.changed_at(), ChangeTime(path)));
      if (drift.paths_size() < kMaxPaths) drift.add_paths(Printable(path));
    }
    drift.set_path_count(clue_.paths.size());
    return clue_;
  }

 private:
  void Read(const v1::Check& check) {
    const std::string& id = check.id();
    for (const Goal& goal : draft_.goals) {
      if (goal.check == id && Printable(goal.subject) == check.subject()) Entries(goal);
    }
    for (const ToolkitDraft& toolkit : draft_.toolkits) {
      if (toolkit.Name() != check.subject().substr(0, check.subject().find('/'))) continue;
      if (id == "toolkit.files") Files(toolkit);
      if (id == "toolkit.components") Components(toolkit, check);
      if (id == "header.bridge") Bridge(toolkit, check);
    }
    for (const EnvironmentDraft& environment : draft_.environments) {
      if (environment.spec.path() == check.subject() &&
          (id == "python.files" || id == "python.packages"))
        ExplainEnvironment(environment, clue_);
    }
    for (const ForeignPart& part : ForeignPartsOf(draft_)) {
      if (part.CheckId() == id && part.Subject() == check.subject()) Foreign(part);
    }
    if (id == "loader.cache") Cache(check);
    if (id == "service.environment") Settings(check);
    if (id == "toolkit.retired")
      clue_.paths.push_back(draft_.layout.prefix + "/" + check.subject());
    if (id == "packages.installed") {
      clue_.Say(Format("the package {} was removed", check.subject()), check.subject());
      clue_.Edit(Edit::REMOVE, {"stack", "packages"}, JsonString(check.subject()));
      if (Exists("/var/lib/dpkg/status")) clue_.paths.emplace_back("/var/lib/dpkg/status");
    }
  }

  void Foreign(const ForeignPart& part) {
    clue_.Say(part.difference);
    clue_.drift.set_repairable(false);
    clue_.paths = part.changed_paths;
    if (!part.HasFiles()) return;
    clue_.marks.push_back(part.path);
    if (part.changed_paths.size() >= kMaxPaths) return;
    for (const std::string& path : part.changed_paths) clue_.marks.push_back(BaseName(path));
  }

  void Entries(const Goal& goal) {
    Strings sentences;
    for (const auto& [entry_path, wanted] : goal.entries) {
      const stored::Entry now = ReadEntry(entry_path).value_or(stored::Entry());
      if (SameEntry(now, wanted) || (wanted.has_folder() && IsAbsent(now))) continue;
      const std::string path = wanted.has_alternative() ? wanted.alternative().link() : entry_path;
      clue_.paths.push_back(entry_path);
      clue_.marks.push_back(path);
      // Trees are numbered otherwise on each host, so the summary names none.
      const std::string from = TargetOf(wanted);
      const std::string to = TargetOf(now);
      if (IsAbsent(now) && wanted.has_file() && draft_.Owned(path) == nullptr) {
        // Someone's own file did its work until now.
        if (goal.resource == "loader") {
          clue_.paths.back() = Parent(path);
          sentences.push_back("the loader's configuration no longer names " +
                              OwnLines(wanted.file().content(), ""));
        }
      } else if (IsAbsent(now)) {
        sentences.push_back(path + " was removed");
        if (goal.resource != "service") clue_.Say("", from + OwnLines(wanted.file().content(), ""));
      } else if (!from.empty() && !to.empty() && from != to) {
        sentences.push_back(IsWithin(from, draft_.layout.Trees())
                                ? path + " leads elsewhere"
                                : Format("{} leads to {}, not {}", path, to, from));
        clue_.Say("", from, to);
        if (path == draft_.layout.DefaultToolkit()) ChooseDefault();
      } else if (!wanted.has_file() || !now.has_file()) {
        sentences.push_back(path + " was replaced");
        clue_.Say("", from, to);
      } else {
        sentences.push_back(Edited(goal, path, wanted.file().content(), now.file().content()));
      }
    }
    std::erase(sentences, "");
    clue_.Say(JoinSome(sentences));
    if (goal.resource != "loader") return;
    for (const auto& [soname, path] : draft_.registered) clue_.marks.push_back(soname);
  }

  std::string Edited(const Goal& goal, const std::string& path, const std::string& was,
                     const std::string& now) {
    if (was == now) return path + " has another mode or owner";
    const stored::Owned* owned = draft_.Owned(path);
    // The drop-in repeats the unit's own PATH.
    if (goal.resource == "service" && owned != nullptr && owned->entry().file().content() == now)
      return Format("the PATH in the own files of {} was changed, and the drop-in has the old one",
                    goal.subject);
    if (goal.resource == "service") {
      ExplainDropIn(draft_, path, was, now, clue_);
      return "";
    }
    clue_.Say("", OwnLines(was, now), OwnLines(now, was));
    return path + " was edited";
  }

  void ChooseDefault() {
    const auto real = RealPath(draft_.layout.DefaultToolkit());
    if (!real) return;
    std::string version;
    for (const std::string& folder : Glob(draft_.layout.Toolkit("*.*"))) {
      const std::string name = folder.substr(draft_.layout.Toolkit("").size());
      if (RealPath(folder) == real && Version::Of(name).size() == 2) version = name;
    }
    for (const ToolkitDraft& toolkit : draft_.toolkits) {
      if (RealPath(toolkit.path) == real) version = toolkit.spec.version();
    }
    if (version.empty() || version == draft_.stack.default_toolkit()) return;
    if (draft_.Toolkit(version) == nullptr) {
      clue_.Edit(Edit::ADD, {"stack", "toolkits"},
                 Format(R"({{"version":"{}","source":"existing"}})", version));
    }
    clue_.Edit(Edit::SET, {"stack", "default_toolkit"}, JsonString(version));
  }

  void Files(const ToolkitDraft& toolkit) {
    const std::vector<Damage>& damage = toolkit.scan.damage;
    clue_.Say(IsFolder(toolkit.tree.folder())
                  ? Format("in {}, {}", toolkit.path, DescribeDamage(damage))
                  : Format("the files of {} were removed", toolkit.path));
    clue_.marks.push_back(toolkit.path);
    for (const Damage& one : damage) {
      clue_.paths.push_back(toolkit.tree.folder() + "/" + one.path);
      if (damage.size() < kMaxPaths) clue_.marks.push_back(BaseName(one.path));
    }
  }

  void Components(const ToolkitDraft& toolkit, const v1::Check& check) {
    const bool is_gone = !IsFolder(toolkit.path);
    clue_.Say(is_gone ? toolkit.path + " was removed"
                      : Format("{} is no longer whole: {}", toolkit.path, check.evidence()),
              is_gone ? "CUDA " + toolkit.spec.release() : "");
    clue_.paths.push_back(toolkit.path);
    clue_.marks.push_back(toolkit.path);
    if (toolkit.spec.source() == "existing") clue_.drift.set_repairable(false);
  }

  void Bridge(const ToolkitDraft& toolkit, const v1::Check& check) {
    clue_.Say(Format("in {}'s bridge of {}, {}", toolkit.path, BaseName(check.subject()),
                     check.evidence()));
    for (const v1::Bridge& bridge : status_.bridges()) {
      if (Format("cuda-{}/{}", bridge.toolkit(), bridge.component()) != check.subject()) continue;
      const ToolkitDraft& donor = *draft_.Toolkit(bridge.donor());
      for (const std::string& header : bridge.headers()) {
        const auto real = RealPath(toolkit.Header(header));
        if (real && real == RealPath(donor.Header(header))) continue;
        const bool is_donors = ReadLink(toolkit.Header(header)) == donor.Header(header);
        clue_.paths.push_back((is_donors ? donor : toolkit).Header(header));
        clue_.marks.push_back(header);
        if (is_donors && donor.existing) clue_.drift.set_repairable(false);
      }
      clue_.Say("", "links into " + donor.path);
    }
  }

  void Cache(const v1::Check& check) {
    const std::string file = draft_.layout.LoaderCache();
    const LoaderCache cache = ReadLoaderCache(file).value_or(LoaderCache());
    clue_.paths.push_back(file);
    Strings sentences;
    Strings missing;
    for (const auto& [soname, path] : draft_.registered) {
      const auto given = cache.find(soname);
      if (given != cache.end() &&
          (given->second == path || RealPath(given->second) == RealPath(path)))
        continue;
      clue_.marks.push_back(soname);
      if (given == cache.end()) {
        missing.push_back(soname);
        continue;
      }
      const std::string conf = ConfThatNames(draft_.layout.LoaderMainConf(), Parent(given->second));
      if (sentences.empty()) clue_.Say("", path, given->second);
      sentences.push_back(Format("{} now comes from {}{}", soname, Parent(given->second),
                                 conf.empty() ? "" : Format(", which {} names", conf)));
      if (!conf.empty()) AddOnce(clue_.paths, conf);
    }
    if (!missing.empty()) sentences.push_back("the loader no longer finds " + JoinSome(missing));
    clue_.Say(JoinSome(sentences));
    if (!StrContains(check.evidence(), "is ahead of")) return;
    // gpuform changes nobody else's file.
    clue_.drift.set_repairable(false);
    for (const v1::Finding& finding : status_.findings()) {
      if (finding.id() == "loader.shadowed" && finding.waived().empty())
        clue_.Waive(finding.id(), finding.subject());
    }
  }

  void Settings(const v1::Check& check) {
    // gpuform's own drop-in explains it already.
    if (!clue_.drift.summary().empty()) return;
    clue_.Say(Format("{} would not run as it was verified: {}", check.subject(),
                     Join(Split(check.evidence(), "\n"))));
    const bool gets_drop_in = !clue_.paths.empty();
    clue_.paths.clear();
    for (const ServiceDraft& service : draft_.services) {
      if (service.spec.unit() != check.subject()) continue;
      clue_.paths =
          Glob(Format("{}/systemd/system/{}.d/*.conf", draft_.layout.etc, check.subject()));
      if (service.subject.unit().has_file()) clue_.paths.push_back(service.subject.unit().file());
    }
    clue_.drift.set_repairable(gets_drop_in);
    if (!gets_drop_in) clue_.Waive("service.environment", check.subject());
  }

  void Driver() {
    clue_.drift.set_repairable(false);
    const auto change = FindDriverChange(draft_.layout, records_);
    if (!change) return;
    clue_.Say("", change->module, change->libraries);
    clue_.paths = change->files;
  }

  const Records& records_;
  const Draft& draft_;
  const v1::Report& status_;
  Clue clue_;
};

}  // namespace

std::vector<Clue> FindClues(const Records& records, const Draft& draft, const v1::Report& status) {
  Detective detective(records, draft, status);
  std::vector<Clue> clues;
  for (const v1::Finding& finding : status.findings()) {
    const auto same_id = [&](const Clue& one) { return one.drift.id() == finding.id(); };
    if (!finding.id().starts_with("drift.") || Any(clues, [&](auto& one) {
          return same_id(one) && one.drift.subject() == finding.subject();
        }))
      continue;
    Clue clue = detective.Explain(finding);
    const bool follows = finding.subject() == draft.layout.LoaderCache() &&
                         clue.drift.repairable() && Any(clues, same_id);
    if (!follows) clues.push_back(std::move(clue));
  }
  return clues;
}

}  // namespace gpuform::agent

#include "agent/resources/handovers.h"

#include <deque>
#include <set>

#include "agent/host/entry.h"
#include "agent/inspect/loader_config.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// The kernel's limit on the links in one path.
constexpr int kMaxLinks = 40;

// The file system as it is now, or as it will be after a plan's steps.
class FileSystemView {
 public:
  FileSystemView(const NodePlan& plan, bool after) : plan_(plan), after_(after) {
    if (!after) return;
    for (const std::string& version : plan.stack().retired())
      pending_[plan.layout().Toolkit(version)] = {};
    for (const stored::Step& step : plan.path_steps) {
      if (step.after().has_alternative()) {
        pending_["/etc/alternatives/" + BaseName(step.path())] =
            LinkEntry(step.after().alternative().target());
      } else {
        pending_[step.path()] = step.after();
      }
    }
  }

  // Resolves `path` as the kernel would, and returns "" if it leads to no file. It stops at a
  // toolkit's path, so that a new tree of the same toolkit is not seen as a handover.
  std::string Find(const std::string& path) const {
    const std::string soname = BaseName(path);
    // The forward-compatibility libraries may not be built yet.
    if (const CompatState& compat = plan_.state.compat; after_ && Parent(path) == compat.folder)
      return Contains(compat.sonames, soname) ? path : "";
    const Strings parts = Split(path, "/");
    std::deque<std::string> rest(parts.begin(), parts.end());
    std::string here;
    for (int links = 0; !rest.empty() && links < kMaxLinks;) {
      const std::string part = rest.front();
      rest.pop_front();
      if (part == ".") continue;
      here = part == ".." ? here.substr(0, here.rfind('/')) : here + "/" + part;

      const auto pending = pending_.find(here);
      if (pending != pending_.end() && IsAbsent(pending->second)) return "";
      if (IsToolkit(here)) return FindInToolkit(here, Join(rest, "/"));
      const std::optional<std::string> target = LinkTarget(here);
      if (!target) continue;
      ++links;
      const Strings more = Split(*target, "/");
      rest.insert(rest.begin(), more.begin(), more.end());
      here = target->starts_with('/') ? "" : here.substr(0, here.rfind('/'));
    }
    return FileSize(here) ? Parent(here) + "/" + soname : "";
  }

 private:
  // Something that comes back from where it was kept counts as a link to there.
  std::optional<std::string> LinkTarget(const std::string& path) const {
    const auto pending = pending_.find(path);
    if (pending == pending_.end()) return ReadLink(path);
    const stored::Entry& entry = pending->second;
    if (entry.has_link()) return entry.link();
    if (entry.has_kept_at()) return entry.kept_at();
    return std::nullopt;
  }

  bool IsToolkit(const std::string& path) const {
    const auto& toolkits = (after_ ? plan_.stack() : plan_.snapshot().live_stack).toolkits();
    return std::any_of(toolkits.begin(), toolkits.end(),
                       [&](const v1::Toolkit& toolkit) {
                         return plan_.layout().Toolkit(toolkit.version()) == path;
                       }) ||
           PlannedToolkit(path) != nullptr;
  }

  const ToolkitState* PlannedToolkit(const std::string& path) const {
    for (const ToolkitState& toolkit : plan_.state.toolkits) {
      if (toolkit.path == path) return &toolkit;
    }
    return nullptr;
  }

  // A planned toolkit may not be built yet, so its libraries are looked up in its list of files.
  std::string FindInToolkit(const std::string& root, const std::string& path) const {
    const std::string folder = Parent(path);
    const std::string soname = BaseName(path);
    const bool is_lib =
        folder == "lib" || folder == "lib64" || GlobMatches("targets/*/lib", folder);
    bool there = FileSize(root + "/" + path).has_value();
    if (const ToolkitState* toolkit = after_ ? PlannedToolkit(root) : nullptr; toolkit && is_lib) {
      there = toolkit->Library(soname) != nullptr || toolkit->extras.contains("lib/" + soname) ||
              (!toolkit->existing && FileSize(toolkit->tree.folder() + "/lib/" + soname));
    }
    return there ? Format("{}/{}/{}", root, is_lib ? "lib64" : folder, soname) : "";
  }

  const NodePlan& plan_;
  bool after_;
  // What the plan will put at each path. Empty in the view of the present.
  std::map<std::string, stored::Entry> pending_;
};

}  // namespace

std::vector<v1::Handover> PredictHandovers(const NodePlan& plan) {
  const FileSystemView before(plan, false);
  const FileSystemView after(plan, true);
  const LoaderCache cache = ReadLoaderCache(plan.layout().LoaderCache()).value_or(LoaderCache());

  std::map<std::string, std::string> pending_confs;
  for (const stored::Step& step : plan.path_steps) {
    if (Parent(step.path()) == Parent(plan.layout().LoaderConf())) {
      pending_confs[step.path()] = step.after().has_kept_at()
                                       ? ReadFile(step.after().kept_at()).value_or("")
                                       : step.after().file().content();
    }
  }
  const Strings folders = ConfiguredFolders(plan.layout().LoaderMainConf(), pending_confs);

  std::set<std::string> sonames(plan.state.compat.sonames.begin(), plan.state.compat.sonames.end());
  for (const ToolkitState& toolkit : plan.state.toolkits) {
    for (const std::string& soname : toolkit.Sonames()) sonames.insert(soname);
  }
  for (const auto& [soname, path] : cache) {
    const bool affected =
        path.starts_with(plan.layout().DefaultToolkit()) || IsWithin(path, plan.layout().store);
    if (affected && !soname.ends_with(".so")) sonames.insert(soname);
  }

  std::vector<v1::Handover> handovers;
  for (const std::string& soname : sonames) {
    const std::string from = cache.contains(soname) ? before.Find(cache.at(soname)) : "";
    std::string to;
    for (size_t i = 0; i < folders.size() && to.empty(); ++i) {
      to = after.Find(folders[i] + "/" + soname);
    }
    if (from == to) continue;
    v1::Handover& handover = handovers.emplace_back();
    handover.set_soname(Printable(soname));
    handover.set_from(Printable(from));
    handover.set_to(Printable(to));
  }
  return handovers;
}

}  // namespace gpuform::agent

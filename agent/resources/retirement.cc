#include "agent/resources/retirement.h"

#include "agent/host/alternatives.h"
#include "agent/inspect/toolkit_users.h"
#include "agent/resources/packages.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Where /usr/local/cuda leads once gpuform has given it back.
std::string DefaultIfLeftAlone(const Draft& draft) {
  std::string link = draft.layout.DefaultToolkit();
  const std::string record = AlternativesRecordOf(draft.layout, link);
  const std::string& path = record.empty() ? link : record;
  if (!draft.IsOurs(path)) return link;
  const stored::Entry& original = draft.Owned(path)->original();
  const std::string target = original.link() + original.alternative().target();
  return target.empty() || target.starts_with('/') ? target : Parent(link) + "/" + target;
}

// Only /usr/local/cuda-X.Y is retired, and no one must think that a toolkit elsewhere was.
Status NoteOtherPlaces(Draft& draft, const std::string& version) {
  const std::string path = draft.layout.Toolkit(version);
  const std::string link = draft.layout.DefaultToolkit();
  if (IsFolder(link) && !ReadLink(link)) {
    ASSIGN_OR_RETURN(const ExistingToolkit found,
                     ReadExistingToolkit(link, [](const auto&) { return false; }));
    if (found.version == version) {
      return Refused("CUDA {} is the folder {} itself, which cannot be retired there", version,
                     link)
          .Id("toolkit.link")
          .Fix("Move that folder to {}, make {} a link to it, and apply again.", path, link);
    }
  }
  const auto real = ReadLink(path) ? RealPath(path) : std::nullopt;
  if (real && !IsWithin(*real, draft.layout.store)) {
    draft.AddFinding(v1::Finding::WARNING, "toolkit.link", "cuda-" + version,
                     Format("only the link {} is retired: its files stay in {}", path, *real),
                     "Remove them with whatever installed them.");
  }
  return OkStatus();
}

Status RequireUnused(Draft& draft, const std::string& version) {
  const std::string path = draft.layout.Toolkit(version);
  const std::string link = draft.layout.DefaultToolkit();
  Strings users = draft.borrowers[version];
  if (draft.stack.default_toolkit().empty() &&
      RealPath(DefaultIfLeftAlone(draft)) == RealPath(path)) {
    users.push_back(Format("{} leads to it, and the playbook has no other default_toolkit", link));
  }
  ASSIGN_OR_RETURN(
      const Strings others,
      FindToolkitUsers(draft.layout, version, [&](const auto& one) { return draft.IsOurs(one); }));
  users.insert(users.end(), others.begin(), others.end());
  if (users.empty()) return OkStatus();
  constexpr size_t kShown = 25;
  if (users.size() > kShown) {
    users[kShown] = Format("and {}{} more", others.size() == kMaxToolkitUsers ? "at least " : "",
                           users.size() - kShown);
    users.resize(kShown + 1);
  }
  return Refused("CUDA {} cannot be retired while it is in use:\n{}", version, Join(users, "\n"))
      .Id("toolkit.in_use")
      .Fix(
          "Move each of these to another toolkit, or stop it, and apply again. A bridge goes once "
          "its component is installed (via: install).");
}

}  // namespace

Status PlanRetirements(Draft& draft) {
  if (draft.purpose == Draft::Purpose::kVerify) return OkStatus();
  for (const std::string& version : draft.stack.retired()) {
    const std::string path = draft.layout.Toolkit(version);
    RETURN_IF_ERROR(NoteOtherPlaces(draft, version));
    if (IsFolder(path)) RETURN_IF_ERROR(RequireUnused(draft, version));
    ASSIGN_OR_RETURN(const Strings packages, InstalledToolkitPackages(draft, version));
    if (!packages.empty()) {
      RETURN_IF_ERROR(PlanRemoval(draft, version, packages));
      continue;
    }
    // gpuform's own link goes as any does that is no longer wanted.
    if (!Exists(path) || (draft.IsOurs(path) && IsFolder(path))) continue;
    Goal goal = {
        .resource = "toolkit",
        .what = "the retired CUDA " + version,
        .summary = Format("retire CUDA {}, until `gpuform gc --discard-local` deletes it", version),
        .entries = {{path, {}}},
        .retires = version};
    for (const std::string& conf : Glob(Parent(draft.layout.LoaderConf()) + "/[a-z]*.conf")) {
      if (IsNvidiasLoaderConf(conf, version)) goal.entries.push_back({conf, {}});
    }
    draft.goals.push_back(goal);
  }
  return OkStatus();
}

void CheckRetirements(const Draft& draft, Checklist& list) {
  for (const std::string& version : draft.stack.retired()) {
    const std::string path = draft.layout.Toolkit(version);
    list.Add("toolkit.retired", "cuda-" + version, Exists(path) ? v1::Check::FAIL : v1::Check::PASS,
             Format("{} {}", path, Exists(path) ? "exists" : "is gone"));
  }
}

}  // namespace gpuform::agent

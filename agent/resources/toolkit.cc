#include "agent/resources/toolkit.h"

#include "agent/host/alternatives.h"
#include "agent/host/entry.h"
#include "agent/resources/existing.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

Strings ComponentsOf(const v1::Toolkit& toolkit) {
  Strings names;
  for (const v1::Artifact& artifact : toolkit.artifacts()) names.push_back(artifact.component());
  return names;
}

Strings Without(Strings names, const Strings& others) {
  std::erase_if(names, [&](const std::string& name) { return Contains(others, name); });
  return names;
}

std::string Summary(Draft& draft, const ToolkitDraft& toolkit) {
  const v1::Toolkit& wanted = toolkit.spec;
  const auto was =
      std::find_if(draft.live_stack.toolkits().begin(), draft.live_stack.toolkits().end(),
                   [&](const v1::Toolkit& one) { return one.version() == wanted.version(); });
  const stored::Tree* live = LiveTree(draft, wanted.version());
  if (live == nullptr || was == draft.live_stack.toolkits().end()) {
    return Format("install CUDA {} at {}: {}", wanted.release(), toolkit.path,
                  Join(ComponentsOf(wanted)));
  }
  if (live->folder() == toolkit.tree.folder()) return "restore the link " + toolkit.path;
  Strings reasons;
  if (was->release() != wanted.release() || was->source() != wanted.source()) {
    reasons.push_back(Format("{} from {} becomes {} from {}", was->release(), was->source(),
                             wanted.release(), wanted.source()));
  }
  if (const Strings added = Without(ComponentsOf(wanted), ComponentsOf(*was)); !added.empty()) {
    reasons.push_back("add " + Join(added));
  }
  if (const Strings gone = Without(ComponentsOf(*was), ComponentsOf(wanted)); !gone.empty()) {
    reasons.push_back("remove " + Join(gone));
  }
  if (const auto& damage = draft.scans[live->folder()].damage; !damage.empty()) {
    reasons.push_back(DescribeDamage(damage));
  }
  if (reasons.empty()) reasons.push_back("its bridges or archives change");
  if (!toolkit.extras.empty()) {
    reasons.push_back("keep what was added by hand: " + JoinSome(KeysOf(toolkit.extras)));
  }
  return Format("{} {}: {}", toolkit.to_build ? "rebuild" : "switch", toolkit.path,
                Join(reasons, "; "));
}

void Show(Draft& draft, const ToolkitDraft& toolkit) {
  v1::InstalledToolkit& shown = *draft.report.add_toolkits();
  shown.set_version(toolkit.spec.version());
  shown.set_release(toolkit.Release());
  shown.set_path(toolkit.path);
  shown.set_source(toolkit.spec.source());
  shown.set_layout(toolkit.existing ? toolkit.existing->layout : "gpuform");
  shown.set_is_default(toolkit.spec.version() == draft.stack.default_toolkit());
  for (const std::string& name : toolkit.Components()) shown.add_components(name);
}

Status PlanDefault(Draft& draft, const ToolkitDraft& chosen) {
  const std::string link = draft.layout.DefaultToolkit();
  for (const ToolkitDraft& toolkit : draft.toolkits) {
    if (!toolkit.existing || toolkit.existing->root != link) continue;
    if (&toolkit == &chosen) return OkStatus();
    return Refused("{} is CUDA {} itself, not a link, so it cannot lead to CUDA {}", link,
                   toolkit.spec.version(), chosen.spec.version())
        .Id("toolkit.link")
        .Fix("Move that folder to {0}, at once make {1} a link to it, and apply again.",
             toolkit.path, link);
  }
  Goal goal = {.resource = "toolkit",
               .what = "the default toolkit's link",
               .summary = Format("point {} at {}", link, chosen.path),
               .check = "toolkit.link",
               .subject = link,
               .entries = {{link, LinkEntry(chosen.path)}}};
  const std::string record = AlternativesRecordOf(draft.layout, link);
  const std::string now = ReadLink(link).value_or("");
  const bool is_kept = chosen.spec.as_found() && draft.Owned(record) == nullptr && !now.empty() &&
                       RealPath(link) == RealPath(chosen.path);
  if (const stored::Owned* owned = draft.Owned(record.empty() ? link : record);
      owned != nullptr && chosen.spec.as_found() && draft.purpose == Draft::Purpose::kRollBack) {
    // What gpuform found there, spelt as it was, is what that generation had.
    const stored::Entry& found = owned->original();
    const std::string target = found.link() + found.alternative().target();
    const auto real = RealPath(target.starts_with('/') ? target : Parent(link) + "/" + target);
    if (real && real == RealPath(chosen.path)) {
      goal.entries = {{link, found}};
      if (record.empty()) draft.goals.push_back(goal);
      return OkStatus();
    }
  }
  if (!is_kept && !record.empty()) {
    stored::Entry choice;
    choice.mutable_alternative()->set_link(link);
    choice.mutable_alternative()->set_target(chosen.path);
    choice.mutable_alternative()->set_manual(true);
    goal.entries = {{record, choice}};
    goal.summary += ", through update-alternatives";
  } else if (is_kept || now == BaseName(chosen.path) || now == chosen.path + "/") {
    // The runfile's own spelling is as good.
    goal.entries = {{link, LinkEntry(now)}};
  }
  draft.goals.push_back(goal);
  return OkStatus();
}

}  // namespace

Status DescribeToolkits(Draft& draft, const ContentsByHash& offered) {
  for (const v1::Toolkit& spec : draft.stack.toolkits()) {
    ToolkitDraft& toolkit = draft.toolkits.emplace_back();
    toolkit.spec = spec;
    toolkit.path = draft.layout.Toolkit(spec.version());
    RETURN_IF_ERROR(FindExisting(draft, toolkit));
    if (draft.purpose == Draft::Purpose::kVerify) {
      if (const stored::Tree* live = LiveTree(draft, spec.version())) toolkit.tree = *live;
    } else if (toolkit.existing) {
      RETURN_IF_ERROR(PlanCompletion(draft, toolkit, offered));
    } else {
      for (const v1::Artifact& artifact : spec.artifacts())
        AddPart(draft, toolkit, artifact, offered);
    }
  }
  return OkStatus();
}

std::string ToolkitPath(const Draft& draft, const std::string& version) {
  const ToolkitDraft* toolkit = draft.Toolkit(version);
  return toolkit == nullptr ? draft.layout.Toolkit(version) : toolkit->path;
}

Status PlanToolkits(Draft& draft) {
  for (ToolkitDraft& toolkit : draft.toolkits) {
    RETURN_IF_ERROR(PlanTree(draft, toolkit));
    Show(draft, toolkit);
    if (toolkit.existing) {
      RETURN_IF_ERROR(PlanAdditions(draft, toolkit));
      continue;
    }
    draft.goals.push_back({.resource = "toolkit",
                           .what = "CUDA " + toolkit.spec.release(),
                           .summary = Summary(draft, toolkit),
                           .check = "toolkit.link",
                           .subject = toolkit.path,
                           .entries = {{toolkit.path, LinkEntry(toolkit.tree.folder())}}});
  }
  const ToolkitDraft* chosen = draft.Toolkit(draft.stack.default_toolkit());
  return chosen == nullptr ? OkStatus() : PlanDefault(draft, *chosen);
}

}  // namespace gpuform::agent

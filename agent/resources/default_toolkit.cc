// The default toolkit: what /usr/local/cuda leads to.
#include "agent/host/alternatives.h"
#include "agent/host/entry.h"
#include "agent/resources/toolkit.h"
#include "common/folder.h"

namespace gpuform::agent {
namespace {

// Whether what gpuform found at `link` leads to the toolkit.
bool OriginalLeadsTo(const stored::Entry& original, const std::string& link,
                     const ToolkitState& toolkit) {
  const std::string target = original.link() + original.alternative().target();
  const auto real = RealPath(target.starts_with('/') ? target : Parent(link) + "/" + target);
  return real && real == RealPath(toolkit.path);
}

stored::Entry ManualAlternative(const std::string& link, const std::string& target) {
  stored::Entry choice;
  choice.mutable_alternative()->set_link(link);
  choice.mutable_alternative()->set_target(target);
  choice.mutable_alternative()->set_manual(true);
  return choice;
}

}  // namespace

Status PlanDefaultToolkit(NodePlan& plan, const ToolkitState& chosen) {
  const std::string link = plan.layout().DefaultToolkit();
  for (const ToolkitState& toolkit : plan.state.toolkits) {
    if (!toolkit.existing || toolkit.existing->root != link) continue;
    if (&toolkit == &chosen) return OkStatus();
    return Refused("{} is CUDA {} itself, not a link, so it cannot lead to CUDA {}", link,
                   toolkit.spec.version(), chosen.spec.version())
        .Id(FindingId::kToolkitLink)
        .Fix("Move that folder to {0}, at once make {1} a link to it, and apply again.",
             toolkit.path, link);
  }
  DesiredPaths desired = {.resource = kToolkitResource,
                          .what = "the default toolkit's link",
                          .summary = Format("point {} at {}", link, chosen.path),
                          .check = CheckId::kToolkitLink,
                          .subject = link,
                          .entries = {{link, LinkEntry(chosen.path)}}};
  // Empty unless update-alternatives manages the link.
  const std::string record = AlternativesRecordOf(plan.layout(), link);
  const stored::Owned* owned = plan.snapshot().Owned(record.empty() ? link : record);
  if (owned != nullptr && chosen.spec.as_found() && plan.intent().IsRollback() &&
      OriginalLeadsTo(owned->original(), link, chosen)) {
    // That generation had the link exactly as gpuform found it. An alternative goes back to its
    // original by no longer being asked for.
    desired.entries = {{link, owned->original()}};
    if (record.empty()) plan.desired_paths.push_back(desired);
    return OkStatus();
  }

  const std::string now = ReadLink(link).value_or("");
  const bool stays_as_found = chosen.spec.as_found() && plan.snapshot().Owned(record) == nullptr &&
                              !now.empty() && RealPath(link) == RealPath(chosen.path);
  // NVIDIA's runfile writes the same target in these forms.
  const bool is_other_spelling = now == BaseName(chosen.path) || now == chosen.path + "/";
  if (!stays_as_found && !record.empty()) {
    desired.entries = {{record, ManualAlternative(link, chosen.path)}};
    desired.summary += ", through update-alternatives";
  } else if (stays_as_found || is_other_spelling) {
    desired.entries = {{link, LinkEntry(now)}};
  }
  plan.desired_paths.push_back(desired);
  return OkStatus();
}

}  // namespace gpuform::agent

#include "agent/verifying/rehearsal.h"

#include <set>
#include <thread>

#include "agent/host/entry.h"
#include "agent/host/overlays.h"
#include "agent/resources/carries.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

// Takes the step on an overlay.
Status RehearsePathStep(stored::Step step, OverlayNamespace& overlays) {
  // update-alternatives would write in several places, and only its link matters here.
  if (step.after().has_alternative() || step.before().has_alternative()) {
    const stored::Entry::Alternative choice = step.after().alternative();
    if (choice.target().empty()) return OkStatus();
    step.set_path(choice.link());
    ASSIGN_OR_RETURN(*step.mutable_before(), ReadEntry(step.path()));
    *step.mutable_after() = LinkEntry(choice.target());
  }
  RETURN_IF_ERROR(overlays.AddOverlay(Parent(step.path())));
  return TakeStep(step);
}

// Links stand in for the files that a change carries to a new tree: to move a file, an overlay
// would copy it into memory.
Status LinkCarriedFiles(const stored::Carry& carry, OverlayNamespace& overlays) {
  if (carry.paths().empty()) return OkStatus();
  RETURN_IF_ERROR(overlays.AddOverlay(carry.to()));
  RETURN_IF_ERROR(RemoveForwardingLinks(carry.to()));
  for (const std::string& path : carry.paths()) {
    if (!IsSafeRelativePath(path)) continue;
    RETURN_IF_ERROR(MakeLinkInside(carry.to(), path, carry.from() + "/" + path));
  }
  return OkStatus();
}

Status RehearseInThisThread(const NodePlan& plan, const std::string& scratch,
                            const std::function<void()>& inspect) {
  OverlayNamespace overlays(scratch);
  RETURN_IF_ERROR(overlays.Enter("mode=700"));
  // The set puts parents first, so that one overlay serves their children too. The kernel stacks
  // overlays only two deep.
  std::set<std::string> folders = {plan.layout().etc};
  for (const stored::Step& step : plan.path_steps) {
    if (!step.after().has_alternative() && !step.before().has_alternative())
      folders.insert(Parent(step.path()));
  }
  for (const std::string& folder : folders) RETURN_IF_ERROR(overlays.AddOverlay(folder));
  for (const stored::Carry& carry : plan.state.carries)
    RETURN_IF_ERROR(LinkCarriedFiles(carry, overlays));
  for (const stored::Step& step : plan.path_steps)
    RETURN_IF_ERROR(RehearsePathStep(step, overlays));
  if (plan.state.loader.runs_ldconfig) {
    RETURN_IF_ERROR(overlays.AddOverlay("/var/cache/ldconfig"));
    ASSIGN_OR_RETURN(const std::string ldconfig, FindProgram("ldconfig", "/usr/sbin:/sbin"));
    // With -X ldconfig makes no links in the folders that it reads, which have no overlay.
    RETURN_IF_ERROR(
        RunOrFail({.arguments = {ldconfig, "-X"}, .environment = CleanEnvironment()}).status());
  }
  inspect();
  return OkStatus();
}

}  // namespace

Status Rehearse(const NodePlan& plan, const std::function<void()>& inspect) {
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create("/tmp"));
  Status result;
  // A mount namespace belongs to a thread, and ends with it.
  std::thread([&] { result = RehearseInThisThread(plan, scratch.path(), inspect); }).join();
  return result;
}

}  // namespace gpuform::agent

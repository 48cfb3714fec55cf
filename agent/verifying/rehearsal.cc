#include "agent/verifying/rehearsal.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "agent/host/entry.h"
#include "agent/host/mounts.h"
#include "agent/resources/carries.h"
#include "common/folder.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

// A private mount namespace for the calling thread, in which writes go to overlays in memory.
class OverlayNamespace {
 public:
  explicit OverlayNamespace(std::string scratch) : scratch_(std::move(scratch)) {}

  // Moves the calling thread into the namespace. Call it first.
  Status Enter() const {
    if (unshare(CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("tmpfs", scratch_.c_str(), "tmpfs", 0, "mode=700") != 0) {
      return SystemError("cannot make a mount namespace");
    }
    return OkStatus();
  }

  // After success, whatever is written in that folder goes to memory.
  Status AddOverlay(std::string folder) {
    while (!IsFolder(folder)) folder = Parent(folder);
    folder = RealPath(folder).value_or(folder);
    struct stat info{};
    if (stat(folder.c_str(), &info) != 0) return SystemError("cannot examine {}", folder);
    if (overlay_devices_.contains(info.st_dev)) return OkStatus();
    // An overlay hides the mounts below it, so they are brought back on top.
    std::vector<std::pair<std::string, Fd>> mounts;
    for (const std::string& below : MountsWithin(folder)) {
      if (below != folder && !Any(mounts, [&](auto& one) { return IsWithin(below, one.first); })) {
        mounts.emplace_back(below, Fd(open(below.c_str(), O_PATH | O_CLOEXEC)));
      }
    }
    const std::string layer = Format("{}/{}", scratch_, overlay_devices_.size());
    RETURN_IF_ERROR(MakeFolders(layer + "/work"));
    RETURN_IF_ERROR(MakeFolders(layer + "/upper"));
    ASSIGN_OR_RETURN(const Fd lower, OpenFile(folder, O_PATH));
    // The folder is named by its descriptor, since a path with a comma or a colon would break the
    // options.
    const std::string options =
        Format("lowerdir=/proc/self/fd/{0},upperdir={1}/upper,workdir={1}/work,redirect_dir=on",
               lower.get(), layer);
    const dev_t before = info.st_dev;
    if (chown((layer + "/upper").c_str(), info.st_uid, info.st_gid) != 0 ||
        chmod((layer + "/upper").c_str(), info.st_mode) != 0 ||
        mount("overlay", folder.c_str(), "overlay", 0, options.c_str()) != 0 ||
        stat(folder.c_str(), &info) != 0) {
      return SystemError("cannot put an overlay on {}", folder);
    }
    // An overlay on the root folder, for one, mounts but is never seen.
    if (info.st_dev == before) return Failed("an overlay on {} has no effect", folder);
    overlay_devices_.insert(info.st_dev);
    for (const auto& [path, source] : mounts) {
      if (mount(Format("/proc/self/fd/{}", source.get()).c_str(), path.c_str(), nullptr,
                MS_BIND | MS_REC, nullptr) != 0) {
        return SystemError("cannot mount {} again", path);
      }
    }
    return OkStatus();
  }

  // Takes the step on an overlay.
  Status TakePathStep(stored::Step step) {
    // update-alternatives would write in several places, and only its link matters here.
    if (step.after().has_alternative() || step.before().has_alternative()) {
      const stored::Entry::Alternative choice = step.after().alternative();
      if (choice.target().empty()) return OkStatus();
      step.set_path(choice.link());
      ASSIGN_OR_RETURN(*step.mutable_before(), ReadEntry(step.path()));
      *step.mutable_after() = LinkEntry(choice.target());
    }
    RETURN_IF_ERROR(AddOverlay(Parent(step.path())));
    return TakeStep(step);
  }

 private:
  // The folder in which the overlays keep their upper layers.
  const std::string scratch_;
  std::set<dev_t> overlay_devices_;
};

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
  RETURN_IF_ERROR(overlays.Enter());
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
  for (const stored::Step& step : plan.path_steps) RETURN_IF_ERROR(overlays.TakePathStep(step));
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

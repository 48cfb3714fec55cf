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

class Stage {
 public:
  explicit Stage(std::string scratch) : scratch_(std::move(scratch)) {}

  Status Enter() const {
    if (unshare(CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("tmpfs", scratch_.c_str(), "tmpfs", 0, "mode=700") != 0) {
      return SystemError("cannot make a mount namespace");
    }
    return OkStatus();
  }

  // After success, whatever is written in that folder goes to memory.
  Status Cover(std::string folder) {
    while (!IsFolder(folder)) folder = Parent(folder);
    folder = RealPath(folder).value_or(folder);
    struct stat info{};
    if (stat(folder.c_str(), &info) != 0) return SystemError("cannot examine {}", folder);
    if (overlays_.contains(info.st_dev)) return OkStatus();
    // An overlay hides the mounts below it, so they are brought back on top.
    std::vector<std::pair<std::string, Fd>> mounts;
    for (const std::string& below : MountsWithin(folder)) {
      if (below != folder && !Any(mounts, [&](auto& one) { return IsWithin(below, one.first); })) {
        mounts.emplace_back(below, Fd(open(below.c_str(), O_PATH | O_CLOEXEC)));
      }
    }
    const std::string layer = Format("{}/{}", scratch_, overlays_.size());
    RETURN_IF_ERROR(MakeFolders(layer + "/work"));
    RETURN_IF_ERROR(MakeFolders(layer + "/upper"));
    ASSIGN_OR_RETURN(const Fd lower, OpenFile(folder, O_PATH));
    // By descriptor, since the options cannot hold every name.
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
    // As happens on the root folder.
    if (info.st_dev == before) return Failed("an overlay on {} has no effect", folder);
    overlays_.insert(info.st_dev);
    for (const auto& [path, source] : mounts) {
      if (mount(Format("/proc/self/fd/{}", source.get()).c_str(), path.c_str(), nullptr,
                MS_BIND | MS_REC, nullptr) != 0) {
        return SystemError("cannot mount {} again", path);
      }
    }
    return OkStatus();
  }

  Status Take(stored::Step step) {
    // update-alternatives would write in several places, and only its link matters here.
    if (step.after().has_alternative() || step.before().has_alternative()) {
      const stored::Entry::Alternative choice = step.after().alternative();
      if (choice.target().empty()) return OkStatus();
      step.set_path(choice.link());
      ASSIGN_OR_RETURN(*step.mutable_before(), ReadEntry(step.path()));
      *step.mutable_after() = LinkEntry(choice.target());
    }
    RETURN_IF_ERROR(Cover(Parent(step.path())));
    return TakeStep(step);
  }

 private:
  const std::string scratch_;
  std::set<dev_t> overlays_;
};

Status Perform(const NodePlan& plan, const std::string& scratch,
               const std::function<void()>& look) {
  Stage stage(scratch);
  RETURN_IF_ERROR(stage.Enter());
  // Parents first: overlays stack only so deep.
  std::set<std::string> folders = {plan.layout().etc};
  for (const stored::Step& step : plan.path_steps) {
    if (!step.after().has_alternative() && !step.before().has_alternative())
      folders.insert(Parent(step.path()));
  }
  for (const std::string& folder : folders) RETURN_IF_ERROR(stage.Cover(folder));
  for (const stored::Carry& carry : plan.state.carries) {
    // Links stand in for what is carried: to move a file, an overlay would copy it into memory.
    if (carry.paths().empty()) continue;
    RETURN_IF_ERROR(stage.Cover(carry.to()));
    RETURN_IF_ERROR(RemoveForwardingLinks(carry.to()));
    for (const std::string& path : carry.paths()) {
      if (!StaysInside(path)) continue;
      RETURN_IF_ERROR(MakeLinkInside(carry.to(), path, carry.from() + "/" + path));
    }
  }
  for (const stored::Step& step : plan.path_steps) RETURN_IF_ERROR(stage.Take(step));
  if (plan.state.loader.runs_ldconfig) {
    RETURN_IF_ERROR(stage.Cover("/var/cache/ldconfig"));
    ASSIGN_OR_RETURN(const std::string ldconfig, FindProgram("ldconfig", "/usr/sbin:/sbin"));
    // -X: it must make no links in the folders that it reads.
    RETURN_IF_ERROR(
        RunOrFail({.arguments = {ldconfig, "-X"}, .environment = CleanEnvironment()}).status());
  }
  look();
  return OkStatus();
}

}  // namespace

Status Rehearse(const NodePlan& plan, const std::function<void()>& look) {
  ASSIGN_OR_RETURN(const ScratchFolder scratch, ScratchFolder::Create("/tmp"));
  Status result;
  // A mount namespace belongs to a thread, and ends with it.
  std::thread([&] { result = Perform(plan, scratch.path(), look); }).join();
  return result;
}

}  // namespace gpuform::agent

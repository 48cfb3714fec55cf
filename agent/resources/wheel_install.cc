#include "agent/resources/wheel_install.h"

#include <fcntl.h>
#include <unistd.h>

#include <mutex>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "agent/host/blobs.h"
#include "agent/host/byte_counter.h"
#include "agent/host/file_system.h"
#include "agent/host/folder_opener.h"
#include "agent/resources/wheel_layout.h"
#include "common/page_cache.h"
#include "common/parallel.h"
#include "common/python_blobs.h"
#include "common/sha256.h"
#include "common/version.h"

namespace gpuform::agent {
namespace {

// The largest wheel decides how long it takes long before this many are busy.
constexpr size_t kMaxWheelsAtOnce = 8;

// One wheel, as far as it has been installed. Only one thread works on it at a time.
struct WheelState {
  bool NeedsArchive() const { return !is_listed || !missing.empty(); }

  const v1::Wheel* spec = nullptr;
  // What its archive gives, by the path in the environment.
  std::map<std::string, v1::File> files;
  // Whether `files` is complete.
  bool is_listed = false;
  // Those of `files` that are still to be put in place.
  std::set<std::string> missing;
  // Its scripts whose first line now holds the tree's path.
  std::set<std::string> rewritten;
};

// Later ones win a clash.
std::vector<WheelState> InOrderOfPrecedence(const v1::Python& spec) {
  std::string cuda = spec.cuda();
  std::vector<WheelState> wheels;
  for (const v1::Wheel& wheel : spec.wheels()) {
    if (cuda.empty() && wheel.name() == "torch") cuda = wheel.cuda();
    wheels.push_back({.spec = &wheel});
  }
  const uint32_t major = Version::Of(cuda)[0];
  std::ranges::sort(wheels, {}, [&](const WheelState& wheel) {
    const bool is_own = Version::Of(wheel.spec->cuda())[0] == major ||
                        wheel.spec->name().ends_with(Format("-cu{}", major));
    return std::pair(major != 0 && is_own, wheel.spec->name());
  });
  return wheels;
}

// Call Run once.
class WheelInstaller {
 public:
  WheelInstaller(const Layout& layout, const EnvironmentState& environment,
                 const SharedFiles& shared, BytecodeBuilder& bytecode,
                 const ProgressCallback& progress, BuildFacts& facts)
      : layout_(layout),
        spec_(environment.spec),
        root_(environment.tree.folder()),
        site_(SiteFolderOf(spec_.version())),
        python_(root_ + "/bin/python"),
        shared_(shared),
        bytecode_(bytecode),
        progress_(progress),
        facts_(facts),
        wheels_(InOrderOfPrecedence(spec_)) {}

  Status Run() {
    for (WheelState& wheel : wheels_) RecallFiles(wheel);
    RETURN_IF_ERROR(ForEachWheel([&](WheelState& wheel) { return LinkMissing(wheel); }));
    // The links have changed the stamps in the live tree, which may be checked at any moment.
    SaveMarksOf(root_, facts_.files);
    counter_.emplace(
        Format("installing {} into '{}'", Count(spec_.wheels_size(), "wheel"), spec_.name()),
        CountBytesToUnpack(), progress_);
    RETURN_IF_ERROR(ForEachWheel([&](WheelState& wheel) { return UnpackMissing(wheel); }));
    RETURN_IF_ERROR(RemoveLosersOfClashes());
    RETURN_IF_ERROR(ForEachWheel([&](WheelState& wheel) -> Status {
      RETURN_IF_ERROR(LinkMissing(wheel));
      return UnpackMissing(wheel);
    }));
    for (const WheelState& wheel : wheels_) {
      RETURN_IF_ERROR(Explained(wheel, WriteScriptsAndRecord(wheel)));
      AddToFacts(wheel);
    }
    return OkStatus();
  }

 private:
  static Status Explained(const WheelState& wheel, const Status& result) {
    if (result.ok() || absl::IsCancelled(result)) return result;
    return Error(result).In("cannot install " + wheel.spec->file_name());
  }

  // After the small ones comes the largest, so that it does not run on alone at the end. Blobs
  // arrive so too.
  Status ForEachWheel(const std::function<Status(WheelState&)>& work) {
    std::vector<WheelState*> order;
    order.reserve(wheels_.size());
    for (WheelState& wheel : wheels_) order.push_back(&wheel);
    std::ranges::stable_sort(order, std::greater(), [](auto* one) { return one->spec->size(); });
    std::ranges::stable_partition(order, [](auto* one) { return IsSmallWheel(one->spec->size()); });
    Status result;
    InParallel(order.size(), ProcessorsUpTo(kMaxWheelsAtOnce), [&](size_t i) {
      std::unique_lock lock(mutex_);
      if (!result.ok()) return;
      lock.unlock();
      const Status done = Explained(*order[i], work(*order[i]));
      lock.lock();
      result.Update(done);
    });
    return result;
  }

  void RecallFiles(WheelState& wheel) const {
    auto files = shared_.FilesOfWheel(wheel.spec->sha256());
    if (!files) return;
    wheel.is_listed = true;
    for (v1::File& file : *files) {
      const std::string& path = *wheel.missing.insert(file.path()).first;
      wheel.files.emplace(path, std::move(file));
    }
  }

  uint64_t CountBytesToUnpack() const {
    uint64_t bytes = 0;
    for (const WheelState& wheel : wheels_) {
      if (!wheel.is_listed) bytes += wheel.spec->unpacked_size();
      for (const std::string& path : wheel.missing) bytes += wheel.files.at(path).size();
    }
    return bytes;
  }

  void Remember(KnownFile known) {
    const std::scoped_lock lock(mutex_);
    std::string path = known.file.path();
    facts_.files.insert_or_assign(std::move(path), std::move(known));
  }

  void NoteClash(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    clashes_.insert(path);
  }

  Status LinkMissing(WheelState& wheel) {
    FolderOpener folders(root_);
    for (const std::string& path : std::exchange(wheel.missing, {})) {
      ASSIGN_OR_RETURN(const int folder, folders.ParentOf(path));
      const v1::File& file = wheel.files.at(path);
      if (auto linked = shared_.Link(file, folder, BaseName(path))) {
        Remember(*std::move(linked));
      } else if (!file.sha256().empty() && Exists(root_ + "/" + path)) {
        NoteClash(path);
      } else {
        wheel.missing.insert(path);
      }
    }
    return OkStatus();
  }

  Status UnpackMissing(WheelState& wheel) {
    if (!wheel.NeedsArchive()) return OkStatus();
    ASSIGN_OR_RETURN(const ZipArchive archive, OpenWheelBlob(layout_, *wheel.spec));
    ASSIGN_OR_RETURN(const std::string dist_info, FindDistInfo(archive));
    FolderOpener folders(root_);
    // Of two members with one path, the later counts.
    std::map<std::string, std::pair<const ZipArchive::Member*, bool>> members;
    for (const ZipArchive::Member& member : archive.members()) {
      ASSIGN_OR_RETURN(WheelDestination to, DestinationOf(member.name, dist_info, spec_.version()));
      if (!to.path.empty() && (!wheel.is_listed || wheel.missing.contains(to.path)))
        members[to.path] = {&member, to.is_script};
    }
    for (const auto& [path, member] : members) {
      ASSIGN_OR_RETURN(const int folder, folders.ParentOf(path));
      RETURN_IF_ERROR(UnpackMember(archive, *member.first, {path, member.second}, folder, wheel));
      wheel.missing.erase(path);
    }
    wheel.is_listed = true;
    DropArchivePages(layout_.Blob(wheel.spec->sha256()));
    return wheel.missing.empty() ? OkStatus()
                                 : archive.Damaged("it has nothing for " + *wheel.missing.begin());
  }

  Status UnpackMember(const ZipArchive& archive, const ZipArchive::Member& member,
                      const WheelDestination& to, int folder, WheelState& wheel) {
    const auto stream = [&](const ChunkSink& sink) {
      bool may_name_python = to.is_script;
      return archive.Stream(member, [&](std::string_view chunk) {
        counter_->Add(chunk.size());
        if (chunk.empty() || !std::exchange(may_name_python, false)) return sink(chunk);
        const std::string start = WithInterpreter(chunk, python_);
        if (start != chunk) wheel.rewritten.insert(to.path);
        return sink(start);
      });
    };
    ASSIGN_OR_RETURN(wheel.files[to.path],
                     WriteFile(to.path, member.executable || to.is_script, folder, stream));
    return OkStatus();
  }

  // Writes and hashes what `stream` produces. If the path is taken, it is only hashed.
  StatusOr<v1::File> WriteFile(const std::string& path, bool executable, int folder,
                               const std::function<Status(const ChunkSink&)>& stream) {
    const std::string full = root_ + "/" + path;
    const Fd out(openat(folder, BaseName(path).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                        executable ? 0755 : 0644));
    if (!out.valid() && errno != EEXIST) return SystemError("cannot write {}", full);
    BulkWriter writer(out.get(), full, BulkFile::kUnpacked);
    Sha256 hash;
    v1::File file;
    file.set_path(path);
    file.set_executable(executable);
    RETURN_IF_ERROR(stream([&](std::string_view chunk) {
      hash.Add(chunk);
      file.set_size(file.size() + chunk.size());
      return out.valid() ? writer.Write(chunk) : OkStatus();
    }));
    file.set_sha256(hash.Finish());
    if (!out.valid()) {
      NoteClash(path);
      return file;
    }
    RETURN_IF_ERROR(writer.Finish());
    struct stat info{};
    if (fstat(out.get(), &info) != 0) return SystemError("cannot examine {}", full);
    KnownFile written = {file, Stamp(info)};
    // A new version of a wheel has most of the old one's files.
    if (!shared_.ShareWritten(written, folder)) bytecode_.Offer(written);
    Remember(std::move(written));
    return file;
  }

  Status RemoveFile(const std::string& path) {
    facts_.files.erase(path);
    if (unlink((root_ + "/" + path).c_str()) == 0 || errno == ENOENT) return OkStatus();
    return SystemError("cannot replace {}/{}", root_, path);
  }

  // Wheels are installed side by side, so chance has decided whose file is at a path that several
  // have. This makes it missing again for the wheel that is to have it.
  Status RemoveLosersOfClashes() {
    for (const std::string& path : std::exchange(clashes_, {})) {
      WheelState& winner = *std::find_if(wheels_.rbegin(), wheels_.rend(),
                                         [&](auto& wheel) { return wheel.files.contains(path); });
      const v1::File& wanted = winner.files.at(path);
      const auto there = facts_.files.find(path);
      if (there != facts_.files.end() && there->second.file.sha256() == wanted.sha256() &&
          there->second.file.executable() == wanted.executable())
        continue;
      RETURN_IF_ERROR(RemoveFile(path));
      winner.missing.insert(path);
    }
    return OkStatus();
  }

  // Writes a file that is in no archive, in place of any other, and adds it to `record`.
  Status WriteOwnFile(const std::string& path, const std::string& text, bool executable,
                      std::map<std::string, std::string>& record) {
    ASSIGN_OR_RETURN(const Fd folder, OpenParentInside(root_, path));
    RETURN_IF_ERROR(RemoveFile(path));
    ASSIGN_OR_RETURN(const v1::File file,
                     WriteFile(path, executable, folder.get(),
                               [&](const ChunkSink& sink) { return sink(text); }));
    record[path] = RecordLineOf(file, site_);
    return OkStatus();
  }

  // Relative to the environment.
  StatusOr<std::string> DistInfoOf(const WheelState& wheel) const {
    for (const auto& [path, file] : wheel.files) {
      if (path.ends_with(".dist-info/WHEEL") && Parent(Parent(path)) == site_) return Parent(path);
    }
    return Corrupt("it has no .dist-info folder");
  }

  Status WriteScriptsAndRecord(const WheelState& wheel) {
    ASSIGN_OR_RETURN(const std::string info, DistInfoOf(wheel));
    // Each line, by its path.
    std::map<std::string, std::string> record;
    for (const auto& [path, file] : wheel.files) record[path] = RecordLineOf(file, site_);
    if (const std::string listed = info + "/entry_points.txt"; wheel.files.contains(listed)) {
      ASSIGN_OR_RETURN(const std::string text, ReadFile(root_ + "/" + listed));
      ASSIGN_OR_RETURN(const auto scripts, ScriptsOf(text, python_, spec_.version()));
      for (const EntryPointScript& script : scripts)
        RETURN_IF_ERROR(WriteOwnFile(script.path, script.text, true, record));
    }
    // Only the wheel's file name may have its build's label, such as +cu130.
    const std::string name = absl::StrReplaceAll(wheel.spec->file_name(), {{"+", "%2B"}});
    const nlohmann::json origin = {{"url", Format("file://{}/{}", layout_.Blobs(), name)},
                                   {"archive_info", nlohmann::json::object()}};
    RETURN_IF_ERROR(WriteOwnFile(info + "/direct_url.json", origin.dump(), false, record));
    RETURN_IF_ERROR(WriteOwnFile(info + "/INSTALLER", "gpuform\n", false, record));
    RETURN_IF_ERROR(WriteOwnFile(info + "/REQUESTED", "", false, record));
    v1::File itself;
    itself.set_path(info + "/RECORD");
    record[itself.path()] = RecordLineOf(itself, site_);
    std::string text;
    for (const auto& [path, line] : record) text += line;
    return WriteOwnFile(itself.path(), text, false, record);
  }

  void AddToFacts(const WheelState& wheel) {
    BuildFacts::Wheel& added = facts_.wheels.emplace_back();
    added.sha256 = wheel.spec->sha256();
    for (const auto& [path, file] : wheel.files) {
      added.files.push_back(file);
      if (wheel.rewritten.contains(path)) added.files.back().clear_sha256();
    }
  }

  const Layout& layout_;
  const v1::Python& spec_;
  const std::string& root_;
  const std::string site_;
  const std::string python_;
  const SharedFiles& shared_;
  BytecodeBuilder& bytecode_;
  const ProgressCallback& progress_;
  std::optional<ByteCounter> counter_;

  // Guards the two below while wheels are installed side by side.
  std::mutex mutex_;
  BuildFacts& facts_;
  // The paths that were taken when a wheel came to them.
  std::set<std::string> clashes_;

  std::vector<WheelState> wheels_;
};

}  // namespace

StatusOr<ZipArchive> OpenWheelBlob(const Layout& layout, const v1::Wheel& wheel) {
  const std::string blob = layout.Blob(wheel.sha256());
  RETURN_IF_ERROR(AwaitBlob(blob));
  // The plan has hashed only those that it saw a need for.
  if (!IsIntactBlob(blob)) {
    return Refused("the node has no intact copy of the archive {}", wheel.file_name())
        .Id(FindingId::kArtifactMissing)
        .Fix("Nothing live was touched. Run the command again: the controller then sends it.");
  }
  return ZipArchive::OpenFile(wheel.file_name(), blob);
}

Status InstallWheels(const Layout& layout, const EnvironmentState& environment,
                     const SharedFiles& shared, BytecodeBuilder& bytecode,
                     const ProgressCallback& progress, BuildFacts& facts) {
  return WheelInstaller(layout, environment, shared, bytecode, progress, facts).Run();
}

}  // namespace gpuform::agent

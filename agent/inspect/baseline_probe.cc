// Records the files of a toolkit or an environment that gpuform did not install, or compares them
// with that record, their baseline.
#include <unordered_map>

#include "agent/host/file_system.h"
#include "agent/host/sandbox.h"
#include "agent/inspect/installed_files.h"
#include "agent/inspect/probes.h"
#include "agent/inspect/rate_limited_hasher.h"
#include "common/folder.h"
#include "common/parallel.h"
#include "gpuform/internal/baseline.pb.h"

namespace gpuform::agent {
namespace {

class BaselineProbe {
 public:
  BaselineProbe(const baseline::Job& job, const baseline::FileList& list)
      : job_(job), list_(list), states_(job.states()), hasher_(job.mebibytes_per_second()) {
    states_.mutable_stamps()->Resize(list.files_size(), 0);
    states_.mutable_states()->Resize(list.files_size(), States::MISSING);
  }

  // Returns the state of each listed file. Only files whose stamp has changed are hashed again.
  baseline::Answer Compare() {
    ForEach(list_.files_size(), [&](int i) {
      const std::string path = PathOf(list_.files(i).path());
      struct stat info{};
      const int error = lstat(path.c_str(), &info) == 0 ? 0 : errno;
      const uint64_t stamp = error == 0 ? Stamp(info) : 0;
      if (error != 0) {
        states_.set_states(
            i, error == ENOENT || error == ENOTDIR ? States::MISSING : States::UNREADABLE);
      } else if (job_.hash_all() || stamp != states_.stamps(i) ||
                 states_.states(i) == States::UNREADABLE) {
        states_.set_states(i, StateOf(path, list_.files(i), info));
      }
      states_.set_stamps(i, stamp);
    });
    baseline::Answer answer;
    *answer.mutable_states() = states_;
    if (!job_.is_environment()) return answer;
    RelativePaths added = ListCondaRecords(job_.root());
    for (const File& file : list_.files()) added.erase(file.path());
    answer.mutable_added()->Assign(added.begin(), added.end());
    return answer;
  }

  // Lists and hashes the files after `job.after`, as many as fit in one answer.
  StatusOr<baseline::Answer> Record() {
    ASSIGN_OR_RETURN(const RelativePaths all, job_.is_environment()
                                                  ? ListEnvironmentFiles(job_.root())
                                                  : ListToolkitFiles(job_.root()));
    baseline::Answer answer;
    std::vector<File> files;
    size_t bytes = 0;
    for (auto path = all.upper_bound(job_.after()); path != all.end(); ++path) {
      bytes += path->size() + kBytesPerFile;
      answer.set_has_more(bytes > kMaxPartBytes);
      if (answer.has_more()) break;
      files.emplace_back().set_path(*path);
    }
    for (int i = 0; i < list_.files_size(); ++i) {
      if (states_.states(i) == States::SAME) intact_[states_.stamps(i)] = &list_.files(i);
    }
    std::vector<uint64_t> stamps(files.size());
    ForEach(files.size(), [&](int i) { stamps[i] = ReadEntry(files[i]); });
    for (size_t i = 0; i < files.size(); ++i) {
      if (stamps[i] == 0) continue;
      *answer.mutable_list()->add_files() = std::move(files[i]);
      answer.mutable_states()->add_stamps(stamps[i]);
      answer.mutable_states()->add_states(States::SAME);
    }
    return answer;
  }

 private:
  using File = baseline::FileList::File;
  using States = baseline::FileStates;

  // Half of what the sandboxed child may print.
  static constexpr size_t kMaxPartBytes = 8 << 20;
  // A generous estimate of an entry's size in the answer, besides its path.
  static constexpr size_t kBytesPerFile = 100;
  static constexpr size_t kMaxThreads = 4;

  std::string PathOf(const std::string& relative) const { return job_.root() + "/" + relative; }

  // A rate limit needs a single thread.
  void ForEach(size_t count, const std::function<void(int)>& work) const {
    InParallel(count, job_.mebibytes_per_second() != 0 ? 1 : ProcessorsUpTo(kMaxThreads),
               [&](size_t i) { work(static_cast<int>(i)); });
  }

  States::State StateOf(const std::string& path, const File& file, const struct stat& info) {
    if (!file.link().empty()) {
      if (!S_ISLNK(info.st_mode)) return States::OTHER_KIND;
      return ReadLink(path) == file.link() ? States::SAME : States::OTHER_LINK;
    }
    if (!S_ISREG(info.st_mode)) return States::OTHER_KIND;
    if (static_cast<uint64_t>(info.st_size) != file.size()) return States::OTHER_CONTENT;
    const std::string hash = hasher_.Hash(path);
    if (hash.empty()) return States::UNREADABLE;
    if (hash != file.sha256()) return States::OTHER_CONTENT;
    const bool is_executable = (info.st_mode & 0111) != 0;
    return file.executable() && !is_executable ? States::NOT_EXECUTABLE : States::SAME;
  }

  // Fills in `file` from the disk, and returns its stamp. 0 unless it is a link or a readable file.
  uint64_t ReadEntry(File& file) {
    const std::string path = PathOf(file.path());
    struct stat info{};
    if (lstat(path.c_str(), &info) != 0) return 0;
    if (S_ISLNK(info.st_mode)) file.set_link(ReadLink(path).value_or(""));
    if (S_ISREG(info.st_mode)) {
      const auto known = intact_.find(Stamp(info));
      file.set_sha256(known == intact_.end() ? hasher_.Hash(path) : known->second->sha256());
      file.set_size(info.st_size);
      file.set_executable((info.st_mode & 0111) != 0);
    }
    return file.link().empty() && file.sha256().empty() ? 0 : Stamp(info);
  }

  const baseline::Job& job_;
  const baseline::FileList& list_;
  States states_;
  RateLimitedHasher hasher_;
  // The files that were intact at the last comparison and need no hashing, by their stamps.
  std::unordered_map<uint64_t, const File*> intact_;
};

}  // namespace

probe::Result ProbeBaseline(const std::string& serialized_job) {
  baseline::Job job;
  baseline::FileList list;
  if (!job.ParseFromString(serialized_job) || !list.ParseFromString(job.list()))
    return ProbeResult(v1::Check::UNKNOWN, "the list of its files cannot be read");
  BaselineProbe probe(job, list);
  const StatusOr<baseline::Answer> answer = job.records() ? probe.Record() : probe.Compare();
  if (!answer.ok()) return ResultFromError(v1::Check::UNKNOWN, answer.status());
  probe::Result result = ProbeResult(v1::Check::PASS, "");
  result.set_answer(answer->SerializeAsString());
  return result;
}

}  // namespace gpuform::agent

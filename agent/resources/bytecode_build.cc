#include "agent/resources/bytecode_build.h"

#include <sys/resource.h>

#include "agent/host/byte_counter.h"
#include "common/folder.h"
#include "common/parallel.h"
#include "common/process.h"

namespace gpuform::agent {
namespace {

constexpr size_t kMaxCompilers = 16;
// About half a second's work: much more than Python takes to start, and little to wait for at the
// end.
constexpr uint64_t kBatchBytes = 4 << 20;
constexpr std::chrono::hours kBatchDeadline{1};

struct SourceBatch {
  void Add(const std::string& root, const v1::File& source) {
    paths += Format("{}/{}\n", root, source.path());
    bytes += source.size();
  }

  // A path on each line.
  std::string paths;
  uint64_t bytes = 0;
};

// What decides whether one Python can load another's bytecode.
std::string InterpreterOfVenv(const std::string& root) {
  Strings lines = Split(ReadFile(root + "/pyvenv.cfg").value_or(""), "\n");
  std::erase_if(lines, [](const std::string& line) {
    return !line.starts_with("implementation") && !line.starts_with("version");
  });
  return Join(lines);
}

bool IsModule(const std::string& path) {
  return path.ends_with(".py") &&
         (path.starts_with("lib/") || GlobMatches(".python/*/lib/python*", path));
}

uint64_t MarkOfFile(const KnownFile& known) { return MarkOf(known.stamp, known.file.sha256()); }

}  // namespace

BytecodeBuilder::BytecodeBuilder(const EnvironmentState& environment, std::string interpreter)
    : environment_(environment), interpreter_(std::move(interpreter)) {
  const size_t count = ProcessorsUpTo(kMaxCompilers);
  early_compilers_.reserve(count);
  for (size_t i = 0; i < count; ++i)
    early_compilers_.emplace_back([this](const std::stop_token& stop) { CompileOffers(stop); });
}

void BytecodeBuilder::Offer(const KnownFile& known) {
  if (!IsModule(known.file.path())) return;
  const std::scoped_lock lock(mutex_);
  offers_.push_back(known);
  offered_bytes_ += known.file.size();
  if (offered_bytes_ >= kBatchBytes) has_batch_.notify_one();
}

void BytecodeBuilder::CompileOffers(const std::stop_token& stop) {
  // Receiving and unpacking come first. Compiling needs no disk and no network, so it fills the
  // time in which they wait, and what is left of it runs while the files go to the disk.
  constexpr int kMoreNiceness = 10;
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kMoreNiceness);
  std::unique_lock lock(mutex_);
  while (has_batch_.wait(lock, stop, [&] { return offered_bytes_ >= kBatchBytes; }) &&
         !stop.stop_requested()) {
    SourceBatch batch;
    for (; batch.bytes < kBatchBytes; offers_.pop_back()) {
      const KnownFile& source = offers_.back();
      batch.Add(environment_.tree.folder(), source.file);
      compiled_[source.file.path()] = MarkOfFile(source);
    }
    offered_bytes_ -= batch.bytes;
    lock.unlock();
    Compile(batch.paths);
    lock.lock();
  }
}

void BytecodeBuilder::Compile(const std::string& paths) const {
  // -S keeps .pth files from running, and -B keeps Python from writing any other bytecode. Without
  // -f, the bytecode of a replaced source would stay if that had the same size and second.
  Run({.arguments = {interpreter_, "-ISB", "-Wignore", "-m", "compileall", "-fqq", "-i", "-"},
       .environment = CleanEnvironment(),
       .input = paths,
       .deadline = kBatchDeadline,
       // A session of its own would have its share of the processors whatever its priority.
       .own_session = false})
      .IgnoreError();
}

void BytecodeBuilder::Finish(const SharedFiles& shared, const ProgressCallback& progress,
                             BuildFacts& facts) {
  for (std::jthread& compiler : early_compilers_) compiler.request_stop();
  early_compilers_.clear();
  const std::string& root = environment_.tree.folder();
  facts.interpreter = InterpreterOfVenv(root);
  const std::set<std::string> linked = shared.LinkBytecode(facts.interpreter, facts.files);

  std::map<std::string_view, const v1::File*> sources;
  for (const auto& [path, known] : facts.files) {
    if (!IsModule(path) || linked.contains(path)) continue;
    const auto early = compiled_.find(path);
    if (early == compiled_.end() || early->second != MarkOfFile(known))
      sources.emplace(path, &known.file);
  }
  if (sources.empty()) return;
  std::vector<SourceBatch> batches(1);
  uint64_t total = 0;
  for (const auto& [path, source] : sources) {
    if (batches.back().bytes >= kBatchBytes) batches.emplace_back();
    batches.back().Add(root, *source);
    total += source->size();
  }

  ByteCounter counter(Format("compiling the bytecode of '{}'", environment_.spec.name()), total,
                      progress);
  // One more than there are processors, since each often waits for the disk.
  InParallel(batches.size(), ProcessorsUpTo(kMaxCompilers) + 1, [&](size_t i) {
    Compile(batches[i].paths);
    counter.Add(batches[i].bytes);
  });
}

}  // namespace gpuform::agent

#include "agent/resources/bytecode_build.h"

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

}  // namespace

void BuildBytecode(const EnvironmentState& environment, const std::string& interpreter,
                   const SharedFiles& shared, const ProgressCallback& progress, BuildFacts& facts) {
  const std::string& root = environment.tree.folder();
  facts.interpreter = InterpreterOfVenv(root);
  const std::set<std::string> compiled = shared.LinkBytecode(facts.interpreter, facts.files);

  std::map<std::string, uint64_t> sources;
  for (const auto& [path, known] : facts.files) {
    const bool is_module = path.starts_with("lib/") || GlobMatches(".python/*/lib/python*", path);
    if (is_module && path.ends_with(".py") && !compiled.contains(path))
      sources.emplace(path, known.file.size());
  }
  if (sources.empty()) return;
  std::vector<SourceBatch> batches(1);
  uint64_t total = 0;
  for (const auto& [path, size] : sources) {
    if (batches.back().bytes >= kBatchBytes) batches.emplace_back();
    batches.back().paths += Format("{}/{}\n", root, path);
    batches.back().bytes += size;
    total += size;
  }

  ByteCounter counter(Format("compiling the bytecode of '{}'", environment.spec.name()), total,
                      progress);
  // One more than there are processors, since each often waits for the disk.
  InParallel(batches.size(), ProcessorsUpTo(kMaxCompilers) + 1, [&](size_t i) {
    // -S keeps .pth files from running, and -B keeps Python from writing any other bytecode.
    Run({.arguments = {interpreter, "-ISB", "-Wignore", "-m", "compileall", "-qq", "-i", "-"},
         .environment = CleanEnvironment(),
         .input = batches[i].paths,
         .deadline = kBatchDeadline})
        .IgnoreError();
    counter.Add(batches[i].bytes);
  });
}

}  // namespace gpuform::agent

// Gives a new environment the bytecode of its modules. A service cannot write that itself, and
// would compile them at every start. A source that does not compile is left to Python to report.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "agent/resources/shared_files.h"

namespace gpuform::agent {

class BytecodeBuilder {
 public:
  // `environment` must outlive it.
  BytecodeBuilder(const EnvironmentState& environment, std::string interpreter);

  // For a file that has just been unpacked, and that no earlier tree has. A module may be compiled
  // at once, since unpacking often waits for the network and the disk. Any thread may call it.
  void Offer(const KnownFile& known);

  // Once all files are in place: links the bytecode of shared sources, and compiles what is left.
  void Finish(const SharedFiles& shared, const ProgressCallback& progress, BuildFacts& facts);

 private:
  void CompileOffers(const std::stop_token& stop);
  // `paths` has a path on each line.
  void Compile(const std::string& paths) const;

  const EnvironmentState& environment_;
  const std::string interpreter_;

  // Guards the three below.
  std::mutex mutex_;
  std::vector<KnownFile> offers_;
  uint64_t offered_bytes_ = 0;
  // The mark of each offer that was compiled, by its path. Another wheel may yet replace the file.
  std::map<std::string, uint64_t> compiled_;

  std::condition_variable_any has_batch_;
  // Last, so that they end first.
  std::vector<std::jthread> early_compilers_;
};

}  // namespace gpuform::agent

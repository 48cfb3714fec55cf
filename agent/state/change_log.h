// The running change's progress and result, in files, so that any process can follow it after its
// own caller has gone.
#pragma once

#include <functional>
#include <thread>

#include "agent/host/layout.h"
#include "common/file.h"
#include "gpuform/v1/report.pb.h"

namespace gpuform::agent {

// Whoever made a request.
struct Caller {
  std::string actor;
  std::function<void(const std::string&)> progress;
  // Called from another thread.
  std::function<bool()> has_gone;
};

// Only the holder of the node's lock writes one. It is a courtesy, so nothing here can fail.
class ChangeLog {
 public:
  ChangeLog(const Layout& layout, const Caller& caller);

  // Also tells the caller.
  void Add(const std::string& doing) const;
  void Finish(const v1::Report& report) const;

  static bool IsUnattended(const Layout& layout);
  // Passes the lines to `caller` until the node's lock is free. The report is empty if the change
  // did not reach its end.
  static v1::Report Follow(const Layout& layout, const Caller& caller);

 private:
  const Layout& layout_;
  const Caller& caller_;
  Fd lines_;
  std::jthread watcher_;
};

}  // namespace gpuform::agent

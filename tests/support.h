// What unit tests share: a scratch folder, archives, and matchers for Status.
#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "common/folder.h"

namespace gpuform {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

inline Status StatusOf(const Status& status) { return status; }
template <typename T>
Status StatusOf(const StatusOr<T>& result) {
  return result.status();
}

// The message and the fix of an error; "ok" for a success.
template <typename Result>
std::string Said(const Result& result) {
  const Status status = StatusOf(result);
  return status.ok() ? "ok" : MessageOf(status) + " " + FixOf(status);
}

// For steps that are not what the test is about.
template <typename T>
T Must(StatusOr<T> result) {
  if (!result.ok()) {
    std::cerr << Said(result) << "\n";
    std::abort();
  }
  return *std::move(result);
}

inline void Must(const Status& status) {
  if (!status.ok()) Must(StatusOr<bool>(status));
}

struct Member {
  std::string name;
  std::string content;
  std::string link;
  std::string hard_link;
  int mode = 0100644;
};

class Scratch {
 public:
  std::string Path(const std::string& name = "") const;
  // Each returns the path. Folders are made as needed.
  std::string Write(const std::string& name, const std::string& content) const;
  // A zip if the name ends in .whl, else a tar.xz.
  std::string Archive(const std::string& name, const std::vector<Member>& members) const;

 private:
  ScratchFolder folder_ = Must(ScratchFolder::Create("/tmp"));
};

// Runs a program from the system's PATH in a clean environment, and returns its output.
StatusOr<std::string> Tool(Strings arguments);

// The path of an outside sample, or "" where the samples are absent. They are not ours to
// publish: GPUFORM_TEST_DATA names their folder.
std::string SamplePath(const std::string& name);

}  // namespace gpuform

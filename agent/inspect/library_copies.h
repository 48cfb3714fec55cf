// Where else on the host a library is, whether or not the loader looks there.
#pragma once

#include "agent/inspect/python_environment.h"

namespace gpuform::agent {

class LibraryCopies {
 public:
  // `toolkits` are folders, the likeliest first.
  LibraryCopies(const PythonEnvironment& python, Strings toolkits)
      : python_(python), toolkits_(std::move(toolkits)) {}

  // The environment's first. A stub is never among them. A file whose name only starts with the
  // soname counts, since ldconfig would link it.
  Strings Of(const std::string& soname);
  // Its other majors: libcudart.so.13 for libcudart.so.12.
  Strings OtherMajorsOf(const std::string& soname);

 private:
  void Index();

  const PythonEnvironment& python_;
  Strings toolkits_;
  bool indexed_ = false;
  std::multimap<std::string, std::string> paths_;
};

}  // namespace gpuform::agent

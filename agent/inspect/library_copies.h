// Finds every copy of a library on the host, whether or not the loader would look there, so that a
// finding can say where a missing library is.
#pragma once

#include "agent/inspect/python_environment.h"

namespace gpuform::agent {

// Lists the folders on first use, and keeps the result. Use it from one thread.
class LibraryCopies {
 public:
  // `toolkits` are toolkits' folders, the likeliest first. `python` must outlive this object.
  LibraryCopies(const PythonEnvironment& python, Strings toolkits)
      : python_(python), toolkits_(std::move(toolkits)) {}

  // The paths of the copies, the Python environment's first. Stubs are left out. A file whose name
  // only starts with the soname counts, since ldconfig would link it.
  Strings Of(const std::string& soname);
  // Copies of the same library with another soname: libcudart.so.13 for libcudart.so.12.
  Strings OtherMajorsOf(const std::string& soname);

 private:
  void BuildIndex();

  const PythonEnvironment& python_;
  Strings toolkits_;
  bool indexed_ = false;
  // Paths by file name.
  std::multimap<std::string, std::string> paths_;
};

}  // namespace gpuform::agent

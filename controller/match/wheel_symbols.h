// A wheel's shared libraries, each read only when it is asked for. Their symbol tables are kept in
// the cache under the wheel's hash. Use it from one thread.
#pragma once

#include <map>
#include <optional>

#include "controller/sources/wheel_cuda.h"

namespace gpuform::controller {

class WheelSymbols {
 public:
  static StatusOr<WheelSymbols> Open(const Wheel& wheel, const Cache& cache);

  const Wheel& wheel() const { return wheel_; }
  // "torch 2.9.1".
  std::string Name() const;
  // Cheapest to read first.
  const std::vector<WheelArchive::Member>& libraries() const { return libraries_; }
  // The same for two wheels whose libraries have the same names, sizes and checksums.
  std::string LibrariesKey() const;
  // The library that has this file name, by its index.
  std::optional<size_t> Find(std::string_view soname) const;

  // Null for one that is not a dynamic ELF file. It lives as long as this object.
  StatusOr<const ElfFile*> Load(size_t index);
  // It looks further only where a library may be for the major `hoped`.
  StatusOr<CudaBuild> Build(uint32_t hoped);

 private:
  WheelSymbols(Wheel wheel, const Cache& cache) : wheel_(std::move(wheel)), cache_(&cache) {}
  Status OpenArchive();
  bool Recall();
  Status Remember();

  Wheel wheel_;
  const Cache* cache_;
  std::string folder_;
  std::optional<WheelArchive> archive_;
  std::optional<CudaBuild> stated_;
  std::vector<WheelArchive::Member> libraries_;
  std::map<size_t, std::optional<ElfFile>> loaded_;
};

}  // namespace gpuform::controller

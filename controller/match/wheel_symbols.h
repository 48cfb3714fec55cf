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
  // The index of the library that has this file name.
  std::optional<size_t> Find(std::string_view soname) const;

  // Returns a library's symbol tables, which live as long as this object. Null if it is not a
  // dynamic ELF file.
  StatusOr<const ElfFile*> Load(size_t index);
  // The wheel's CUDA build. Once one is known, a large library is read only if its name suggests
  // the major `hoped`.
  StatusOr<CudaBuild> Build(uint32_t hoped);

 private:
  WheelSymbols(Wheel wheel, const Cache& cache) : wheel_(std::move(wheel)), cache_(&cache) {}
  // Opens the wheel on first use, which a cached one may never need.
  StatusOr<const WheelArchive*> OpenArchive();
  bool ReadCachedListing();
  Status WriteCachedListing();

  Wheel wheel_;
  const Cache* cache_;
  std::string folder_;
  std::optional<WheelArchive> archive_;
  std::optional<CudaBuild> stated_;
  std::vector<WheelArchive::Member> libraries_;
  std::map<size_t, std::optional<ElfFile>> loaded_;
};

}  // namespace gpuform::controller

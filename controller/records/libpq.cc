#include "controller/records/libpq.h"

#include <dlfcn.h>

namespace gpuform::controller {
namespace {

Error LibpqIsMissing() {
  return Refused("GPUFORM_DATABASE needs PostgreSQL's client library: {}", dlerror())
      .Id(FindingId::kRecordsUnusable)
      .Fix("Install it: `apt install libpq5`, or `dnf install libpq`.");
}

StatusOr<Libpq> OpenLibpq() {
  void* library = dlopen("libpq.so.5", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return LibpqIsMissing();
  Libpq functions;
  bool complete = true;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    if (complete) function = reinterpret_cast<Function>(dlsym(library, name));
    complete = function != nullptr;
  };
#define GPUFORM_LIBPQ_FIND(name) find(functions.name, #name);
  GPUFORM_LIBPQ_FUNCTIONS(GPUFORM_LIBPQ_FIND)
#undef GPUFORM_LIBPQ_FIND
  if (!complete) return LibpqIsMissing();
  return functions;
}

}  // namespace

StatusOr<const Libpq*> Libpq::Load() {
  static const StatusOr<Libpq> loaded = OpenLibpq();
  if (!loaded.ok()) return loaded.status();
  return &*loaded;
}

}  // namespace gpuform::controller

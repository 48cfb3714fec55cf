#include "common/doctor_flags.h"

#include "common/cuda_releases.h"
#include "common/folder.h"

namespace gpuform {
namespace {

// Makes `path` absolute by its text alone. Links stay, since a venv's python is one.
StatusOr<std::string> AbsoluteFlagPath(const std::string& path, bool on_this_machine) {
  const bool absolute = path.starts_with('/');
  if (path.empty() || (!absolute && !on_this_machine)) {
    return Invalid("'{}' is not an absolute path", path).Fix("Give its whole path on the host.");
  }
  Strings parts = Split(absolute ? path : RealPath(".").value_or("") + "/" + path, "/");
  std::erase(parts, ".");
  return "/" + Join(parts, "/");
}

}  // namespace

StatusOr<v1::DoctorRequest> DoctorFlags::Request(bool on_this_machine) const {
  v1::DoctorRequest request;
  for (const std::string& unit : units) request.add_units(Printable(unit));
  request.mutable_pids()->Assign(pids.begin(), pids.end());
  for (const auto& [paths, field] : {std::pair(&pythons, request.mutable_pythons()),
                                     std::pair(&toolkits, request.mutable_toolkits()),
                                     std::pair(&elf_files, request.mutable_elves())}) {
    for (const std::string& path : *paths) {
      ASSIGN_OR_RETURN(*field->Add(), AbsoluteFlagPath(path, on_this_machine));
    }
  }
  for (const std::string& list : gpu_archs) {
    for (const std::string& text : list.empty() ? Strings{""} : Split(list, ",; ")) {
      const auto capability = ParseCapability(text);
      if (!capability) {
        return Invalid("'{}' is not a compute capability", text).Fix("Write 12.0, or sm_120.");
      }
      request.add_capabilities(*capability);
    }
  }
  request.set_deep(deep);
  request.set_read_only(read_only);
  request.set_timeout_seconds(timeout);
  return request;
}

}  // namespace gpuform

#include "agent/inspect/gpu_code.h"

#include "common/bytes.h"
#include "common/cuda_releases.h"

namespace gpuform::agent {
namespace {

// NVIDIA does not document these. tests/e2e/test_doctor_toolkits.py checks them against nvcc.
struct FatbinHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t size;
};

struct EntryHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t size;
  uint64_t unused;
  uint16_t minor;
  uint16_t major;
  uint32_t capability;
  uint64_t name;
  uint64_t flags;
};

constexpr uint32_t kFatbinMagic = 0xba55ed50;
constexpr uint16_t kPtxEntry = 1;
constexpr uint64_t kArchitectureSpecific = 0x100000;
constexpr uint64_t kFamilySpecific = 0x200000;

GpuCode CodeOf(const EntryHeader& entry) {
  GpuCode code = {.is_ptx = entry.kind == kPtxEntry, .capability = entry.capability};
  if ((entry.flags & kArchitectureSpecific) != 0) {
    code.suffix = 'a';
  } else if ((entry.flags & kFamilySpecific) != 0) {
    code.suffix = 'f';
  }
  if (code.is_ptx) {
    code.ptx_major = entry.major;
    code.ptx_minor = entry.minor;
  }
  return code;
}

}  // namespace

std::string GpuCode::Text() const {
  const std::string target = Format("{}{}", capability, suffix == 0 ? "" : std::string(1, suffix));
  return is_ptx ? Format("compute_{} (PTX {}.{})", target, ptx_major, ptx_minor) : "sm_" + target;
}

bool GpuCode::RunsOn(uint32_t gpu, uint32_t driver) const {
  if (is_ptx && driver != 0 && driver < DriverForPtx(ptx_major, ptx_minor)) return false;
  if (suffix == 'a') return gpu == capability;
  // A cubin runs only within its major. Plain PTX is compiled for any later GPU.
  const bool is_portable = is_ptx && suffix == 0;
  return gpu >= capability && (gpu / 10 == capability / 10 || is_portable);
}

void ForEachGpuCode(const ElfFile& elf, const std::function<bool(const GpuCode&)>& visit) {
  for (std::string_view rest = elf.Section(".nv_fatbin"); rest.size() >= sizeof(FatbinHeader);) {
    const auto fat = RecordAt<FatbinHeader>(rest, 0);
    if (fat.magic != kFatbinMagic || fat.header_size < sizeof fat) {
      // The linker pads between fat binaries with zeros. Anything else is not understood.
      if (fat.magic != 0) return;
      rest.remove_prefix(4);
      continue;
    }
    rest = Slice(rest, fat.header_size);
    for (std::string_view entries = Slice(rest, 0, fat.size);
         entries.size() >= sizeof(EntryHeader);) {
      const auto entry = RecordAt<EntryHeader>(entries, 0);
      if (entry.header_size < sizeof entry) return;
      if (!visit(CodeOf(entry))) return;
      entries = Slice(Slice(entries, entry.header_size), entry.size);
    }
    rest = Slice(rest, fat.size);
  }
}

}  // namespace gpuform::agent

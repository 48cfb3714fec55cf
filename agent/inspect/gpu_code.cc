#include "agent/inspect/gpu_code.h"

#include "common/bytes.h"
#include "common/cuda_releases.h"

namespace gpuform::agent {
namespace {

// NVIDIA does not document these. tests/e2e/test_doctor_toolkits.py checks them against nvcc.
struct FatHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t size;
};

struct PieceHeader {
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

}  // namespace

std::string GpuCode::Text() const {
  const std::string target = Format("{}{}", capability, suffix == 0 ? "" : std::string(1, suffix));
  return is_ptx ? Format("compute_{} (PTX {}.{})", target, ptx_major, ptx_minor) : "sm_" + target;
}

bool GpuCode::RunsOn(uint32_t gpu, uint32_t driver) const {
  if (is_ptx && driver != 0 && driver < DriverForPtx(ptx_major, ptx_minor)) return false;
  if (suffix == 'a') return gpu == capability;
  return gpu >= capability && (gpu / 10 == capability / 10 || (is_ptx && suffix == 0));
}

void ForEachGpuCode(const ElfFile& elf, const std::function<bool(const GpuCode&)>& visit) {
  for (std::string_view rest = elf.Section(".nv_fatbin"); rest.size() >= sizeof(FatHeader);) {
    const auto fat = RecordAt<FatHeader>(rest, 0);
    if (fat.magic != kFatbinMagic || fat.header_size < sizeof fat) {
      // Padding, from the linker.
      if (fat.magic != 0) return;
      rest.remove_prefix(4);
      continue;
    }
    rest = Slice(rest, fat.header_size);
    for (std::string_view pieces = Slice(rest, 0, fat.size);
         pieces.size() >= sizeof(PieceHeader);) {
      const auto piece = RecordAt<PieceHeader>(pieces, 0);
      if (piece.header_size < sizeof piece) return;
      const bool is_ptx = piece.kind == kPtxEntry;
      const char suffix = (piece.flags & kArchitectureSpecific) != 0 ? 'a'
                          : (piece.flags & kFamilySpecific) != 0     ? 'f'
                                                                     : '\0';
      if (!visit({is_ptx, piece.capability, suffix, is_ptx ? piece.major : 0U,
                  is_ptx ? piece.minor : 0U}))
        return;
      pieces = Slice(Slice(pieces, piece.header_size), piece.size);
    }
    rest = Slice(rest, fat.size);
  }
}

}  // namespace gpuform::agent

// The records and constants of NVML that the agent uses, so that its build needs no nvml.h. A test
// compares them with NVIDIA's header.
#pragma once

#include <array>
#include <cstdint>

namespace gpuform::agent::nvml {

// nvmlDevice_t.
using Device = void*;

// Values of nvmlReturn_t.
inline constexpr int kSuccess = 0;
inline constexpr int kInvalidArgument = 2;
inline constexpr int kNotSupported = 3;
inline constexpr int kNoPermission = 4;
inline constexpr int kNotFound = 6;
inline constexpr int kDriverNotLoaded = 9;
inline constexpr int kTimeout = 10;
inline constexpr int kFunctionNotFound = 13;
inline constexpr int kGpuIsLost = 15;
inline constexpr int kResetRequired = 16;
inline constexpr int kOperatingSystem = 17;
inline constexpr int kLibRmVersionMismatch = 18;

inline constexpr unsigned kMaxNvLinks = 36;
inline constexpr unsigned kRecoveryActionField = 230;
inline constexpr uint32_t kComputeModeProhibited = 2;
inline constexpr uint32_t kComputeModeExclusiveProcess = 3;
// NVML_VALUE_NOT_AVAILABLE, as a process's memory.
inline constexpr uint64_t kNotAvailable = ~uint64_t{0};

// The first field of a versioned record.
constexpr uint32_t VersionOf(uint32_t size, uint32_t version) { return size | version << 24; }

// nvmlPciInfo_t.
struct PciInfo {
  std::array<char, 16> old_bus_id;
  uint32_t domain;
  uint32_t bus;
  uint32_t device;
  std::array<char, 40> rest;
};

// nvmlProcessInfo_t.
struct ProcessInfo {
  uint32_t pid;
  uint64_t memory;
  std::array<uint32_t, 2> instances;
};

// nvmlMemory_v2_t. The first version counts what the driver reserves as used.
struct Memory {
  uint32_t version = VersionOf(sizeof(Memory), 2);
  uint64_t total = 0;
  uint64_t reserved = 0;
  uint64_t free = 0;
  uint64_t used = 0;
};

// nvmlBAR1Memory_t.
struct Bar1Memory {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};

// nvmlGpuFabricInfo_t, which is all that driver 535 has.
struct FabricInfo {
  std::array<uint8_t, 16> cluster;
  int status;
  uint32_t clique;
  uint8_t state;
};

// nvmlGpuFabricInfo_v2_t.
struct FabricInfoV2 {
  uint32_t version = VersionOf(sizeof(FabricInfoV2), 2);
  FabricInfo info{};
  uint32_t health_mask = 0;
};

// nvmlFieldValue_t.
struct FieldValue {
  uint32_t field;
  uint32_t scope;
  int64_t timestamp;
  int64_t latency;
  int type;
  int status;
  // A union of eight bytes. The fields that the agent asks for fit in its first four.
  uint32_t value;
  uint32_t value_rest;
};

}  // namespace gpuform::agent::nvml

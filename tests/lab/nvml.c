/* A simulated NVML. It is compiled against NVIDIA's nvml.h, so its records, constants and
 * signatures are NVIDIA's and not the agent's. With DRIVER_535 it lacks what that driver lacks. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <errno.h>
#include <nvml.h>
#include <stdint.h>
#include <unistd.h>

#include "gpu_state.h"

#ifdef DRIVER_VERSION
#include "loaded_module.h"

static Value DriverVersion(void) { return (Value){DRIVER_VERSION}; }
static int IsPersistent(int gpu) { return gpu >= 0 && access(PersistenceMark().text, F_OK) == 0; }
static long long FabricState(int gpu) {
  const int lacks_manager = Number("switches", -1) != 0 && access(FABRIC_MARK, F_OK) != 0;
  return lacks_manager ? NVML_GPU_FABRIC_STATE_NOT_STARTED : Number("fabric", gpu);
}
#else
static Value DriverVersion(void) { return Text("driver", -1); }
static int IsPersistent(int gpu) { return Number("persistence", gpu) != 0; }
static long long FabricState(int gpu) { return Number("fabric", gpu); }
#endif

/* A handle is the GPU's index plus one. That of a MIG instance has this bit too. */
enum { kInstance = 0x100 };
static int IndexOf(nvmlDevice_t device) { return (int)((uintptr_t)device & ~kInstance) - 1; }
static int IsInstance(nvmlDevice_t device) { return ((uintptr_t)device & kInstance) != 0; }

/* A line with a function's name makes it fail with that error, or hang for -1. */
static nvmlReturn_t Failure(const char* function, int gpu) {
  const long long error = Number(function, gpu);
  while (error == -1) pause();
  if (error == 0 && gpu >= 0 && Number("lost", gpu)) return NVML_ERROR_GPU_IS_LOST;
  return (nvmlReturn_t)error;
}

#define BEGIN(index)                                   \
  const int gpu = (index);                             \
  const nvmlReturn_t failure = Failure(__func__, gpu); \
  if (failure != NVML_SUCCESS) return failure

nvmlReturn_t nvmlInit_v2(void) {
  BEGIN(-1);
#ifdef DRIVER_VERSION
  if (FindLoadedModule() == kOtherVersion) return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
  if (FindLoadedModule() == kNoModule || !HoldModule()) return NVML_ERROR_DRIVER_NOT_LOADED;
#endif
  if (access("/dev/nvidiactl", R_OK | W_OK) != 0) {
    if (errno == EACCES) return NVML_ERROR_NO_PERMISSION;
    if (Number("needs_device_files", gpu)) return NVML_ERROR_DRIVER_NOT_LOADED;
  }
  FILE* starts = IsPersistent(0) ? NULL : fopen("/run/gpu-starts", "a");
  if (starts != NULL) fputs("started\n", starts), fclose(starts);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* text, unsigned room) {
  BEGIN(-1);
  snprintf(text, room, "%s", DriverVersion().text);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  BEGIN(-1);
  *count = Number("count", gpu);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  BEGIN(index);
  *device = (nvmlDevice_t)(uintptr_t)(index + 1);
  return index < Number("count", -1) ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* text, unsigned room) {
  BEGIN(IndexOf(device));
  snprintf(text, room, "%s", Text("model", gpu).text);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetBrand(nvmlDevice_t device, nvmlBrandType_t* brand) {
  BEGIN(IndexOf(device));
  *brand = Number("brand", gpu);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* text, unsigned room) {
  BEGIN(IndexOf(device));
  snprintf(text, room, "GPU-%d", gpu);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  BEGIN(IndexOf(device));
  *pci = (nvmlPciInfo_t){.bus = gpu + 1};
  snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, pci->bus, 0);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  BEGIN(IndexOf(device));
  *major = Number("capability", gpu) / 10;
  *minor = Number("capability", gpu) % 10;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t* mode) {
  BEGIN(IndexOf(device));
  *mode = IsPersistent(gpu) ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t* mode) {
  BEGIN(IndexOf(device));
  *mode = Number("exclusive", gpu) ? NVML_COMPUTEMODE_EXCLUSIVE_PROCESS : NVML_COMPUTEMODE_DEFAULT;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* now, unsigned* pending) {
  BEGIN(IndexOf(device));
  *now = *pending = Number("mig", gpu) ? NVML_DEVICE_MIG_ENABLE : NVML_DEVICE_MIG_DISABLE;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  BEGIN(IndexOf(device));
  *count = 7;
  return NVML_SUCCESS;
}

/* One instance, in the third slot. With `mig_private`, only root may open it. */
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot,
                                                 nvmlDevice_t* instance) {
  BEGIN(IndexOf(device));
  if (slot != 2 || (Number("mig_private", gpu) && geteuid() != 0)) return NVML_ERROR_NOT_FOUND;
  *instance = (nvmlDevice_t)((uintptr_t)device | kInstance);
  return NVML_SUCCESS;
}

#ifdef DRIVER_535
#define LIST(kind) nvmlDeviceGet##kind##RunningProcesses_v2
#else
#define LIST(kind) nvmlDeviceGet##kind##RunningProcesses_v3
#endif

/* A list has one process at most. /run/gpu-pid names a job on GPU 0. */
static nvmlReturn_t List(const char* kind, nvmlDevice_t device, unsigned* count,
                         nvmlProcessInfo_t* records) {
  const int gpu = IndexOf(device);
  if (Number("mig", gpu) && !IsInstance(device) && geteuid() != 0) return NVML_ERROR_NO_PERMISSION;
  unsigned pid = Number(kind, gpu);
  FILE* file = gpu == 0 && strcmp(kind, "computing") == 0 ? fopen("/run/gpu-pid", "r") : NULL;
  if (file != NULL && fscanf(file, "%u", &pid) != 1) pid = 0;
  if (file != NULL) fclose(file);
  const unsigned room = *count;
  *count = pid != 0;
  if (*count > room) return NVML_ERROR_INSUFFICIENT_SIZE;
  if (pid != 0)
    records[0] = (nvmlProcessInfo_t){.pid = pid, .usedGpuMemory = Number("process_mib", gpu) << 20};
  return NVML_SUCCESS;
}

nvmlReturn_t LIST(Compute)(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* records) {
  BEGIN(IndexOf(device));
  return List("computing", device, count, records);
}

nvmlReturn_t LIST(MPSCompute)(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* records) {
  BEGIN(IndexOf(device));
  return List("mps_client", device, count, records);
}

nvmlReturn_t LIST(Graphics)(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* records) {
  BEGIN(IndexOf(device));
  return List("drawing", device, count, records);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  BEGIN(IndexOf(device));
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  memory->total = Number("memory_mib", gpu) << 20;
  memory->reserved = Number("reserved_mib", gpu) << 20;
  memory->used = Number("used_mib", gpu) << 20;
  memory->free = memory->total - memory->reserved - memory->used;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  nvmlMemory_v2_t all = {.version = nvmlMemory_v2};
  const nvmlReturn_t result = nvmlDeviceGetMemoryInfo_v2(device, &all);
  *memory = (nvmlMemory_t){.total = all.total, .free = all.free, .used = all.used + all.reserved};
  return result;
}

nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, nvmlBAR1Memory_t* bar1) {
  BEGIN(IndexOf(device));
  *bar1 = (nvmlBAR1Memory_t){.bar1Total = Number("bar1_mib", gpu) << 20};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long* count) {
  BEGIN(IndexOf(device));
  /* Every GPU has had corrected errors, and an uncorrected one some time in its life. */
  const int is_serious = type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED && counter == NVML_VOLATILE_ECC;
  *count = is_serious ? Number("ecc_errors", gpu) : 9;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected,
                                       unsigned* uncorrected, unsigned* pending, unsigned* failed) {
  BEGIN(IndexOf(device));
  *corrected = 0;
  *uncorrected = Number("remapped_rows", gpu);
  *pending = Number("remap_pending", gpu);
  *failed = Number("remap_failed", gpu);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  BEGIN(IndexOf(device));
  for (nvmlFieldValue_t* field = fields; field < fields + count; ++field) {
    field->nvmlReturn = NVML_ERROR_INVALID_ARGUMENT;
#ifndef DRIVER_535
    if (field->fieldId != NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) continue;
    field->nvmlReturn = NVML_SUCCESS;
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    field->value.uiVal = Number("recovery", gpu);
#endif
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t* up) {
  BEGIN(IndexOf(device));
  if (Number("nvlinks", gpu) == 0) return NVML_ERROR_NOT_SUPPORTED;
  if (link >= Number("nvlinks", gpu)) return NVML_ERROR_INVALID_ARGUMENT;
  const int is_down = link < Number("nvlinks_down", gpu) || Number("mig", gpu);
  *up = is_down ? NVML_FEATURE_DISABLED : NVML_FEATURE_ENABLED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device, nvmlDevice_t other,
                                    nvmlGpuP2PCapsIndex_t what, nvmlGpuP2PStatus_t* status) {
  BEGIN(IndexOf(device));
  if (what >= NVML_P2P_CAPS_INDEX_UNKNOWN) return NVML_ERROR_INVALID_ARGUMENT;
  const int is_off = Number("no_peers", gpu) || Number("no_peers", IndexOf(other));
  *status = is_off || Number("mig", gpu) ? NVML_P2P_STATUS_NOT_SUPPORTED : NVML_P2P_STATUS_OK;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t* fabric) {
  BEGIN(IndexOf(device));
  *fabric = (nvmlGpuFabricInfo_t){.state = FabricState(gpu),
                                  .status = (nvmlReturn_t)Number("fabric_status", gpu)};
  return NVML_SUCCESS;
}

#ifndef DRIVER_535
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t* record) {
  BEGIN(IndexOf(device));
  if (record->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  /* GPUs that this process has started take a moment to join. */
  static int asked;
  const int is_joining = !IsPersistent(gpu) && FabricState(gpu) && ++asked < 3;
  *(nvmlGpuFabricInfo_v2_t*)record = (nvmlGpuFabricInfo_v2_t){
      .version = nvmlGpuFabricInfo_v2,
      .state = is_joining ? NVML_GPU_FABRIC_STATE_IN_PROGRESS : FabricState(gpu),
      .status = (nvmlReturn_t)Number("fabric_status", gpu)};
  return NVML_SUCCESS;
}
#endif

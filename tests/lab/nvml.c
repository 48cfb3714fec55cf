/* A simulated NVML. The macros DRIVER, COUNT, MAJOR, MINOR and INIT_ERROR describe the host. LOST,
 * ECC and BUSY are each the index of a GPU in that state, or -1. /run/gpu-pid names a process that
 * uses GPU 0. */
#include <stdint.h>
#include <stdio.h>

static int IndexOf(void* device) { return (int)(uintptr_t)device - 1; }

int nvmlInit_v2(void) { return INIT_ERROR; }

int nvmlSystemGetDriverVersion(char* text, unsigned room) {
  snprintf(text, room, "%s", DRIVER);
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = COUNT;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** device) {
  *device = (void*)(uintptr_t)(index + 1);
  return (int)index == LOST ? 15 : index < COUNT ? 0 : 2;
}

int nvmlDeviceGetName(void* device, char* text, unsigned room) {
  snprintf(text, room, "NVIDIA RTX PRO 6000 Blackwell Server Edition");
  return device == NULL ? 2 : 0;
}

int nvmlDeviceGetUUID(void* device, char* text, unsigned room) {
  snprintf(text, room, "GPU-%d", IndexOf(device));
  return 0;
}

int nvmlDeviceGetPciInfo_v3(void* device, uint32_t* record) {
  record[5] = IndexOf(device) + 1;
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(void* device, int* major, int* minor) {
  *major = MAJOR;
  *minor = MINOR;
  return device == NULL ? 2 : 0;
}

int nvmlDeviceGetTotalEccErrors(void* device, int uncorrected, int aggregate, uint64_t* count) {
  *count = IndexOf(device) == ECC && uncorrected && !aggregate ? 3 : 0;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* device, unsigned* count, uint32_t* records) {
  FILE* file = IndexOf(device) == 0 ? fopen("/run/gpu-pid", "r") : NULL;
  records[0] = 1;
  *count = IndexOf(device) == BUSY || (file != NULL && fscanf(file, "%u", records) == 1);
  if (file != NULL) fclose(file);
  return 0;
}

/* A simulated NVML. The macros DRIVER, COUNT, MAJOR, MINOR and INIT_ERROR describe the host. */
#include <stdint.h>
#include <stdio.h>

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
  return index < COUNT ? 0 : 2;
}

int nvmlDeviceGetName(void* device, char* text, unsigned room) {
  snprintf(text, room, "NVIDIA RTX PRO 6000 Blackwell Server Edition");
  return device == NULL ? 2 : 0;
}

int nvmlDeviceGetCudaComputeCapability(void* device, int* major, int* minor) {
  *major = MAJOR;
  *minor = MINOR;
  return device == NULL ? 2 : 0;
}

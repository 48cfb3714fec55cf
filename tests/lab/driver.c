/* A simulated libcuda. It takes a cubin or PTX, and works out the doctor's kernel on the processor.
 * WRONG is the index of a GPU that gets one number wrong, or -1. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags) { return getenv("CUDA_VISIBLE_DEVICES") == NULL ? 100 : (int)flags; }
int cuDeviceGet(int* device, int index) { return *device = index; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return context == NULL || device != 0; }
int cuCtxSetCurrent(void* context) { return context != NULL; }
int cuCtxSynchronize(void) { return 0; }

int cuModuleLoadData(void** module, const char* image) {
  *module = (void*)image;
  return memcmp(image, "\177ELF", 4) == 0 || strstr(image, ".entry square") != NULL ? 0 : 200;
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = module;
  return strcmp(name, "square") == 0 ? 0 : 500;
}

int cuMemAlloc_v2(void** memory, size_t bytes) { return (*memory = malloc(bytes)) == NULL; }
int cuMemcpyDtoH_v2(void* to, void* from, size_t bytes) { return memcpy(to, from, bytes) == NULL; }

int cuLaunchKernel(void* function, unsigned blocks, unsigned y, unsigned z, unsigned threads,
                   unsigned ty, unsigned tz, unsigned shared, void* stream,
                   uint32_t*** parameters) {
  uint32_t* out = *parameters[0];
  for (uint32_t i = 0; i < blocks * threads; ++i) out[i] = i * i + 7;
  if (atoi(getenv("CUDA_VISIBLE_DEVICES") + strlen("GPU-")) == WRONG) out[12345] ^= 4;
  return function == NULL || y * z * ty * tz != 1 || shared != 0 || stream != NULL;
}

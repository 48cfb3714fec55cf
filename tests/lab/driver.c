/* A simulated libcuda, compiled against NVIDIA's cuda.h. It takes a cubin or PTX, works out the
 * doctor's kernel on the processor, and keeps the GPUs' memory in its own. */
#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpu_state.h"
#ifdef DRIVER_VERSION
#include "loaded_module.h"
#endif

struct CUctx_st {
  int gpu;
  /* The context whose memory it may reach directly. */
  CUcontext peer;
};

/* By ordinal. */
static struct CUctx_st contexts[16];
static int visible;
static _Thread_local CUcontext current;

CUresult cuInit(unsigned flags) {
  const char* uuid = getenv("CUDA_VISIBLE_DEVICES");
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
#ifdef DRIVER_VERSION
  if (FindLoadedModule() == kOtherVersion) return CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  if (FindLoadedModule() == kNoModule || !HoldModule()) return CUDA_ERROR_NO_DEVICE;
  if (Number("switches", -1) && access(FABRIC_MARK, F_OK) != 0) return CUDA_ERROR_SYSTEM_NOT_READY;
#endif
  if (uuid == NULL || access("/dev/nvidiactl", R_OK | W_OK) != 0) return CUDA_ERROR_NO_DEVICE;
  if (access("/dev/nvidia-uvm", F_OK) != 0) return CUDA_ERROR_UNKNOWN;
  if (Number("fabric", 0) == 1 || Number("fabric", 0) == 2) return CUDA_ERROR_SYSTEM_NOT_READY;
  for (visible = 0; (uuid = strstr(uuid, "GPU-")) != NULL && visible < 16; ++visible)
    contexts[visible].gpu = atoi(uuid += strlen("GPU-"));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal < visible ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) { return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  *module = (CUmodule)image;
  const int is_code = memcmp(image, "\177ELF", 4) == 0 || strstr(image, ".entry square") != NULL;
  return is_code ? cuCtxSynchronize() : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = (CUfunction)module;
  return strcmp(name, "square") == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemAlloc_v2(CUdeviceptr* memory, size_t bytes) {
  *memory = (CUdeviceptr)malloc(bytes);
  return *memory != 0 ? cuCtxSynchronize() : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t bytes) {
  memcpy((void*)to, from, bytes);
  return cuCtxSynchronize();
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t bytes) {
  memcpy(to, (void*)from, bytes);
  return cuCtxSynchronize();
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned y, unsigned z,
                        unsigned threads, unsigned ty, unsigned tz, unsigned shared,
                        CUstream stream, void** parameters, void** extra) {
  if (function == NULL || y * z * ty * tz != 1 || shared != 0 || stream != NULL || extra != NULL)
    return CUDA_ERROR_INVALID_VALUE;
  uint32_t* out = (uint32_t*)*(CUdeviceptr*)parameters[0];
  for (uint32_t i = 0; i < blocks * threads; ++i) out[i] = i * i + 7;
  if (Number("computes_wrongly", current->gpu)) out[12345] ^= 4;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  *can = !Number("no_peers", contexts[device].gpu) && !Number("no_peers", contexts[peer].gpu);
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  if (flags != 0 || current == NULL || peer == current) return CUDA_ERROR_INVALID_VALUE;
  if (Number("no_peers", current->gpu) || Number("no_peers", peer->gpu))
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  if (current->peer != NULL) return CUDA_ERROR_TOO_MANY_PEERS;
  current->peer = peer;
  return CUDA_SUCCESS;
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  if (current == NULL || current->peer != peer) return CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
  current->peer = NULL;
  return CUDA_SUCCESS;
}

/* Only a direct copy meets the faults of the bus. One through the host's memory always arrives. */
CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                      CUcontext from_context, size_t bytes) {
  const int is_direct = from_context->peer == to_context;
  while (is_direct && Number("copies_hang", to_context->gpu)) pause();
  if (!is_direct || !Number("copies_vanish", to_context->gpu))
    memcpy((void*)to, (void*)from, bytes);
  return CUDA_SUCCESS;
}

// Draws random numbers as FlashInfer's sampler does.
#include <curand.h>
#include <curand_kernel.h>

__global__ void sample(float* out) {
  curandStatePhilox4_32_10_t state;
  curand_init(42, threadIdx.x, 0, &state);
  out[threadIdx.x] = curand_uniform(&state);
}

int main() {
  sample<<<1, 32>>>(nullptr);
  return cudaDeviceSynchronize();
}

# CUDA 13.0 beside 12.8, from NVIDIA's wheels. `./run demo` applies this one.
version: 1
name: side-by-side

stack:
  toolkits:
    - version: 12.8.1
      source: pypi
      components: [cudart, nvrtc, curand]
    - version: 13.0.1
      source: pypi
      components: [nvcc, nvrtc]     # nvcc brings cudart, cccl, crt and nvvm
  default_toolkit: 13.0             # /usr/local/cuda

  # Both load in any process. The rest of 12.8 stays off the loader's path.
  libraries: [libnvrtc.so.13, libnvrtc.so.12]

  # 13.0 has no cuRAND here, so 12.8 lends its headers. `via: auto` would install 13.0's own.
  headers:
    - toolkit: 13.0
      need: [curand.h]
      via: bridge
      from: 12.8

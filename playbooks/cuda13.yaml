# A whole CUDA 13.0 from NVIDIA's archives: the compiler and all libraries, about 2.5 GB to download.
version: 1
name: cuda13

stack:
  toolkits:
    - version: 13.0                 # its newest update, then fixed by cuda13.lock
      source: nvidia
      # mirror: /srv/cuda/redist    # a URL or folder that holds redistrib_13.0.N.json
  default_toolkit: 13.0
  libraries: [libnvrtc.so.13]

  # What FlashInfer compiles against at run time. Each is proved by compiling.
  headers:
    - toolkit: 13.0
      need: [cublasLt.h, curand_kernel.h, nvrtc.h]

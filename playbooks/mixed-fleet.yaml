# Brings 8-GPU Blackwell hosts to CUDA 13.0, whatever they have now. A toolkit from apt, rpm or the
# runfile is kept and completed; a bare host gets NVIDIA's archives.
version: 1
name: blackwell-cuda13
vars: {gpus: 8}                     # a host's own value in the inventory wins

stack:
  requires:
    gpus: {count: "${gpus}", compute_capability: 12.0}
    driver: ">=580"
  toolkits:
    # Once nothing uses 12.8, give it `state: absent` and take libnvrtc.so.12 out below.
    - version: 12.8
      components: [cudart, nvrtc]
    - version: 13.0
      components: [nvcc, nvrtc]
  default_toolkit: 13.0
  libraries: [libnvrtc.so.13, libnvrtc.so.12]
  headers:
    - {toolkit: 13.0, need: [curand.h]}
  packages: [g++]                   # nvcc's host compiler; gcc-c++ on RHEL

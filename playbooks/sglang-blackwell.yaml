# SGLang on RTX PRO 6000 Blackwell (SM 12.0) with CUDA 13. The unit is your own, and must start the
# server from ${venv}. Run `gpuform plan` first: it lists what a hand-built environment would lose.
#
# This set has not been locked against the two CUDA 13 indexes, nor run on a GPU.
# docs/limits.md lists the package sets that have been tested.
version: 1
name: sglang-blackwell
vars:
  venv: /opt/venvs/sglang
  port: 30000

stack:
  requires:
    gpus: {compute_capability: 12.0}
    driver: ">=580"                 # the oldest that runs CUDA 13

  # FlashInfer compiles kernels at the first request, and needs nvcc 12.9 or later for SM 12.x.
  toolkits:
    - version: 13.0
  default_toolkit: 13.0
  libraries: [libnvrtc.so.13]       # sgl_kernel loads it by name
  headers:
    - toolkit: 13.0
      need: [cublasLt.h, curand.h, curand_kernel.h]
  packages: [libnuma1]              # sgl_kernel needs it; numactl-libs with dnf

  python:
    - name: sglang
      path: ${venv}
      version: 3.12
      cuda: 13.0                    # a wheel for CUDA 12 is refused, whoever pulls it in
      packages: [sglang==0.5.9]
      # sgl-kernel 0.3.21 accepts any torch, but was built for 2.9.1. Before changing either:
      #   gpuform match sgl-kernel==VERSION --with torch --cuda 13 --extra-index-url ...
      overrides:
        - torch==2.9.1+cu130
        - sgl-kernel==0.3.21+cu130
      # The default index has only the CUDA 12 builds of these versions.
      indexes:
        "https://download.pytorch.org/whl/cu130": [torch, torchvision, torchaudio]
        "https://docs.sglang.ai/whl/cu130": [sgl-kernel]
      imports: [torch, sgl_kernel, flashinfer]

  services:
    - unit: sglang.service
      toolkit: 13.0
      python: sglang
      environment:
        # The ptxas that comes with Triton is from CUDA 12.
        TRITON_PTXAS_PATH: /usr/local/cuda-13.0/bin/ptxas
      # Loading a large model and capturing graphs can take more than ten minutes.
      ready: {get: "http://127.0.0.1:${port}/health", timeout: 20m}
      # top_p makes it compile FlashInfer's sampling kernels, which need cuRAND's headers.
      smoke:
        post: http://127.0.0.1:${port}/generate
        json:
          text: "Sunday, Monday, Tuesday, Wednesday,"
          sampling_params: {temperature: 0.1, top_p: 0.9, max_new_tokens: 8}
        # headers_file: /etc/sglang/smoke-headers   # "Authorization: Bearer ...", with --api-key
        # The whole answer is searched, so expect a word that is in neither its metadata nor the prompt.
        expect: {status: 200, contains: Thursday, within: 5m}

rollout:
  canary: 1
  soak: 10m
  max_unavailable: 1

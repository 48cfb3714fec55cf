# vLLM on RTX PRO 6000 Blackwell (SM 12.0) with CUDA 13. The unit is your own, and must start the
# server from ${venv}. Run `gpuform plan` first: it lists what a hand-built environment would lose.
#
# This set has been locked, but not run on a GPU. docs/limits.md lists the tested sets.
version: 1
name: vllm-blackwell
vars:
  venv: /opt/venvs/vllm
  port: 8000

stack:
  requires:
    gpus: {compute_capability: 12.0}
    driver: ">=580"                 # the oldest that runs CUDA 13

  # FlashInfer and DeepGEMM compile kernels at run time, with this toolkit.
  toolkits:
    - version: 13.0
  default_toolkit: 13.0
  libraries: [libnvrtc.so.13]
  headers:
    - toolkit: 13.0
      need: [cublasLt.h, curand.h, curand_kernel.h]

  python:
    - name: vllm
      path: ${venv}
      version: 3.12
      cuda: 13.0                    # a wheel for CUDA 12 is refused, whoever pulls it in
      glibc: 2.35                   # what its wheel needs: Ubuntu 22.04, Debian 12, RHEL 10
      # It pins torch 2.11, whose build on the default index is for CUDA 13.
      packages: [vllm==0.20.2]
      imports: [torch, vllm, flashinfer]

  services:
    - unit: vllm.service
      toolkit: 13.0
      python: vllm
      ready: {get: "http://127.0.0.1:${port}/health", timeout: 20m}
      # /health generates nothing, so only a real request shows that the engine works.
      smoke:
        post: http://127.0.0.1:${port}/v1/completions
        json:
          prompt: "Sunday, Monday, Tuesday, Wednesday,"
          temperature: 0.1
          top_p: 0.9
          max_tokens: 8
        # headers_file: /etc/vllm/smoke-headers   # "Authorization: Bearer ...", with --api-key
        # The whole answer is searched, so expect a word that is in neither its metadata nor the prompt.
        expect: {status: 200, contains: Thursday, within: 5m}

rollout:
  canary: 1
  soak: 10m
  max_unavailable: 1

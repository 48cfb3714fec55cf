# vLLM on RTX PRO 6000 Blackwell (SM 12.0) with CUDA 13, from a host that has only the driver.
# Run `gpuform plan` first: it lists all that blocks a host, and what the change would replace.
#
# This set has been installed and imported, but not run on a GPU. docs/limits.md says how it was tested.
version: 1
name: vllm-blackwell
vars:                               # an inventory's `vars` replace these
  model: Qwen/Qwen3-0.6B            # a folder on the host, or a name on Hugging Face
  gpus: 1                           # how many GPUs share the model
  listen: 127.0.0.1                 # 0.0.0.0 lets other machines in, with no login
  port: 8000
  user: nobody                      # better: an account of its own, which the host must have
  venv: /opt/venvs/vllm
  python: 3.12                      # the host's own, or else one that gpuform brings
  cuda_source: nvidia               # or pypi
  cuda_mirror: ""                   # a URL or a folder, in place of that source's server
  index: ""                         # a package index, in place of pip's
  exclude_newer: 2026-12-30         # `none` for an index that gives no upload times

stack:
  requires:
    gpus: {compute_capability: 12.0}
    driver: ">=580"                 # the oldest that runs CUDA 13

  # FlashInfer and DeepGEMM compile kernels at run time, with this toolkit.
  toolkits:
    - {version: 13.0, source: "${cuda_source}", mirror: "${cuda_mirror}"}
  default_toolkit: 13.0
  libraries: [libnvrtc.so.13]
  headers:
    - toolkit: 13.0
      need: [cublasLt.h, curand.h, curand_kernel.h]

  python:
    - name: vllm
      path: ${venv}
      version: ${python}
      cuda: 13.0                    # a wheel for CUDA 12 is refused, whoever pulls it in
      # It pins torch 2.14, whose build on the default index is for CUDA 13.
      packages: [vllm==0.36.0]
      index: ${index}
      exclude_newer: ${exclude_newer}   # later releases of its dependencies are untested
      imports: [torch, flashinfer, vllm.entrypoints.cli.serve]

  services:
    # To keep a unit of your own, take out `user` and `command`. It must run from ${venv}.
    - unit: vllm.service
      toolkit: 13.0
      python: vllm
      user: ${user}
      command: [vllm, serve, "${model}", --tensor-parallel-size, "${gpus}",
                --host, "${listen}", --port, "${port}"]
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
        expect:
          json:
            choices[0].text: {contains: Thursday}

rollout:
  canary: 1
  soak: 10m
  max_unavailable: 1

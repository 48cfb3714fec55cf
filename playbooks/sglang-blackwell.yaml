# SGLang on RTX PRO 6000 Blackwell (SM 12.0) with CUDA 13, from a host that has only the driver.
# Run `gpuform plan` first: it lists all that blocks a host, and what the change would replace.
#
# This set has been installed and imported, but not run on a GPU. docs/limits.md says how it was tested.
version: 1
name: sglang-blackwell
vars:                               # an inventory's `vars` replace these
  model: Qwen/Qwen3-0.6B            # a folder on the host, or a name on Hugging Face
  gpus: 1                           # how many GPUs share the model
  listen: 127.0.0.1                 # 0.0.0.0 lets other machines in, with no login
  port: 30000
  user: nobody                      # better: an account of its own, which the host must have
  venv: /opt/venvs/sglang
  python: 3.12                      # the host's own, or else one that gpuform brings
  numa_package: libnuma1            # numactl-libs with dnf
  cuda_source: nvidia               # or pypi
  cuda_mirror: ""                   # a URL or a folder, in place of that source's server
  index: ""                         # a package index, in place of pip's
  exclude_newer: 2026-12-30         # `none` for an index that gives no upload times

stack:
  requires:
    gpus: {compute_capability: 12.0}
    driver: ">=580"                 # the oldest that runs CUDA 13

  # FlashInfer compiles kernels at the first request, and needs nvcc 12.9 or later for SM 12.x.
  toolkits:
    - {version: 13.0, source: "${cuda_source}", mirror: "${cuda_mirror}"}
  default_toolkit: 13.0
  libraries: [libnvrtc.so.13]       # sgl_kernel loads it by name
  headers:
    - toolkit: 13.0
      need: [cublasLt.h, curand.h, curand_kernel.h]
  packages: ["${numa_package}"]     # sgl_kernel needs it

  python:
    - name: sglang
      path: ${venv}
      version: ${python}
      cuda: 13.0                    # a wheel for CUDA 12 is refused, whoever pulls it in
      # It pins torch 2.14, whose build on the default index is for CUDA 13. That brings cuDNN 9.24;
      # SGLang refuses multimodal models with torch 2.9.1 and a cuDNN below 9.15.
      packages: [sglang==0.5.23]
      index: ${index}
      exclude_newer: ${exclude_newer}   # later releases of its dependencies are untested
      imports: [torch, sgl_kernel, flashinfer, sglang.srt.entrypoints.http_server]

  services:
    # To keep a unit of your own, take out `user` and `command`. It must run from ${venv}.
    - unit: sglang.service
      toolkit: 13.0
      python: sglang
      user: ${user}
      command: [python, -m, sglang.launch_server, --model-path, "${model}", --tp-size, "${gpus}",
                --host, "${listen}", --port, "${port}"]
      # Loading a large model and capturing graphs can take more than ten minutes.
      ready: {get: "http://127.0.0.1:${port}/health", timeout: 20m}
      # top_p makes it compile FlashInfer's sampling kernels, which need cuRAND's headers.
      smoke:
        post: http://127.0.0.1:${port}/generate
        json:
          text: "Sunday, Monday, Tuesday, Wednesday,"
          sampling_params: {temperature: 0.1, top_p: 0.9, max_new_tokens: 8}
        # headers_file: /etc/sglang/smoke-headers   # "Authorization: Bearer ...", with --api-key
        expect:
          json: {text: {contains: Thursday}}

rollout:
  canary: 1
  soak: 10m
  max_unavailable: 1

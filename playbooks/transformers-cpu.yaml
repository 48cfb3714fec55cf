# A small language model on the CPU, served by Hugging Face's Transformers. It needs no GPU and no
# driver, so it is a way to try gpuform on any host.
version: 1
name: transformers-cpu
vars:                               # an inventory's `vars` replace these
  model: HuggingFaceTB/SmolLM2-135M-Instruct    # a folder on the host, or a name on Hugging Face
  listen: 127.0.0.1                 # 0.0.0.0 lets other machines in, with no login
  port: 8000
  user: nobody                      # better: an account of its own, which the host must have
  venv: /opt/venvs/transformers
  python: 3.12                      # the host's own, or else one that gpuform brings
  torch: 2.14.1                     # on the default index, 2.10.0 is the last for CUDA 12
  transformers: 5.27.1
  index: ""                         # a package index, in place of pip's
  exclude_newer: 2026-12-30         # `none` for an index that gives no upload times

stack:
  python:
    - name: transformers
      path: ${venv}
      version: ${python}
      packages: ["transformers[serving]==${transformers}", "torch==${torch}"]
      index: ${index}
      exclude_newer: ${exclude_newer}
      imports: [torch, transformers]

  services:
    - unit: transformers.service
      python: transformers
      user: ${user}
      command: [transformers, serve, "${model}", --device, cpu, --dtype, float32,
                --host, "${listen}", --port, "${port}"]
      ready: {get: "http://127.0.0.1:${port}/health", timeout: 10m}
      smoke:
        post: http://127.0.0.1:${port}/v1/chat/completions
        json:
          model: ${model}
          messages: [{role: user, content: "What is the capital of France?"}]
          temperature: 0
          max_tokens: 16
        expect:
          json:
            choices[0].message.content: {contains: Paris}

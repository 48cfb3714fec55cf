#cloud-config
# A Debian 12 GPU host that gives itself its CUDA stack at its first boot, and can then be enrolled.
# Its image must have NVIDIA's driver. Replace the server, the two hashes, the key and the playbook.
# Any user of the host may be able to read this, so put no secret in it.

package_update: true
packages: [g++, ca-certificates]      # nvcc needs a host compiler

# For `gpuform enroll` and `gpuform repair`. Give the host `user: gpuform` in the inventory.
users:
  - default
  - name: gpuform
    sudo: "ALL=(ALL) NOPASSWD:ALL"
    ssh_authorized_keys: [ssh-ed25519 CONTROLLER_PUBLIC_KEY]

write_files:
  # Add its lock as /root/gpuform/cuda13.lock, and every host gets the very same files.
  - path: /root/gpuform/cuda13.yaml
    content: |
      version: 1
      name: cuda13
      stack:
        toolkits:
          - {version: 13.0.1, components: [nvcc, nvrtc]}
        default_toolkit: 13.0

  - path: /root/gpuform/first-boot
    permissions: "0700"
    content: |
      #!/bin/sh
      set -eu
      cd /root/gpuform
      fetch() {
        /usr/lib/apt/apt-helper download-file "https://files.example.com/gpuform/$1" "$PWD/$1" "SHA256:$2"
      }
      # The hashes are in build/dist/SHA256SUMS.
      fetch gpuform_0.1.0_amd64.deb CONTROLLER_SHA256
      fetch gpuform-agent_0.1.0_amd64.deb AGENT_SHA256
      apt-get install --yes --no-install-recommends -o DPkg::Lock::Timeout=300 ./*.deb
      gpuform apply cuda13.yaml --local --yes

# If it fails, `cloud-init status` says so, and /var/log/cloud-init-output.log says why.
runcmd:
  - [/root/gpuform/first-boot]

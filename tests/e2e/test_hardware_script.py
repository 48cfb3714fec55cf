"""tests/hardware is for real GPUs. Here it meets simulated ones, so that it keeps up with the agent."""

from lab.programs import TOP

# What the script asks of nvidia-smi, for two idle H100s.
NVIDIA_SMI = r"""#!/bin/sh
case "$*" in
  *=pci.bus_id*) printf '00000000:01:00.0\n00000000:02:00.0\n' ;;
  *=name*) echo NVIDIA H100 80GB HBM3 ;;
  *=driver_version*) echo 580.105.08 ;;
  *=compute_cap*) echo 9.0 ;;
  *=persistence_mode*) echo Enabled ;;
  *=mig.mode*) echo Disabled ;;
  *=ecc.* | *=memory.used*) echo 0 ;;
  nvlink*) for link in $(seq 0 17); do printf '\t Link %s: 26.562 GB/s\n' $link; done ;;
  *--query) cat <<END ;;
    GPU Recovery Action       : None
    BAR1 Memory Usage
        Total                 : 131072 MiB
    Remapped Rows
        Pending               : No
    Fabric
        State                 : Completed
        Status                : Success
END
esac
"""


def test_it_passes_where_both_agree_and_fails_where_they_do_not(node):
    gpus = node.simulate_gpus(host="hgx-h100", count=2)
    node.write("/usr/bin/nvidia-smi", NVIDIA_SMI, 0o755)
    node.write("/root/hardware", (TOP / "tests/hardware").read_text(), 0o755)
    node.sh("systemctl stop gpuform-agent; mount -t tmpfs tmpfs /tmp")
    before = node.every_inode()
    printed = node.sh("/root/hardware")
    assert "pass  gpu.peers of the GPUs is pass" in printed and "skip  torch" in printed
    assert node.every_inode() == before and node.sh("ls -A /tmp") == ""

    gpus.set(1, nvlinks_down=1, computes_wrongly=1)
    printed = node.run("/root/hardware", expect=1).stdout
    assert "FAIL  0000:02:00.0 NVLinks that are up: gpuform has '17'" in printed
    assert "FAIL  gpu.kernel of 0000:02:00.0 is 'fail'" in printed

/* Puts GPUs on the guest's PCI bus, since QEMU emulates none of NVIDIA's devices. Each is only a
 * configuration header. That is enough for sysfs to list it, and for udev to load its driver. */
#include <linux/module.h>
#include <linux/pci.h>

static int gpus;
module_param(gpus, int, 0444);

/* An RTX PRO 6000 Blackwell Server Edition, which is a 3D controller. */
static const u8 kHeader[PCI_STD_HEADER_SIZEOF] = {
    [PCI_VENDOR_ID] = 0xde, 0x10, [PCI_DEVICE_ID] = 0xb5, 0x2b, [PCI_CLASS_DEVICE] = 0x02, 0x03};

static int ReadConfig(struct pci_bus* bus, unsigned slot, int offset, int size, u32* value) {
  *value = slot == 0 ? 0 : ~0;
  if (slot != 0) return PCIBIOS_DEVICE_NOT_FOUND;
  if (offset + size <= sizeof kHeader) memcpy(value, kHeader + offset, size);
  return PCIBIOS_SUCCESSFUL;
}

/* Every register is read-only, so the kernel finds that the GPU has no BARs. */
static int WriteConfig(struct pci_bus* bus, unsigned slot, int offset, int size, u32 value) {
  return PCIBIOS_SUCCESSFUL;
}

static struct pci_ops config_access = {.read = ReadConfig, .write = WriteConfig};
static struct pci_sysdata controller = {.node = NUMA_NO_NODE};

/* GPU N is alone on bus N + 1, where the simulated NVML says that it is. */
static int __init Load(void) {
  int gpu;
  for (gpu = 0; gpu < gpus; ++gpu) {
    struct pci_bus* bus = pci_scan_bus(gpu + 1, &config_access, &controller);
    if (bus == NULL) return -ENODEV;
    pci_bus_add_devices(bus);
  }
  return 0;
}

module_init(Load);
MODULE_LICENSE("Dual MIT/GPL");

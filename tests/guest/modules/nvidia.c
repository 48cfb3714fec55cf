/* Stands in for nvidia.ko: it drives the GPUs of gpu_bus.c, and has the real module's device
 * numbers and its files in /proc. release.h gives its version, and any defect that it has. */
#include "release.h"

#ifdef DOES_NOT_COMPILE
#error "This release does not support this kernel."
#endif

#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

#include "device_files.h"
#include "flavor.h"

#if OPEN_MODULES
#define BANNER "NVIDIA UNIX Open Kernel Module for x86_64  " VERSION "  Release Build"
#else
#define BANNER "NVIDIA UNIX x86_64 Kernel Module  " VERSION
#endif

enum { kMajor = 195, kControlMinor = 255 };

static struct proc_dir_entry* folder;
static struct proc_dir_entry* gpus_folder;

/* As in the real module, sysfs does not show it, and `params` does. */
static int NVreg_EnableStreamMemOPs;
module_param(NVreg_EnableStreamMemOPs, int, 0);

/* The other modules call it, which makes them holders of this one. */
const char* nvidia_version(void) { return VERSION; }
EXPORT_SYMBOL(nvidia_version);

static int MinorOf(const struct pci_dev* gpu) { return gpu->bus->number - 1; }

static int ShowVersion(struct seq_file* file, void* unused) {
  seq_puts(file, "NVRM version: " BANNER "\n");
  return 0;
}

static int ShowParameters(struct seq_file* file, void* unused) {
  seq_printf(file, "EnableMSI: 0\nEnableStreamMemOPs: %d\n", NVreg_EnableStreamMemOPs);
  return 0;
}

static int ShowInformation(struct seq_file* file, void* unused) {
  seq_puts(file, "Model: \t\t NVIDIA RTX PRO 6000 Blackwell Server Edition\n");
  seq_printf(file, "Device Minor: \t %d\nGPU Excluded:\t No\n", MinorOf(file->private));
  return 0;
}

static int AddGpu(struct pci_dev* gpu, const struct pci_device_id* id) {
  struct proc_dir_entry* own_folder = proc_mkdir(pci_name(gpu), gpus_folder);
  proc_create_single_data("information", 0444, own_folder, ShowInformation, gpu);
  device_create(&device_class, NULL, MKDEV(kMajor, MinorOf(gpu)), NULL, "nvidia%d", MinorOf(gpu));
  return 0;
}

static void RemoveGpu(struct pci_dev* gpu) {
  device_destroy(&device_class, MKDEV(kMajor, MinorOf(gpu)));
  remove_proc_subtree(pci_name(gpu), gpus_folder);
}

static const struct pci_device_id kGpus[] = {{PCI_DEVICE(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID)}, {}};
MODULE_DEVICE_TABLE(pci, kGpus);

static struct pci_driver driver = {
    .name = "nvidia", .id_table = kGpus, .probe = AddGpu, .remove = RemoveGpu};

static int __init Load(void) {
  int error;
  pr_info("NVRM: loading " BANNER "\n");
#ifdef DOES_NOT_LOAD
  pr_err("NVRM: None of the NVIDIA devices were initialized.\n");
  return -ENODEV;
#endif
#ifdef PANICS
  panic("NVRM: " VERSION " has crashed");
#endif
  error = register_chrdev(kMajor, "nvidia", &kHoldsModule) ?: class_register(&device_class);
  if (error != 0) return error;
  device_create(&device_class, NULL, MKDEV(kMajor, kControlMinor), NULL, "nvidiactl");
  folder = proc_mkdir("driver/nvidia", NULL);
  gpus_folder = proc_mkdir("gpus", folder);
  proc_create_single("version", 0444, folder, ShowVersion);
  proc_create_single("params", 0444, folder, ShowParameters);
  return pci_register_driver(&driver);
}

static void __exit Unload(void) {
  pci_unregister_driver(&driver);
  proc_remove(folder);
  device_destroy(&device_class, MKDEV(kMajor, kControlMinor));
  class_unregister(&device_class);
  unregister_chrdev(kMajor, "nvidia");
}

module_init(Load);
module_exit(Unload);
MODULE_VERSION(VERSION);
MODULE_LICENSE("Dual MIT/GPL");

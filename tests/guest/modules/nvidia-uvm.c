/* Stands in for nvidia-uvm.ko: it holds nvidia.ko, and has a device with a dynamic major. */
#include "device_files.h"
#include "release.h"

const char* nvidia_version(void);

static int major;

static bool uvm_disable_hmm;
module_param(uvm_disable_hmm, bool, 0444);

static int __init Load(void) {
  int error;
  if (strcmp(nvidia_version(), VERSION) != 0) return -EINVAL;
  major = register_chrdev(0, "nvidia-uvm", &kHoldsModule);
  error = major < 0 ? major : class_register(&device_class);
  if (error != 0) return error;
  device_create(&device_class, NULL, MKDEV(major, 0), NULL, "nvidia-uvm");
  return 0;
}

static void __exit Unload(void) {
  device_destroy(&device_class, MKDEV(major, 0));
  class_unregister(&device_class);
  unregister_chrdev(major, "nvidia-uvm");
}

module_init(Load);
module_exit(Unload);
MODULE_VERSION(VERSION);
MODULE_LICENSE("Dual MIT/GPL");

/* Stands in for nvidia-drm.ko. With `modeset`, the real one gets the console, which then holds it
 * until the next boot although no process has it open. */
#include <linux/module.h>

#include "release.h"

const char* nvidia_version(void);

static bool modeset;
module_param(modeset, bool, 0444);

static int __init Load(void) {
  if (strcmp(nvidia_version(), VERSION) != 0) return -EINVAL;
  if (modeset) __module_get(THIS_MODULE);
  return 0;
}

static void __exit Unload(void) {}

module_init(Load);
module_exit(Unload);
MODULE_VERSION(VERSION);
MODULE_LICENSE("Dual MIT/GPL");

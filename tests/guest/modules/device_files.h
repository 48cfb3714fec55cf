/* Has the kernel make a module's files in /dev, open to all users. On a real host, udev's rules or
 * nvidia-modprobe make them. */
#pragma once

#include <linux/device.h>
#include <linux/fs.h>
#include <linux/module.h>

/* With an owner, an open file keeps the module from being unloaded. */
static const struct file_operations kHoldsModule = {.owner = THIS_MODULE};

static char* OpenToAll(struct device* device, umode_t* mode) {
  if (mode != NULL) *mode = 0666;
  return NULL;
}

static struct class device_class = {.name = KBUILD_MODNAME, .devnode = OpenToAll};

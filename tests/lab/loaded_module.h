/* How the libraries and programs of a stand-in driver package see the kernel's module. They are
 * compiled with DRIVER_VERSION, and work only while a module of that version is loaded. */
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "gpu_state.h"

/* Exists while Fabric Manager runs. */
#define FABRIC_MARK "/run/nvidia-fabricmanager/configured"
#define PERSISTENCE_FOLDER "/run/gpu-persistence"

typedef enum { kNoModule, kOtherVersion, kSameVersion } LoadedModule;

static inline LoadedModule FindLoadedModule(void) {
  char version[32] = "";
  FILE* file = fopen("/sys/module/nvidia/version", "r");
  if (file == NULL) return kNoModule;
  const int is_same = fscanf(file, "%31s", version) == 1 && strcmp(version, DRIVER_VERSION) == 0;
  fclose(file);
  return is_same ? kSameVersion : kOtherVersion;
}

/* Opens the control device until the process ends, so that the module cannot be unloaded. As
 * NVIDIA's libraries do, it first makes the file if it may. Under a simulated kernel the device's
 * number would lead to this machine's own driver, so only the path is opened. */
static inline int HoldModule(void) {
  static int device = -1;
  if (mknod("/dev/nvidiactl", S_IFCHR, makedev(195, 255)) == 0) chmod("/dev/nvidiactl", 0666);
  const int access_mode = Number("simulated_kernel", -1) ? O_PATH : O_RDWR;
  if (device < 0) device = open("/dev/nvidiactl", access_mode | O_CLOEXEC);
  return device >= 0;
}

/* The file that exists while persistence mode is on. The module's folder has a new inode after each
 * load, so a reload turns the mode off. */
static inline Value PersistenceMark(void) {
  Value path;
  struct stat module = {0};
  stat("/sys/module/nvidia", &module);
  snprintf(path.text, sizeof path.text, PERSISTENCE_FOLDER "/%lu", (unsigned long)module.st_ino);
  return path;
}

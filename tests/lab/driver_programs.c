/* The programs of a stand-in driver package: nvidia-smi, nvidia-persistenced and nv-fabricmanager.
 * The name that it is run by says which one it is. */
#include <errno.h>
#include <nvml.h>
#include <signal.h>

#include "loaded_module.h"

static int HasArgument(char** arguments, const char* prefix) {
  while (*arguments != NULL && strncmp(*arguments, prefix, strlen(prefix)) != 0) ++arguments;
  return *arguments != NULL;
}

static int Touch(const char* path) { return close(open(path, O_WRONLY | O_CREAT, 0644)) == 0; }

static int SetPersistence(int is_on) {
  mkdir(PERSISTENCE_FOLDER, 0755);
  if (is_on) return Touch(PersistenceMark().text);
  return unlink(PersistenceMark().text) == 0 || errno == ENOENT;
}

/* Prints the fields of --query-gpu, in the format "csv,noheader". */
static int PrintFields(nvmlDevice_t gpu, const char* query) {
  char fields[256];
  snprintf(fields, sizeof fields, "%s", query);
  for (const char* field = strtok(fields, ","); field != NULL; field = strtok(NULL, ",")) {
    char text[96];
    nvmlEnableState_t mode = NVML_FEATURE_DISABLED;
    if (strcmp(field, "driver_version") == 0) {
      nvmlSystemGetDriverVersion(text, sizeof text);
    } else if (strcmp(field, "name") == 0) {
      nvmlDeviceGetName(gpu, text, sizeof text);
    } else if (strcmp(field, "uuid") == 0) {
      nvmlDeviceGetUUID(gpu, text, sizeof text);
    } else if (strcmp(field, "persistence_mode") == 0) {
      nvmlDeviceGetPersistenceMode(gpu, &mode);
      snprintf(text, sizeof text, "%s", mode == NVML_FEATURE_ENABLED ? "Enabled" : "Disabled");
    } else {
      printf("Field \"%s\" is not a valid field to query.\n", field);
      return 0;
    }
    printf("%s%s", field == fields ? "" : ", ", text);
  }
  return puts("") >= 0;
}

/* Its exit status is NVML's error, as the real one's is. */
static int Smi(char** arguments) {
  const nvmlReturn_t error = nvmlInit_v2();
  if (error == NVML_ERROR_LIB_RM_VERSION_MISMATCH) {
    puts("Failed to initialize NVML: Driver/library version mismatch");
  } else if (error != NVML_SUCCESS) {
    puts("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.");
  }
  if (error != NVML_SUCCESS) return error;

  const char* option = arguments[0] != NULL ? arguments[0] : "-L";
  if (strcmp(option, "-pm") == 0 || strncmp(option, "--persistence-mode=", 19) == 0) {
    const char* value = option[1] == 'p' ? arguments[1] : strchr(option, '=') + 1;
    if (value == NULL) return NVML_ERROR_INVALID_ARGUMENT;
    const int is_on = strcmp(value, "1") == 0 || strcmp(value, "ENABLED") == 0;
    return SetPersistence(is_on) ? 0 : NVML_ERROR_NO_PERMISSION;
  }
  const int is_query = strncmp(option, "--query-gpu=", 12) == 0;
  if (!is_query && strcmp(option, "-L") != 0) return NVML_ERROR_INVALID_ARGUMENT;
  unsigned count = 0;
  nvmlDeviceGetCount_v2(&count);
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t gpu = NULL;
    nvmlDeviceGetHandleByIndex_v2(index, &gpu);
    if (!is_query) printf("GPU %u: ", index);
    if (!PrintFields(gpu, is_query ? strchr(option, '=') + 1 : "name,uuid"))
      return NVML_ERROR_INVALID_ARGUMENT;
  }
  return count > 0 ? 0 : NVML_ERROR_NOT_FOUND;
}

/* Goes on in the background, with the device open, and returns when it is told to stop. */
static int ServeUntilStopped(void) {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigprocmask(SIG_BLOCK, &stop, NULL);
  int received = 0;
  return daemon(0, 0) == 0 && sigwait(&stop, &received) == 0;
}

static int Persistenced(char** arguments) {
  if (FindLoadedModule() != kSameVersion || !HoldModule()) {
    fputs("nvidia-persistenced failed to initialize. Check syslog for more details.\n", stderr);
    return 1;
  }
  if (!HasArgument(arguments, "--no-persistence-mode")) SetPersistence(1);
  return ServeUntilStopped() && SetPersistence(0) ? 0 : 1;
}

static int FabricManager(char** arguments) {
  if (HasArgument(arguments, "--version") || HasArgument(arguments, "-v"))
    return puts("Fabric Manager version is : " DRIVER_VERSION) < 0;
  if (FindLoadedModule() != kSameVersion || !HoldModule()) {
    fputs("fabric manager NVIDIA GPU driver interface version " DRIVER_VERSION
          " don't match with the driver's version\n",
          stderr);
    return 1;
  }
  if (Number("switches", -1) == 0) {
    fputs("request to query NVSwitch device information failed: NV_WARN_NOTHING_TO_DO\n", stderr);
    return 1;
  }
  return Touch(FABRIC_MARK) && ServeUntilStopped() && unlink(FABRIC_MARK) == 0 ? 0 : 1;
}

int main(int count, char** arguments) {
  if (count == 0) return 1;
  if (strstr(arguments[0], "persistenced") != NULL) return Persistenced(arguments + 1);
  if (strstr(arguments[0], "fabricmanager") != NULL) return FabricManager(arguments + 1);
  return Smi(arguments + 1);
}

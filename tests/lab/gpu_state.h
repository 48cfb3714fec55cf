/* What the simulated NVML and libcuda know of their host. tests/lab/gpus.py writes it, as lines of
 * "NAME VALUE" for the host or for all GPUs, and "NAME.INDEX VALUE" for one. "NAME@VERSION VALUE"
 * holds only for the packaged driver of that version. The last line wins. */
#pragma once

#include <stdio.h>
#include <string.h>

typedef struct {
  char text[96];
} Value;

/* The text is empty if no line has that name. `gpu` is -1 for the host. */
static inline Value Text(const char* name, int gpu) {
  Value value = {""};
  Value read;
  char key[96];
  char own_key[96];
  snprintf(own_key, sizeof own_key, "%s.%d", name, gpu);
  FILE* file = fopen("/var/lib/gpu-simulation", "r");
  while (file != NULL && fscanf(file, "%95s %95[^\n]", key, read.text) == 2) {
#ifdef DRIVER_VERSION
    char* version = strchr(key, '@');
    if (version != NULL && strcmp(version + 1, DRIVER_VERSION) == 0) *version = '\0';
#endif
    if (strcmp(key, name) == 0 || strcmp(key, own_key) == 0) value = read;
  }
  if (file != NULL) fclose(file);
  return value;
}

/* 0 if no line has that name. */
static inline long long Number(const char* name, int gpu) {
  long long number = 0;
  sscanf(Text(name, gpu).text, "%lld", &number);
  return number;
}

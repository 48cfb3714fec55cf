// Preloaded, it gives one process another time of day. The lab's nodes share this machine's clock,
// which is never set. The file that CLOCK_SHIFT names holds the difference in seconds, as 8 bytes.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t* shift;

__attribute__((constructor)) static void MapShift(void) {
  const int fd = open(getenv("CLOCK_SHIFT"), O_RDONLY);
  shift = mmap(NULL, sizeof *shift, PROT_READ, MAP_SHARED, fd, 0);
  if (shift == MAP_FAILED) abort();
  close(fd);
}

int clock_gettime(clockid_t clock, struct timespec* now) {
  static int (*real)(clockid_t, struct timespec*);
  if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
  const int result = real(clock, now);
  if (shift && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) now->tv_sec += *shift;
  return result;
}

int gettimeofday(struct timeval* now, void* zone) {
  struct timespec exact;
  clock_gettime(CLOCK_REALTIME, &exact);
  *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
  return 0;
}

time_t time(time_t* copy) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  if (copy) *copy = now.tv_sec;
  return now.tv_sec;
}

// Abseil waits until a time of day, which the kernel must get in its own terms.
long syscall(long number, ...) {
  static long (*real)(long, ...);
  if (!real) real = dlsym(RTLD_NEXT, "syscall");
  long words[6];
  va_list rest;
  va_start(rest, number);
  for (int i = 0; i < 6; ++i) words[i] = va_arg(rest, long);
  va_end(rest);
  struct timespec until;
  if (shift && number == SYS_futex && (words[1] & FUTEX_CLOCK_REALTIME) && words[3]) {
    until = *(struct timespec*)words[3];
    until.tv_sec = until.tv_sec > *shift ? until.tv_sec - *shift : 0;
    words[3] = (long)&until;
  }
  return real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

/* Preloaded into the real modprobe and rmmod of a lab node. It hands their calls that load and
 * unload modules to simulated_kernel.py, so all else that they do and print is kmod's own. */
#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int AskKernel(const char* verb, const char* subject, const char* parameters) {
  const char* arguments[] = {"/usr/lib/lab/simulated-kernel", verb, subject, parameters, NULL};
  char* environment[] = {"PATH=/usr/sbin:/usr/bin", NULL};
  pid_t child = 0;
  int status = 0;
  errno = posix_spawn(&child, arguments[0], NULL, NULL, (char**)arguments, environment);
  if (errno != 0 || waitpid(child, &status, 0) != child) return -1;
  errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
  return errno == 0 ? 0 : -1;
}

int delete_module(const char* name, unsigned flags) {
  (void)flags;
  return AskKernel("unload", name, NULL);
}

/* The C library has no wrapper for finit_module, and kmod makes no other call this way. */
long syscall(long number, ...) {
  errno = ENOSYS;
  if (number != SYS_finit_module) return -1;
  va_list arguments;
  va_start(arguments, number);
  char file[64];
  snprintf(file, sizeof file, "/proc/%d/fd/%d", getpid(), va_arg(arguments, int));
  const char* parameters = va_arg(arguments, const char*);
  va_end(arguments);
  return AskKernel("load", file, parameters);
}

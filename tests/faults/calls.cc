#include "tests/faults/calls.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <climits>
#include <future>
#include <thread>

#include "common/folder.h"
#include "tests/faults/must.h"

namespace gpuform::agent::faults {
namespace {

using enum Call::Kind;

constexpr int kNone = -1;

struct Syscall {
  uint32_t number;
  const char* name;
  Call::Kind kind;
  // Which arguments hold the descriptor, the path and the flags of open(2).
  int fd;
  int path = kNone;
  int flags = kNone;
};

constexpr auto kSyscalls = std::to_array<Syscall>({
    {SYS_write, "write", kWrite, 0},
    {SYS_writev, "write", kWrite, 0},
    {SYS_pwrite64, "write", kWrite, 0},
    {SYS_pwritev, "write", kWrite, 0},
    {SYS_pwritev2, "write", kWrite, 0},
    {SYS_sendfile, "write", kWrite, 0},
    {SYS_copy_file_range, "write", kWrite, 2},
    {SYS_fallocate, "fallocate", kWrite, 0},
    {SYS_ftruncate, "truncate", kAttribute, 0},
    {SYS_openat, "create", kCreate, 0, 1, 2},
    {SYS_mkdirat, "mkdir", kCreate, 0, 1},
    {SYS_symlinkat, "symlink", kCreate, 1, 2},
    {SYS_linkat, "link", kCreate, 2, 3},
    {SYS_renameat2, "rename", kRename, 2, 3},
    {SYS_renameat, "rename", kRename, 2, 3},
    {SYS_unlinkat, "remove", kRemove, 0, 1},
    {SYS_fchmod, "chmod", kAttribute, 0},
    {SYS_fchmodat, "chmod", kAttribute, 0, 1},
    {SYS_fchown, "chown", kAttribute, 0},
    {SYS_fchownat, "chown", kAttribute, 0, 1},
    {SYS_fsync, "sync", kSync, 0},
    {SYS_fdatasync, "sync", kSync, 0},
    {SYS_syncfs, "syncfs", kSyncAll, 0},
#ifdef __x86_64__
    {SYS_open, "create", kCreate, kNone, 0, 1},
    {SYS_mkdir, "mkdir", kCreate, kNone, 0},
    {SYS_symlink, "symlink", kCreate, kNone, 1},
    {SYS_link, "link", kCreate, kNone, 1},
    {SYS_rename, "rename", kRename, kNone, 1},
    {SYS_unlink, "remove", kRemove, kNone, 0},
    {SYS_rmdir, "remove", kRemove, kNone, 0},
    {SYS_chmod, "chmod", kAttribute, kNone, 0},
    {SYS_chown, "chown", kAttribute, kNone, 0},
    {SYS_lchown, "chown", kAttribute, kNone, 0},
#endif
});

// It holds for this thread, and for the threads and processes that this one starts.
Fd InstallFilter() {
  const auto load = [](size_t offset) {
    return sock_filter{BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<uint32_t>(offset)};
  };
  const sock_filter stop = {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_USER_NOTIF};
  const sock_filter allow = {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW};
  std::vector<sock_filter> filter = {load(offsetof(seccomp_data, nr))};
  for (const Syscall& one : kSyscalls) {
    std::vector<sock_filter> body = {stop};
    if (one.flags != kNone) {
      body = {load(offsetof(seccomp_data, args) + one.flags * sizeof(uint64_t)),
              {BPF_JMP | BPF_JSET | BPF_K, 0, 1, O_CREAT | O_TRUNC},
              stop,
              allow};
    }
    filter.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, static_cast<uint8_t>(body.size()), one.number});
    filter.insert(filter.end(), body.begin(), body.end());
  }
  filter.push_back(allow);
  const sock_fprog program = {static_cast<uint16_t>(filter.size()), filter.data()};
  Fd listener(static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
              SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program)));
  Require(listener.valid(), "install a seccomp filter");
  return listener;
}

std::string TextAt(pid_t thread, uint64_t address) {
  std::array<char, PATH_MAX + 1> text{};
  const iovec here = {text.data(), PATH_MAX};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const iovec there = {reinterpret_cast<void*>(address), PATH_MAX};
  // It stops at the end of the mapping.
  Require(process_vm_readv(thread, &here, 1, &there, 1, 0) > 0, "read a call's path");
  return text.data();
}

// Unset for a call that would change nothing.
std::optional<Call> Describe(const seccomp_notif& request) {
  const Syscall& one =
      *std::ranges::find(kSyscalls, static_cast<uint32_t>(request.data.nr), &Syscall::number);
  const auto* arguments = request.data.args;
  const auto thread = static_cast<pid_t>(request.pid);
  std::string path = one.path == kNone ? "" : TextAt(thread, arguments[one.path]);
  if (!path.starts_with('/')) {
    const int fd = one.fd == kNone ? AT_FDCWD : static_cast<int>(arguments[one.fd]);
    const std::string base =
        Format("/proc/{}/{}", thread, fd == AT_FDCWD ? "cwd" : Format("fd/{}", fd));
    path = ReadLink(base).value_or("") + (path.empty() ? "" : "/" + path);
  } else {
    const auto folder = RealPath(Parent(path));
    if (!folder) return std::nullopt;
    path = (*folder == "/" ? "" : *folder) + "/" + BaseName(path);
  }
  const bool truncates = one.flags != kNone && (arguments[one.flags] & O_TRUNC) != 0;
  if (one.kind == kCreate && !truncates && Exists(path)) return std::nullopt;
  if (one.kind == kRemove && !Exists(path)) return std::nullopt;
  return Call{one.kind, one.name, path};
}

}  // namespace

void Intercept(const std::function<void()>& work, const std::function<int(const Call&)>& decide) {
  std::promise<Fd> installed;
  const std::jthread worker([&] {
    installed.set_value(InstallFilter());
    work();
  });
  const Fd listener = installed.get_future().get();
  // The listener hangs up when the last thread under the filter has ended.
  pollfd ready = {listener.get(), POLLIN, 0};
  while (TEMP_FAILURE_RETRY(poll(&ready, 1, -1)) > 0 && (ready.revents & POLLIN) != 0) {
    seccomp_notif request{};
    if (ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_RECV, &request) != 0) continue;
    const std::optional<Call> call = Describe(request);
    seccomp_notif_resp response = {.id = request.id, .error = call ? -decide(*call) : 0};
    if (response.error == 0) response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_SEND, &response);
  }
}

}  // namespace gpuform::agent::faults

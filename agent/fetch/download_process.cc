#include "agent/fetch/download_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "agent/fetch/download_child.h"
#include "common/process.h"
#include "common/store_errors.h"

namespace gpuform::agent {
namespace {

constexpr size_t kMaxChildTextBytes = 16 << 10;

// The agent's own proxy variables, which libcurl reads, and nothing else of its environment.
Strings DownloadEnvironment() {
  Strings variables = CleanEnvironment();
  for (const std::string& variable : InheritedEnvironment()) {
    const std::string name = Lower(variable.substr(0, variable.find('=')));
    if (Contains(Strings{"http_proxy", "https_proxy", "all_proxy", "no_proxy"}, name))
      variables.push_back(variable);
  }
  return variables;
}

Status PumpPipe(const Fd& pipe, const ChunkSink& sink) {
  std::string buffer(64 << 10, '\0');
  while (true) {
    pollfd wanted = {pipe.get(), POLLIN, 0};
    ssize_t got = 0;
    if (poll(&wanted, 1, 250) > 0) {
      got = TEMP_FAILURE_RETRY(read(pipe.get(), buffer.data(), buffer.size()));
      if (got < 0) return SystemError("cannot read the download");
      if (got == 0) return OkStatus();
    }
    RETURN_IF_ERROR(sink({buffer.data(), static_cast<size_t>(got)}));
  }
}

StatusOr<DownloadEnd> EndOf(int exit_status, const std::string& text) {
  if (exit_status == 0) return DownloadEnd();
  if (exit_status == kDownloadRedirected) return DownloadEnd{DownloadEnd::kRedirected, text};
  if (exit_status == kDownloadCannotResume) return DownloadEnd{DownloadEnd::kCannotResume};
  for (const absl::StatusCode code :
       {kStoreIsFailing, kStoreIsSilent, kStoreLacksArchive, kStoreRefuses, kStoreIsUntrusted}) {
    if (exit_status == kDownloadFailed + static_cast<int>(code))
      return StoreError(code, Printable(text));
  }
  return Failed("the agent's download ended with status {}: {}", exit_status, Printable(text));
}

}  // namespace

StatusOr<DownloadEnd> DownloadInChild(const v1::FetchBlobRequest& request, uint64_t offset,
                                      const ChunkSink& sink) {
  // A signed URL must not be among the arguments, which every user can read.
  const Fd input(memfd_create("request", MFD_CLOEXEC));
  const Fd text(memfd_create("text", MFD_CLOEXEC));
  std::array<int, 2> ends{};
  if (!input.valid() || !text.valid() || pipe2(ends.data(), O_CLOEXEC) != 0)
    return SystemError("cannot prepare a download");
  const Fd reader(ends[0]);
  Fd writer(ends[1]);
  RETURN_IF_ERROR(WriteAll(input.get(), request.SerializeAsString(), "a download's request"));
  lseek(input.get(), 0, SEEK_SET);

  const Command command = {.arguments = {OwnProgram(), kDownloadCommand, Format("{}", offset)},
                           .environment = DownloadEnvironment()};
  ASSIGN_OR_RETURN(const pid_t child, Spawn(command, input.get(), writer.get(), text.get()));
  writer = Fd();
  const Status pumped = PumpPipe(reader, sink);
  if (!pumped.ok()) kill(child, SIGKILL);
  const int exit_status = Wait(child);
  RETURN_IF_ERROR(pumped);
  lseek(text.get(), 0, SEEK_SET);
  ASSIGN_OR_RETURN(const std::string said,
                   ReadAll(text.get(), "the server's answer", kMaxChildTextBytes));
  return EndOf(exit_status, said);
}

}  // namespace gpuform::agent

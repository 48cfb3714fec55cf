// Copies from each GPU to each other one, directly where the driver offers that, and checks every
// number. A bridge or an IOMMU that mishandles peer traffic makes such a copy hang or lose data.
#include "agent/host/deadline.h"
#include "agent/inspect/cuda_driver.h"
#include "common/findings.h"

namespace gpuform::agent {
namespace {

constexpr size_t kCopiedNumbers = size_t{1} << 20;
constexpr size_t kCopiedBytes = kCopiedNumbers * sizeof(uint32_t);

// A GPU with a buffer of its own numbers, and one to receive another's.
struct CopyingGpu {
  std::string name;
  int ordinal = 0;
  void* context = nullptr;
  uint64_t source = 0;
  uint64_t target = 0;
};

// No two GPUs have the same number at any place, and none has a zero.
std::vector<uint32_t> NumbersOf(const CopyingGpu& gpu) {
  std::vector<uint32_t> numbers(kCopiedNumbers);
  for (uint32_t i = 0; i < numbers.size(); ++i) numbers[i] = (gpu.ordinal + 1) << 24 | i;
  return numbers;
}

Status PrepareToCopy(const CudaDriver& driver, CopyingGpu& gpu) {
  ASSIGN_OR_RETURN(gpu.context, driver.Enter(gpu.ordinal));
  RETURN_IF_ERROR(driver.Call("cuMemAlloc_v2", &gpu.source, kCopiedBytes));
  RETURN_IF_ERROR(driver.Call("cuMemAlloc_v2", &gpu.target, kCopiedBytes));
  RETURN_IF_ERROR(driver.Call("cuMemcpyHtoD_v2", gpu.source, NumbersOf(gpu).data(), kCopiedBytes));
  return driver.Call("cuCtxSynchronize");
}

// Returns whether the copy was direct. Otherwise the driver takes it through the host's memory.
StatusOr<bool> CopyAndCompare(const CudaDriver& driver, const CopyingGpu& from,
                              const CopyingGpu& to) {
  std::vector<uint32_t> received(kCopiedNumbers);
  int is_direct = 0;
  RETURN_IF_ERROR(driver.Call("cuDeviceCanAccessPeer", &is_direct, from.ordinal, to.ordinal));
  RETURN_IF_ERROR(driver.Call("cuCtxSetCurrent", to.context));
  RETURN_IF_ERROR(driver.Call("cuMemcpyHtoD_v2", to.target, received.data(), kCopiedBytes));
  RETURN_IF_ERROR(driver.Call("cuCtxSynchronize"));

  RETURN_IF_ERROR(driver.Call("cuCtxSetCurrent", from.context));
  if (is_direct != 0) RETURN_IF_ERROR(driver.Call("cuCtxEnablePeerAccess", to.context, 0U));
  RETURN_IF_ERROR(
      driver.Call("cuMemcpyPeer", to.target, to.context, from.source, from.context, kCopiedBytes));
  RETURN_IF_ERROR(driver.Call("cuCtxSynchronize"));
  // A GPU on PCIe may have only eight peers at a time.
  if (is_direct != 0) RETURN_IF_ERROR(driver.Call("cuCtxDisablePeerAccess", to.context));

  RETURN_IF_ERROR(driver.Call("cuCtxSetCurrent", to.context));
  RETURN_IF_ERROR(driver.Call("cuMemcpyDtoH_v2", received.data(), to.target, kCopiedBytes));
  const std::vector<uint32_t> sent = NumbersOf(from);
  const auto [got, expected] = std::ranges::mismatch(received, sent);
  if (got == received.end()) return is_direct != 0;
  return WithReason(
      Refused("number {} is {}, and should be {}", got - received.begin(), *got, *expected),
      v1::Check::WRONG_RESULTS);
}

StatusOr<bool> CopyWithDeadline(const CudaDriver& driver, const CopyingGpu& from,
                                const CopyingGpu& to, std::chrono::seconds deadline) {
  if (const auto copied =
          WithinDeadline(deadline, [=] { return CopyAndCompare(driver, from, to); }))
    return *copied;
  return WithReason(Refused("it did not finish within {} s", deadline.count()),
                    v1::Check::COPY_HANGS);
}

StatusOr<std::string> CopyBetweenAll(const probe::PeerCopies& request) {
  Strings uuids;
  for (const probe::PeerCopies::Gpu& gpu : request.gpus()) uuids.push_back(gpu.uuid());
  ASSIGN_OR_RETURN(const CudaDriver driver, CudaDriver::Start(uuids));
  std::vector<CopyingGpu> gpus;
  for (const probe::PeerCopies::Gpu& gpu : request.gpus()) {
    gpus.push_back({.name = gpu.name(), .ordinal = static_cast<int>(gpus.size())});
    RETURN_IF_ERROR(PrepareToCopy(driver, gpus.back()));
  }
  size_t direct_copies = 0;
  for (const CopyingGpu& from : gpus) {
    for (const CopyingGpu& to : gpus) {
      if (&from == &to) continue;
      const StatusOr<bool> was_direct =
          CopyWithDeadline(driver, from, to, std::chrono::seconds(request.deadline_seconds()));
      if (!was_direct.ok())
        return Error(was_direct.status()).In(Format("the copy from {} to {}", from.name, to.name));
      if (*was_direct) ++direct_copies;
    }
  }
  return Format("{} copies of {} among {} GPUs arrived whole, {} of them directly",
                gpus.size() * (gpus.size() - 1), HumanBytes(kCopiedBytes), gpus.size(),
                direct_copies);
}

}  // namespace

probe::Result ProbePeerCopies(const probe::PeerCopies& request) {
  return ResultOfGpuTest(CopyBetweenAll(request));
}

}  // namespace gpuform::agent

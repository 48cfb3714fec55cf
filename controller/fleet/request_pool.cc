#include "controller/fleet/request_pool.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "common/sha256.h"

namespace gpuform::controller {
namespace {

// Equal requests give equal bytes only if their maps are written in order.
std::string HashOf(const v1::PlanRequest& request) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    request.SerializeToCodedStream(&coded);
  }
  return Sha256Of(bytes);
}

}  // namespace

std::shared_ptr<const PooledRequest> RequestPool::Add(v1::PlanRequest request) {
  const std::string sha256 = HashOf(request);
  const std::lock_guard lock(mutex_);
  if (auto known = by_hash_[sha256].lock()) return known;
  auto added = std::make_shared<const PooledRequest>(PooledRequest{std::move(request), sha256});
  by_hash_[sha256] = added;
  return added;
}

}  // namespace gpuform::controller

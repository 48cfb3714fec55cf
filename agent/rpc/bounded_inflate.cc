// gRPC inflates a whole request before it applies the size limit, and has no setting for that. The
// linker's --wrap puts this in front of its function, so that clients may still compress.
#include <grpc/compression.h>
#include <grpc/slice.h>
#include <grpc/slice_buffer.h>
#include <zlib.h>

#include <array>
#include <span>

#include "common/protocol.h"

namespace gpuform {

using Decompressor = int(grpc_compression_algorithm, grpc_slice_buffer*, grpc_slice_buffer*);
Decompressor GrpcDecompress asm("__real_" GRPC_DECOMPRESS);
Decompressor BoundedDecompress asm("__wrap_" GRPC_DECOMPRESS);

namespace {

using Piece = std::array<Bytef, 64 << 10>;

// A damaged stream fits if it does up to the damage, where gRPC will stop too.
bool FitsWhenInflated(const grpc_slice_buffer& input) {
  constexpr int kZlibOrGzip = MAX_WBITS + 32;
  z_stream stream = {};
  int result = inflateInit2(&stream, kZlibOrGzip);
  Piece discarded;
  for (grpc_slice& slice : std::span(input.slices, input.count)) {
    stream.next_in = GRPC_SLICE_START_PTR(slice);
    stream.avail_in = static_cast<uInt>(GRPC_SLICE_LENGTH(slice));
    while (result == Z_OK && stream.total_out <= kMaxMessageBytes) {
      stream.next_out = discarded.data();
      stream.avail_out = discarded.size();
      result = inflate(&stream, Z_NO_FLUSH);
    }
    // It wants the next slice.
    if (result == Z_BUF_ERROR) result = Z_OK;
  }
  const bool fits = result != Z_MEM_ERROR && stream.total_out <= kMaxMessageBytes;
  inflateEnd(&stream);
  return fits;
}

}  // namespace

int BoundedDecompress(grpc_compression_algorithm algorithm, grpc_slice_buffer* input,
                      grpc_slice_buffer* output) {
  if (FitsWhenInflated(*input)) return GrpcDecompress(algorithm, input, output);
  // One piece many times takes no memory, and gRPC refuses it as it does any message of that size.
  static Piece zeros;
  while (output->length <= kMaxMessageBytes) {
    grpc_slice_buffer_add_indexed(output,
                                  grpc_slice_from_static_buffer(zeros.data(), zeros.size()));
  }
  return 1;
}

}  // namespace gpuform

// Unpacks one member of a zip archive as its bytes arrive.
#pragma once

#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <memory>
#include <string>

#include "common/file.h"

namespace gpuform {

class Inflater {
 public:
  // `method` is the zip's compression method. `sink` gets at most `size` bytes, and must outlive
  // this object. Bad data gives the error `damaged`.
  Inflater(uint16_t method, uint64_t size, const ChunkSink& sink, Status damaged)
      : stored_(method == 0),
        left_(size),
        sink_(sink),
        damaged_(std::move(damaged)),
        // Most members are small, and the inflater is fastest with a few hundred bytes to spare.
        buffer_(std::min(size + 512, kMaxBufferBytes), '\0') {
    isal_inflate_init(stream_.get());
  }

  Status Add(std::string_view packed) {
    if (stored_) return Emit(packed);
    stream_->next_in = reinterpret_cast<uint8_t*>(const_cast<char*>(packed.data()));
    stream_->avail_in = packed.size();
    // The inflater may hold output back after it has taken all of its input.
    while (true) {
      const uint32_t unread = stream_->avail_in;
      stream_->next_out = reinterpret_cast<uint8_t*>(buffer_.data());
      stream_->avail_out = buffer_.size();
      if (isal_inflate(stream_.get()) != ISAL_DECOMP_OK) return damaged_;
      const size_t produced = buffer_.size() - stream_->avail_out;
      if (produced == 0 && stream_->avail_in == unread) return OkStatus();
      RETURN_IF_ERROR(Emit({buffer_.data(), produced}));
    }
  }

  // Fails unless the member had its stated size and checksum.
  Status Finish(uint32_t crc) const { return left_ == 0 && crc_ == crc ? OkStatus() : damaged_; }

 private:
  static constexpr uint64_t kMaxBufferBytes = 256 << 10;

  Status Emit(std::string_view data) {
    if (data.size() > left_) return damaged_;
    left_ -= data.size();
    crc_ = crc32_gzip_refl(crc_, reinterpret_cast<const uint8_t*>(data.data()), data.size());
    return sink_(data);
  }

  const bool stored_;
  uint64_t left_;
  const ChunkSink& sink_;
  const Status damaged_;
  std::string buffer_;
  // 85 KiB, which is too much for a thread's stack.
  std::unique_ptr<inflate_state> stream_ = std::make_unique_for_overwrite<inflate_state>();
  uint32_t crc_ = 0;
};

}  // namespace gpuform

#include "common/inflater.h"

#include <zlib.h>

#include <random>

#include "tests/support.h"

namespace gpuform {
namespace {

// Stretches of noise, of text and of zeros, so that every kind of block and of match occurs.
std::string MixedBytes(size_t size) {
  std::mt19937 random(size);
  std::string bytes;
  while (bytes.size() < size) {
    const uint32_t alphabet = std::array{256U, 7U, 1U}.at(random() % 3);
    for (size_t left = random() % 90000; left > 0; --left)
      bytes += static_cast<char>(random() % alphabet);
  }
  return bytes.substr(0, size);
}

// zlib is the judge: its stream is the raw one between a header of 2 bytes and a checksum of 4.
std::string Deflated(const std::string& bytes, int level) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  EXPECT_EQ(compress2(reinterpret_cast<Bytef*>(packed.data()), &size,
                      reinterpret_cast<const Bytef*>(bytes.data()), bytes.size(), level),
            Z_OK);
  return packed.substr(2, size - 6);
}

// Unpacks `packed` in pieces, as a member that claims the size and the checksum of `original`.
StatusOr<std::string> Inflated(std::string_view packed, const std::string& original, size_t piece) {
  std::string bytes;
  const ChunkSink sink = [&](std::string_view chunk) {
    bytes += chunk;
    return OkStatus();
  };
  Inflater inflater(Z_DEFLATED, original.size(), sink, Corrupt("damaged"));
  for (size_t at = 0; at < packed.size(); at += piece)
    RETURN_IF_ERROR(inflater.Add(packed.substr(at, piece)));
  RETURN_IF_ERROR(inflater.Finish(
      crc32_z(0, reinterpret_cast<const Bytef*>(original.data()), original.size())));
  return bytes;
}

TEST(Inflater, GivesWhatZlibPackedHoweverItArrives) {
  for (const size_t size : {0, 1, 511, 65536, 256 << 10, 700001}) {
    const std::string original = MixedBytes(size);
    for (const int level : {0, 1, 9}) {
      const std::string packed = Deflated(original, level);
      for (const size_t piece : {1, 4097, 1 << 20})
        EXPECT_TRUE(Must(Inflated(packed, original, piece)) == original) << size << " " << piece;
    }
  }
}

TEST(Inflater, DamageNeverGivesOtherBytes) {
  const std::string original = MixedBytes(200000);
  const std::string packed = Deflated(original, 6);
  for (size_t at = 0; at + 8 < packed.size(); at += 1 + (at / 50)) {
    EXPECT_FALSE(Inflated(packed.substr(0, at), original, 4097).ok()) << at;
    std::string damaged = packed;
    damaged[at] = static_cast<char>(~damaged[at]);
    EXPECT_TRUE(Inflated(damaged, original, 4097).value_or(original) == original) << at;
  }
}

TEST(Inflater, StopsAtTheStatedSize) {
  const std::string bomb = Deflated(std::string(10 << 20, '\0'), 9);
  const ChunkSink sink = [](std::string_view chunk) {
    EXPECT_LE(chunk.size(), 100);
    return OkStatus();
  };
  EXPECT_FALSE(Inflater(Z_DEFLATED, 100, sink, Corrupt("damaged")).Add(bomb).ok());
}

}  // namespace
}  // namespace gpuform

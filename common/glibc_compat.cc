// Debian's libstdc++.a and libarchive.a call arc4random, which came with glibc 2.36. The linker
// sends those calls here, so that the programs start on glibc 2.34.
#include <sys/random.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>

extern "C" void __wrap_arc4random_buf(void* buffer, size_t size) {
  for (size_t filled = 0; filled < size;) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(getrandom(static_cast<char*>(buffer) + filled, size - filled, 0));
    if (got < 0) std::abort();
    filled += got;
  }
}

extern "C" uint32_t __wrap_arc4random() {
  uint32_t number = 0;
  __wrap_arc4random_buf(&number, sizeof number);
  return number;
}

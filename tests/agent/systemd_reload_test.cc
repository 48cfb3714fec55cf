#include "agent/host/systemd_reload.h"

#include "tests/support.h"

namespace gpuform::agent {
namespace {

bool CoversFirstGpu(const Strings& entries) {
  return DeviceAllowCovers(entries, {195, 0},
                           "Character devices:\n  1 mem\n195 nvidia\n195 nvidiactl\n"
                           "510 nvidia-uvm\n\nBlock devices:\n195 disk\n");
}

TEST(DeviceAllow, NamesADeviceByItsNumbersOrItsDriver) {
  for (const char* entry :
       {"/dev/char/195:0 rw", "char-195 rwm", "char-nvidia rw", "char-nvidia* rw", "char-* rwm"}) {
    EXPECT_TRUE(CoversFirstGpu({"char-pts rwm", entry})) << entry;
  }
}

TEST(DeviceAllow, AnotherDeviceOrALesserRightIsNotEnough) {
  for (const char* entry : {"/dev/char/195:1 rw", "/dev/char/195:0 r", "char-* m", "block-* rwm",
                            "char-nvidia-uvm rw", "char-disk rw", "/dev/null rwm", ""}) {
    EXPECT_FALSE(CoversFirstGpu({entry})) << entry;
  }
}

TEST(DeviceAllow, APathStandsForTheHostsNodeThere) {
  EXPECT_TRUE(DeviceAllowCovers({"/dev/null rw"}, {1, 3}, ""));
}

}  // namespace
}  // namespace gpuform::agent

#include "common/text.h"

#include "common/version.h"
#include "tests/support.h"

namespace gpuform {
namespace {

TEST(Text, PrintableEscapesWhatCouldSteerATerminal) {
  EXPECT_EQ(Printable("a\x1b[2Jb\r\xc2\x9b"), R"(a\x1b[2Jb\x0d\xc2\x9b)");
  EXPECT_EQ(Printable("caf\xc3\xa9 \xff\xe2\x82"), "caf\xc3\xa9 \\xff\\xe2\\x82");
}

TEST(Text, SuggestsOnlyWhatIsClose) {
  EXPECT_EQ(SpellingHint("curnad", {"cublas", "curand"}), "Did you mean 'curand'?");
  EXPECT_EQ(SpellingHint("torch", {"cublas", "curand"}), "Choose from: cublas, curand.");
}

TEST(Version, FieldsAreNumbers) {
  EXPECT_LT(Version::Of("12.9"), Version::Of("12.10"));
  EXPECT_TRUE(Version::Of("13.0.3.0").StartsWith(Version::Of("13.0.3")));
  EXPECT_FALSE(Version::Of("12.10.1").StartsWith(Version::Of("12.1")));
  for (const char* bad : {"", "13.", "13..0", "v13", "13.0rc1", "-1", "99999999999"}) {
    EXPECT_FALSE(Version::Parse(bad)) << bad;
  }
}

TEST(Version, AConstraintComparesAsManyFieldsAsItHas) {
  const Version driver = Version::Of("580.65.06");
  for (const char* met : {"580", ">=580", "<=580", ">=570, <590", "580.65", "!=575", ">579"}) {
    EXPECT_EQ(Satisfies(driver, met), true) << met;
  }
  for (const char* unmet : {"570", ">580", ">=580.105", ">=570,<580", "!=580"}) {
    EXPECT_EQ(Satisfies(driver, unmet), false) << unmet;
  }
  for (const char* bad : {"", ">=", "=>580", "580+", "new"})
    EXPECT_FALSE(Satisfies(driver, bad)) << bad;
}

}  // namespace
}  // namespace gpuform

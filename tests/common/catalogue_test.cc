#include "common/catalogue.h"

#include "common/findings.h"
#include "tests/support.h"

namespace gpuform {
namespace {

// The enumerator of a row must be its id in camel case, so that a copied row cannot mislead.
std::string EnumeratorFor(std::string_view name) {
  std::string enumerator = "k";
  for (std::string word : Split(name, "._")) {
    word[0] = static_cast<char>(std::toupper(word[0]));
    enumerator += word;
  }
  return enumerator;
}

TEST(Catalogue, EachEnumeratorSpellsItsId) {
  const std::vector<std::pair<std::string, std::string>> rows = {
#define GPUFORM_FINDING(id, name, ...) {#id, name},
#define GPUFORM_CHECK(id, name, ...) {#id, name},
#include "common/checks.def"
#include "common/findings.def"
#undef GPUFORM_CHECK
#undef GPUFORM_FINDING
  };
  for (const auto& [enumerator, name] : rows) EXPECT_EQ(enumerator, EnumeratorFor(name));
}

// Parsing gives the first row with a name, so a second row with it would fail here.
TEST(Catalogue, NamesAreUniqueAndParseBack) {
  for (const FindingId id : AllFindingIds())
    EXPECT_TRUE(ParseFindingId(Name(id)) == id) << Name(id);
  for (const CheckId id : AllCheckIds()) EXPECT_TRUE(ParseCheckId(Name(id)) == id) << Name(id);
  EXPECT_EQ(Format("{} {}", FindingId::kLoaderMissing, CheckId::kLibraryLoad),
            "loader.missing library.load");
}

TEST(Catalogue, EveryCauseIsDriftAndNoDriftCanBeWaived) {
  for (const FindingId id : AllFindingIds()) {
    const FindingInfo& info = InfoOf(id);
    EXPECT_EQ(info.is_drift, Name(id).starts_with("drift.")) << Name(id);
    EXPECT_FALSE(info.is_drift && info.is_waivable) << Name(id);
    for (const FindingId cause : info.causes) EXPECT_TRUE(InfoOf(cause).is_drift) << Name(id);
  }
  for (const CheckId id : AllCheckIds()) {
    for (const FindingId cause : InfoOf(id).causes) EXPECT_TRUE(InfoOf(cause).is_drift) << Name(id);
  }
}

TEST(Catalogue, ACheckThatCanUndoAChangeExplainsItself) {
  const CheckInfo defaults;
  for (const CheckId id : AllCheckIds()) {
    const CheckInfo& info = InfoOf(id);
    if (info.blocks == Blocking::kNothing) continue;
    EXPECT_NE(info.summary, defaults.summary) << Name(id);
    EXPECT_NE(info.fix, defaults.fix) << Name(id);
  }
}

TEST(Catalogue, TheManualExplainsEveryId) {
  const std::string manual = Must(ReadFile("docs/findings.md"));
  Strings absent;
  const auto look_for = [&](const std::string& name) {
    if (!StrContains(manual, "`" + name + "`")) absent.push_back(name);
  };
  for (const FindingId id : AllFindingIds()) look_for(Name(id));
  for (const CheckId id : AllCheckIds()) look_for(Name(id));
  EXPECT_THAT(absent, IsEmpty());
}

TEST(Catalogue, AnIdFromANewerAgentIsKept) {
  EXPECT_FALSE(ParseFindingId("driver.future").has_value());
  v1::Report report;
  AddFailure(report, Refused("no").ReceivedId("driver.future").OrId(FindingId::kNodeBusy),
             FindingId::kNodeError);
  EXPECT_EQ(report.findings(0).id(), "driver.future");
  EXPECT_TRUE(Blocks(report.findings(0)));
  EXPECT_FALSE(InfoOf(report.findings(0)).is_waivable);
}

TEST(Catalogue, AnErrorCarriesItsReasonAndErrno) {
  EXPECT_EQ(ReasonOf(Error(WithReason(Refused("no"), v1::Check::NO_TARGET)).In("nvcc")),
            v1::Check::NO_TARGET);
  EXPECT_EQ(ReasonOf(ErrnoError(EACCES, "open")), v1::Check::ACCESS_DENIED);
  EXPECT_EQ(ReasonOf(Refused("no")), v1::Check::REASON_UNSPECIFIED);
  EXPECT_EQ(ErrnoOf(ErrnoError(ETXTBSY, "exec")), ETXTBSY);
}

}  // namespace
}  // namespace gpuform

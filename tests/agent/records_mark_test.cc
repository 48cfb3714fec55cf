#include "agent/state/records_mark.h"

#include "agent/host/reservation.h"
#include "agent/state/blob_writer.h"
#include "tests/support.h"

namespace gpuform::agent {
namespace records_mark_test {

// Records are shared if their name begins with "db".
v1::ReserveRequest From(const std::string& records, const std::string& rollout = "first",
                        uint32_t epoch = 1) {
  v1::ReserveRequest request;
  request.set_id(rollout);
  request.set_epoch(epoch);
  request.mutable_records()->set_id(records);
  request.mutable_records()->set_place("the place of " + records);
  request.mutable_records()->set_shared(records.starts_with("db"));
  return request;
}

class RecordsMarkTest : public ::testing::Test {
 protected:
  void SetUp() override { Must(MakeStateFolder(layout_)); }

  StatusOr<Reservation> Reserve(const v1::ReserveRequest& request) {
    return Reservation::Take(layout_.ReservationFile(), request.id(), "me@here",
                             [&] { return AdmitAndMark(layout_, request, answer_); });
  }

  v1::Report Seen() const {
    v1::Report report;
    AddRecordsMark(layout_, report);
    return report;
  }

  Scratch scratch_;
  const Layout layout_ = Layout::Below(scratch_.Path());
  const std::string file_ = layout_.state + "/records-mark";
  v1::Report answer_;
};

TEST_F(RecordsMarkTest, ANodeMovesBetweenStateFoldersFreely) {
  EXPECT_FALSE(Seen().has_records());
  Must(Reserve(From("alice")));
  Must(Reserve(From("bob", "second")));
  EXPECT_EQ(Seen().records().place(), "the place of bob");
}

TEST_F(RecordsMarkTest, ANodeEntersAndLeavesSharedRecordsOnlyWhenToldTo) {
  Must(Reserve(From("alice")));
  std::string current = "alice";
  for (const std::string next : {"db1", "db2", "bob"}) {
    v1::ReserveRequest request = From(next, "rollout of " + next);
    request.add_moves_from("elsewhere");
    const Status refused = Reserve(request).status();
    EXPECT_EQ(IdOf(refused), "records.other");
    EXPECT_THAT(Said(refused), AllOf(HasSubstr("of " + current), HasSubstr("of " + next)));
    EXPECT_EQ(Seen().records().id(), current);
    request.add_moves_from(current);
    Must(Reserve(request));
    EXPECT_EQ(Seen().records().id(), current = next);
  }
}

TEST_F(RecordsMarkTest, AControllerThatWasReplacedIsRefusedWhileItStillHoldsTheNode) {
  const Reservation frozen = Must(Reserve(From("db", "first", 1)));
  Must(Reserve(From("db", "first", 2)));
  EXPECT_EQ(IdOf(Reserve(From("db", "first", 1)).status()), "rollout.lease");
  EXPECT_TRUE(Reserve(From("db", "first", 2)).ok());
}

TEST_F(RecordsMarkTest, EpochsOfOtherRolloutsAndOfImportedRecordsDoNotCount) {
  Must(Reserve(From("alice", "first", 5)));
  v1::ReserveRequest imported = From("db", "first", 3);
  imported.add_moves_from("alice");
  EXPECT_TRUE(Reserve(imported).ok());
  EXPECT_TRUE(Reserve(From("db", "second", 1)).ok());
}

TEST_F(RecordsMarkTest, ItIsReservedOnlyWhileTheRolloutOfItsRecordsHoldsIt) {
  {
    const Reservation held = Must(Reserve(From("db")));
    EXPECT_TRUE(Seen().reserved());
  }
  EXPECT_FALSE(Seen().reserved());
  v1::ReserveRequest unrecorded;
  unrecorded.set_id("a controller that knows of no records");
  EXPECT_EQ(IdOf(Reserve(unrecorded).status()), Name(FindingId::kRecordsOther));
  unrecorded.set_id("a repair without the database");
  unrecorded.mutable_records();
  const Reservation held = Must(Reserve(unrecorded));
  EXPECT_EQ(Seen().records().id(), "db");
  EXPECT_FALSE(Seen().reserved());
}

TEST_F(RecordsMarkTest, AMarkThatCannotBeWrittenOnlyWarns) {
  Must(MakeFolders(file_ + "/in-the-way"));
  EXPECT_TRUE(Reserve(From("db")).ok());
  ASSERT_EQ(answer_.findings_size(), 1);
  EXPECT_EQ(answer_.findings(0).severity(), v1::Finding::WARNING);
}

TEST_F(RecordsMarkTest, ADamagedMarkIsReplacedAndANewerOneIsLeft) {
  Must(WriteFileAtomically(file_, "format 1\n\xff\xff"));
  Must(Reserve(From("db")));
  EXPECT_EQ(Seen().records().id(), "db");
  Must(WriteFileAtomically(file_, "format 2\nnew"));
  EXPECT_EQ(IdOf(Reserve(From("db")).status()), "state.newer");
  EXPECT_EQ(Must(ReadFile(file_)), "format 2\nnew");
}

TEST_F(RecordsMarkTest, RecordsWithNoIdOrOfAbsurdSizeAreBadInput) {
  EXPECT_TRUE(absl::IsInvalidArgument(Reserve(From("")).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(Reserve(From(std::string(9000, 'x'))).status()));
}

}  // namespace records_mark_test
}  // namespace gpuform::agent

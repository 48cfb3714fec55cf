// Many hosts and one store, with the store and the nodes' downloads played in memory.
#include <atomic>
#include <thread>

#include "common/parallel.h"
#include "common/sha256.h"
#include "common/store_errors.h"
#include "controller/artifacts/s3_settings.h"
#include "controller/artifacts/store_delivery.h"
#include "controller/artifacts/store_request.h"
#include "controller/playbook/inventory.h"
#include "tests/support.h"

namespace gpuform::controller {
namespace {

struct StoreInMemory {
  std::mutex mutex;
  std::map<std::string, std::string> files;
  Status head_error;
  Status put_error;
  bool spoils_uploads = false;
  // S3 refuses a caller who may not list the bucket.
  absl::StatusCode missing = kStoreLacksArchive;
  int heads = 0;
  int puts = 0;
  int gets = 0;
};

class ObjectsInMemory final : public ObjectStore {
 public:
  explicit ObjectsInMemory(StoreInMemory& state) : state_(state) {}

  StatusOr<uint64_t> SizeOf(const std::string& sha256,
                            const TransferControl& /*control*/) const override {
    const std::scoped_lock lock(state_.mutex);
    ++state_.heads;
    RETURN_IF_ERROR(state_.head_error);
    if (!state_.files.contains(sha256)) return StoreError(state_.missing, "missing");
    return state_.files[sha256].size();
  }

  Status Put(const std::string& sha256, const std::string& path,
             const TransferControl& /*control*/) const override {
    // Long enough for the other hosts to arrive.
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    const std::scoped_lock lock(state_.mutex);
    ++state_.puts;
    RETURN_IF_ERROR(state_.put_error);
    state_.files[sha256] = state_.spoils_uploads ? "spoilt" : Must(ReadFile(path));
    return OkStatus();
  }

  StatusOr<std::string> UrlForNode(const std::string& sha256) const override { return sha256; }
  std::string CaFile() const override { return ""; }
  std::string FixForRefusedNode() const override { return "Let it in."; }

 private:
  StoreInMemory& state_;
};

class ArtifactStoreTest : public ::testing::Test {
 protected:
  WantedArchive Cached(const std::string& content) {
    return {Sha256Of(content), content, scratch_.Write(content, content), content.size()};
  }

  Status HonestFetch(const v1::FetchBlobRequest& request) {
    const std::scoped_lock lock(state_.mutex);
    ++state_.gets;
    if (!state_.files.contains(request.url())) return StoreError(state_.missing, "missing");
    if (Sha256Of(state_.files[request.url()]) == request.sha256()) return OkStatus();
    return StoreError(kStoreGaveOtherBytes, "another hash");
  }

  // Returns how many of the hosts' archives the controller would have to send itself.
  int Deliver(size_t hosts, size_t at_once, const std::vector<WantedArchive>& archives) {
    std::atomic<int> failures = 0;
    InParallel(hosts, at_once, [&](size_t) {
      StoreDelivery delivery(*store_, Format("gpu{}", ++hosts_), fetch_, control_);
      for (const WantedArchive& archive : archives) {
        const Status result = delivery.Deliver(archive, [](uint64_t) {});
        if (result.ok()) continue;
        ++failures;
        const std::scoped_lock lock(state_.mutex);
        said_ = Said(result);
      }
    });
    return failures;
  }

  // As Deliver, for one host whose every download fails.
  int DeliverToBadHost(absl::StatusCode code, const std::vector<WantedArchive>& archives) {
    const StoreDelivery::NodeFetch usual = fetch_;
    FailNodesWith(code);
    const int failures = Deliver(1, 1, archives);
    fetch_ = usual;
    return failures;
  }

  // Makes every node's download fail, and counts them.
  void FailNodesWith(absl::StatusCode code) {
    fetch_ = [this, code](auto&, auto&) -> Status {
      ++state_.gets;
      return StoreError(code, "no");
    };
  }

  Scratch scratch_;
  const WantedArchive a_ = Cached("aaaaaa");
  const WantedArchive b_ = Cached("bbbbbb");
  StoreInMemory state_;
  std::unique_ptr<ArtifactStore> store_ =
      std::make_unique<ArtifactStore>(std::make_unique<ObjectsInMemory>(state_));
  StoreDelivery::NodeFetch fetch_ = [this](auto& request, auto&) { return HonestFetch(request); };
  TransferControl control_;
  std::string said_;
  std::atomic<int> hosts_ = 0;
};

TEST_F(ArtifactStoreTest, AMissingArchiveIsUploadedOnceHoweverManyHostsWait) {
  state_.files[a_.sha256] = "aaaaaa";
  EXPECT_EQ(Deliver(100, 16, {a_, b_}), 0);
  EXPECT_EQ(state_.heads, 2);
  EXPECT_EQ(state_.puts, 1);
  EXPECT_EQ(state_.gets, 200);
}

TEST_F(ArtifactStoreTest, AWrongCopyIsReplacedOnce) {
  state_.files = {{a_.sha256, "AAAAAA"}, {b_.sha256, "cut"}};
  EXPECT_EQ(Deliver(100, 16, {a_, b_}), 0);
  EXPECT_EQ(state_.puts, 2);

  state_.files.clear();
  EXPECT_EQ(Deliver(100, 16, {a_}), 0) << "the store was emptied during the rollout";
  EXPECT_EQ(state_.puts, 3);
}

TEST_F(ArtifactStoreTest, AStoreThatSpoilsAnUploadGetsNoSecondOneAndOnlyTwoRequests) {
  state_.spoils_uploads = true;
  EXPECT_EQ(Deliver(20, 1, {a_}), 20);
  EXPECT_EQ(state_.puts, 1);
  EXPECT_EQ(state_.gets, 2);
  EXPECT_THAT(said_, HasSubstr("it took the upload, but does not give it back"));
}

TEST_F(ArtifactStoreTest, AHostWithABadProxyCostsOneUploadAndGivesUpOnlyForItself) {
  EXPECT_EQ(Deliver(3, 1, {a_, b_}), 0);
  for (const absl::StatusCode code : {kStoreLacksArchive, kStoreGaveOtherBytes}) {
    state_.puts = state_.gets = 0;
    EXPECT_EQ(DeliverToBadHost(code, {a_, b_}), 2);
    EXPECT_EQ(state_.gets, 2);
    EXPECT_EQ(Deliver(10, 1, {a_, b_}), 0);
    EXPECT_EQ(state_.puts, 1);
  }
}

TEST_F(ArtifactStoreTest, ABadHostThatComesFirstAndTwiceDoesNotTakeTheStoreFromTheOthers) {
  EXPECT_EQ(DeliverToBadHost(kStoreLacksArchive, {a_}), 1);
  hosts_ = 0;
  EXPECT_EQ(DeliverToBadHost(kStoreLacksArchive, {a_}), 1);
  EXPECT_EQ(Deliver(10, 1, {a_}), 0);
  EXPECT_EQ(state_.puts, 1);
}

TEST_F(ArtifactStoreTest, ABadHostDoesNotTakeAMirrorFromTheOthers) {
  state_.files = {{a_.sha256, "aaaaaa"}, {b_.sha256, "bbbbbb"}};
  state_.put_error = StoreError(kStoreRefuses, "405");
  EXPECT_EQ(DeliverToBadHost(kStoreGaveOtherBytes, {a_}), 1);
  EXPECT_THAT(said_, HasSubstr("the controller cannot replace it: 405"));
  state_.head_error = StoreError(kStoreIsFailing, "no such host");
  EXPECT_EQ(DeliverToBadHost(kStoreLacksArchive, {b_}), 1);
  EXPECT_EQ(Deliver(10, 1, {a_, b_}), 0);
}

TEST_F(ArtifactStoreTest, AHostThatGetsAnArchiveOutweighsThoseThatFailed) {
  const auto two_fail_meanwhile = [&](auto& request, auto&) {
    for (int i = 0; i < 2; ++i) DeliverToBadHost(kStoreLacksArchive, {a_});
    EXPECT_EQ(Deliver(1, 1, {a_}), 1);
    return HonestFetch(request);
  };
  StoreDelivery slow(*store_, "slow", two_fail_meanwhile, control_);
  EXPECT_EQ(Said(slow.Deliver(a_, [](uint64_t) {})), "ok");
  EXPECT_EQ(Deliver(10, 1, {a_}), 0);
  EXPECT_EQ(state_.puts, 1);
}

TEST_F(ArtifactStoreTest, AnObjectThatExpiresIsUploadedAgainThoughTheStoreOnlyRefusesIt) {
  state_.missing = kStoreRefuses;
  EXPECT_EQ(Deliver(10, 1, {a_}), 0);
  state_.files.clear();
  EXPECT_EQ(Deliver(100, 16, {a_}), 0);
  EXPECT_EQ(state_.heads, 2);
  EXPECT_EQ(state_.puts, 2);
}

TEST_F(ArtifactStoreTest, AHostThatIsRefusedWhatTheStoreHasCostsOneLookAndNoUpload) {
  state_.files = {{a_.sha256, "aaaaaa"}, {b_.sha256, "bbbbbb"}};
  EXPECT_EQ(DeliverToBadHost(kStoreRefuses, {a_, b_}), 2);
  EXPECT_THAT(said_, HasSubstr("Let it in."));
  EXPECT_EQ(state_.heads, 2);
  EXPECT_EQ(Deliver(10, 1, {a_, b_}), 0);
  EXPECT_EQ(state_.puts, 0);
}

TEST_F(ArtifactStoreTest, AStoreThatLetsNobodyReadGetsOneUpload) {
  state_.head_error = StoreError(kStoreRefuses, "403");
  FailNodesWith(kStoreRefuses);
  EXPECT_EQ(Deliver(10, 1, {a_}), 10);
  EXPECT_EQ(state_.puts, 1);
}

TEST_F(ArtifactStoreTest, AWrongCopyIsReplacedAsSoonAsTheCacheHasGainedTheArchive) {
  state_.files[a_.sha256] = "AAAAAA";
  Must(RemoveTree(a_.path));
  StoreDelivery delivery(*store_, "gpu", fetch_, control_);
  EXPECT_THAT(Said(delivery.Deliver(a_, [](uint64_t) {})), HasSubstr("no intact copy"));
  EXPECT_EQ(Said(delivery.Deliver(Cached("aaaaaa"), [](uint64_t) {})), "ok");
  EXPECT_EQ(state_.puts, 1);
}

TEST_F(ArtifactStoreTest, OneHostThatTimesOutThreeTimesCountsOnce) {
  for (int i = 0; i < 3; ++i) {
    hosts_ = 0;
    EXPECT_EQ(DeliverToBadHost(kStoreIsSilent, {a_}), 1);
  }
  EXPECT_EQ(Deliver(5, 1, {a_}), 0);
}

TEST_F(ArtifactStoreTest, AMirrorServesWhatItHasAndIsAskedForOneUpload) {
  state_.files[a_.sha256] = "aaaaaa";
  state_.put_error = StoreError(kStoreRefuses, "405");
  EXPECT_EQ(Deliver(10, 1, {b_, Cached("c"), a_}), 20);
  EXPECT_EQ(state_.puts, 1);
  EXPECT_EQ(state_.gets, 10);
}

TEST_F(ArtifactStoreTest, AFileThatIsTooLargeDoesNotStopOtherUploads) {
  state_.put_error = StoreError(kStoreLimitsSize, "413");
  EXPECT_EQ(Deliver(3, 1, {a_}), 3);
  state_.put_error = OkStatus();
  EXPECT_EQ(Deliver(3, 1, {b_}), 0);
  EXPECT_EQ(state_.puts, 2);
}

TEST_F(ArtifactStoreTest, ADamagedFileInTheCacheIsNotUploaded) {
  scratch_.Write("aaaaaa", "rotten");
  EXPECT_EQ(Deliver(1, 1, {a_}), 1);
  EXPECT_EQ(state_.puts, 0);
}

TEST_F(ArtifactStoreTest, AnArchiveIsUploadedAsSoonAsTheCacheHasGainedIt) {
  Must(RemoveTree(a_.path));
  EXPECT_EQ(Deliver(5, 1, {a_}), 5);
  EXPECT_EQ(state_.heads, 1);
  EXPECT_EQ(Deliver(5, 1, {Cached("aaaaaa")}), 0);
  EXPECT_EQ(state_.puts, 1);
}

TEST_F(ArtifactStoreTest, ADeadStoreCostsTheControllerAndOneNodeATimeOut) {
  state_.head_error = StoreError(kStoreIsSilent, "timed out");
  FailNodesWith(kStoreIsSilent);
  EXPECT_EQ(Deliver(50, 1, {a_, b_}), 100);
  EXPECT_EQ(state_.heads, 1);
  EXPECT_EQ(state_.puts, 0);
  EXPECT_EQ(state_.gets, 1);
}

TEST_F(ArtifactStoreTest, AStoreThatNoNodeReachesIsGivenUpAfterThree) {
  FailNodesWith(kStoreIsSilent);
  EXPECT_EQ(Deliver(50, 1, {a_, b_}), 100);
  EXPECT_EQ(state_.gets, 3);
}

TEST_F(ArtifactStoreTest, NodesBehindAFirewallDoNotTakeTheStoreFromTheOthers) {
  const auto began = ArtifactStore::Clock::now();
  EXPECT_EQ(Deliver(1, 1, {a_}), 0);
  for (int i = 0; i < 5; ++i)
    store_->NoteNodeTimedOut(std::to_string(i), began, StoreError(kStoreIsSilent, "no"));
  EXPECT_EQ(Deliver(5, 1, {a_}), 0);
}

TEST_F(ArtifactStoreTest, AMirrorThatOnlyNodesReachIsUsed) {
  state_.files[a_.sha256] = "aaaaaa";
  state_.head_error = StoreError(kStoreIsFailing, "no such host");
  EXPECT_EQ(Deliver(10, 1, {b_, a_}), 10);
  EXPECT_EQ(state_.gets, 12);
}

TEST_F(ArtifactStoreTest, AStoreThatHasRecoveredIsUsedAgain) {
  store_ = std::make_unique<ArtifactStore>(std::make_unique<ObjectsInMemory>(state_),
                                           std::chrono::seconds(0));
  state_.head_error = StoreError(kStoreIsSilent, "timed out");
  EXPECT_EQ(Deliver(1, 1, {a_}), 1);
  state_.head_error = OkStatus();
  EXPECT_EQ(Deliver(2, 1, {a_}), 0);
  EXPECT_EQ(state_.puts, 1);
}

TEST_F(ArtifactStoreTest, ADownloadIsResumedForAsLongAsItGetsFurther) {
  uint64_t received = 0;
  int useful_calls = 6;
  fetch_ = [&](auto&, auto& on_received) -> Status {
    ++state_.gets;
    RETURN_IF_ERROR(on_received(received));
    RETURN_IF_ERROR(on_received(received += useful_calls-- > 0 ? 1 << 20 : 1));
    return StoreError(kStoreIsSilent, "cut");
  };
  EXPECT_EQ(Deliver(1, 1, {a_}), 1);
  EXPECT_EQ(state_.gets, 7);
}

TEST_F(ArtifactStoreTest, AHostThatIsStoppedLeavesTheUploadToTheNext) {
  state_.put_error = absl::CancelledError("it was stopped");
  EXPECT_EQ(Deliver(1, 1, {a_}), 1);
  state_.put_error = OkStatus();
  EXPECT_EQ(Deliver(1, 1, {a_}), 0);
}

// The example in Amazon's "Authenticating Requests: Using Query Parameters".
TEST(StoreAnswer, ARedirectOfAnUploadIsNamedWithoutItsToken) {
  const StoreAnswer answer = {308, {{"location", "https://store.example.com/a?token=hunter2"}}};
  EXPECT_THAT(Said(answer.ToStatus()), AllOf(HasSubstr("redirects to https://store.example.com/a"),
                                             Not(HasSubstr("hunter2"))));
}

TEST(S3, SignsAsAmazonsExampleDoes) {
  const S3Call call = {"GET",
                       WebUrl{"https", false, "examplebucket.s3.amazonaws.com", 443, "/test.txt"}};
  S3Keys keys = {"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
  const auto sign = [&] {
    return SignS3Url(call, keys, "us-east-1", 1369353600, std::chrono::hours(24));
  };
  EXPECT_EQ(sign(),
            "https://examplebucket.s3.amazonaws.com/test.txt?X-Amz-Algorithm=AWS4-HMAC-SHA256"
            "&X-Amz-Credential=AKIAIOSFODNN7EXAMPLE%2F20130524%2Fus-east-1%2Fs3%2Faws4_request"
            "&X-Amz-Date=20130524T000000Z&X-Amz-Expires=86400&X-Amz-SignedHeaders=host"
            "&X-Amz-Signature=aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404");
  keys.session_token = "a+b/c=";
  EXPECT_THAT(sign(), HasSubstr("&X-Amz-Security-Token=a%2Bb%2Fc%3D&X-Amz-SignedHeaders"));
  keys = {};
  EXPECT_EQ(sign(), "https://examplebucket.s3.amazonaws.com/test.txt");
}

TEST(S3, FindsABucketsAddress) {
  unsetenv("AWS_ENDPOINT_URL");
  unsetenv("AWS_ENDPOINT_URL_S3");
  const auto folder = [](const std::string& url) {
    return Must(S3Settings::For(Must(StoreLocation::Parse(url)))).folder.WithoutSecrets();
  };
  EXPECT_EQ(folder("s3://b/x/y?region=eu-west-3"), "https://b.s3.eu-west-3.amazonaws.com/x/y/");
  EXPECT_EQ(folder("s3://a.b?region=eu-west-3"), "https://s3.eu-west-3.amazonaws.com/a.b/");
  EXPECT_EQ(folder("s3://b/x/?endpoint=http://s3.example.com:9000/"),
            "http://s3.example.com:9000/b/x/");
}

StatusOr<Inventory> InventoryWithStores(const std::string& name, const std::string& text) {
  const Scratch scratch;
  return Inventory::Load(scratch.Write(name, text));
}

TEST(StoreSetting, IsInheritedAndCanBeTurnedOff) {
  const auto hosts = Must(InventoryWithStores("inventory.yaml", R"(
defaults: {artifacts: "https://store.example.com/a"}
groups: {paris: {hosts: [a, b], artifacts: "s3://paris"}}
hosts: {b: {artifacts: none}, c: {}})"))
                         .hosts;
  EXPECT_EQ(hosts.at(0).artifacts, "s3://paris");
  EXPECT_EQ(hosts.at(1).artifacts, "");
  EXPECT_EQ(hosts.at(2).artifacts, "https://store.example.com/a");
}

TEST(StoreSetting, ComesFromAnsibleAndItsLoginBecomesNoLabel) {
  const Host host = Must(InventoryWithStores("hosts", R"([gpu]
a site=paris
[gpu:vars]
gpuform_artifacts=https://me:sesame@{{ site }}.example.com/x/?token=sesame
)"))
                        .hosts.at(0);
  EXPECT_EQ(host.artifacts, "https://me:sesame@paris.example.com/x/?token=sesame");
  EXPECT_EQ(StoreWithoutSecrets(host.artifacts), "https://paris.example.com/x");
  EXPECT_THAT(KeysOf(host.labels), ElementsAre("site"));
}

TEST(StoreSetting, AMistakeIsReportedWithItsLineAndWithoutItsPassword) {
  for (const char* url :
       {"store.example.com", "/srv/store", "ftp://example.com", "https://", "https://a b/",
        "https://example.com:99999", "https://me:ses/ame@example.com",
        "https://${site}.example.com", "s3://", "s3://key:sesame@bucket", "s3://b/../c",
        "s3://b?secret_key=sesame", "s3://b?endpoint=example.com",
        "s3://b?endpoint=https://me:sesame@example.com"}) {
    const std::string said = Said(
        InventoryWithStores("inventory.yaml", Format("hosts:\n  a: {{artifacts: \"{}\"}}\n", url)));
    EXPECT_THAT(said, AllOf(HasSubstr("inventory.yaml:2"), Not(HasSubstr("sesame")),
                            Not(HasSubstr("ses/ame"))))
        << url;
  }
}

}  // namespace
}  // namespace gpuform::controller

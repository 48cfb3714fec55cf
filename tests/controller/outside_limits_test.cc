// The limits in docs/limits.md on what mirrors, archives and nodes give.
#include <fcntl.h>

#include "common/json_limits.h"
#include "controller/adopt/image.h"
#include "controller/bundle/manifest.h"
#include "controller/sources/lock_file.h"
#include "controller/sources/source.h"
#include "controller/sources/wheel_archive.h"
#include "controller/watch/alerts.h"
#include "tests/limits.h"

namespace gpuform::controller {
namespace {

class InputLimitsOutsideDeathTest : public testing::Test {
 protected:
  static std::string Nested(size_t depth) {
    return std::string(depth, '[') + std::string(depth, ']');
  }

  template <typename Number>
  static std::string Bytes(Number number) {
    return {reinterpret_cast<const char*>(&number), sizeof number};
  }

  std::string Sparse(const std::string& name, off_t size) const {
    std::string path = scratch_.Write(name, "");
    EXPECT_EQ(truncate(path.c_str(), size), 0);
    return path;
  }

  void RefusesPage(const std::string& page, const std::string& said) const {
    const Address place = {ToUrl(scratch_.Write("index.html", page))};
    ExpectRefused([&] { return Said(ListFiles(place, "torch", true)); }, said);
  }

  std::string OfImage() {
    return Said(UnpackImage(scratch_.Path("image"), {}, scratch_.Path(), progress_));
  }

  // Its list of files starts at byte 1, and all that `list` does not fill is zeros.
  void RefusesWheel(const std::string& list, uint32_t length, const std::string& said) {
    const std::string path = Sparse("a.whl", 1);
    const Fd file = Must(OpenFile(path, O_WRONLY | O_APPEND));
    Must(WriteAll(file.get(), list, path));
    ASSERT_EQ(ftruncate(file.get(), 1 + length), 0);
    Must(WriteAll(file.get(), "PK\5\6" + std::string(8, '\0') + Bytes(length) + Bytes(1U), path));
    Wheel wheel = {.file = "a.whl", .address = {ToUrl(path)}};
    const Cache cache(scratch_.Path("cache"), progress_);
    ExpectRefused([&] { return Said(WheelArchive::Open(wheel, {}, cache)); }, said);
  }

  Scratch scratch_;
  Progress progress_{-1};
};

TEST_F(InputLimitsOutsideDeathTest, Json) {
  const std::string deep = Nested(500000);
  const std::string said = "nested more than 128 deep";
  RefusesPage(R"({"files": [{"url": "a", "yanked": )" + deep + "}]}", said);
  RefusesPage("{\"files\": [" + Repeated("{{}},", 5000000) + "1]}", "over 4000000 values");
  scratch_.Write("redistrib_13.0.1.json", "{\"a\": " + deep + "}");
  const Cache cache(scratch_.Path("cache"), progress_);
  ExpectRefused(
      [&] {
        return Said(NvidiaSource(scratch_.Path(), cache)->Find("13.0.1", *FindComponent("nvcc")));
      },
      said);
  scratch_.Write("image/manifest.json", deep);
  ExpectRefused([&] { return OfImage(); }, said);
  ExpectRefused([&] { return Said(DecodeManifest(deep)); }, said);

  EXPECT_EQ(Said(CheckJsonLimits("[" + Nested(127) + "," + Nested(127) + "]")), "ok");
  EXPECT_EQ(Said(CheckJsonLimits(R"(["\"", ")" + deep + "\"]")), "ok");
  EXPECT_THAT(Said(CheckJsonLimits(R"(["\\", "]", )" + Nested(128) + "]")), HasSubstr(said));
}

TEST_F(InputLimitsOutsideDeathTest, AnIndexPage) {
  RefusesPage(Repeated("<a href=torch-{0}.zip>", 100001), "lists over 100000 files of torch");
  // Below the limits, and so read; but not in quadratic time.
  RefusesPage("<a href=" + Repeated("&amp;", 2000000) + " data-requires-python=\"" +
                  Repeated("&gt;", 2000000) + "\">",
              "^ok$");
}

TEST_F(InputLimitsOutsideDeathTest, ABundlesNames) {
  const auto decode = [](const Strings& names) {
    Manifest manifest = {.playbook = names[0]};
    for (const std::string& name : names) manifest.files.push_back({.name = name, .link = "a"});
    return Said(DecodeManifest(EncodeManifest(manifest)));
  };
  ExpectRefused([&] { return decode({Repeated("a/", 2000000) + "f"}); }, "too long for a file");
  EXPECT_THAT(decode({"a", "a.b", "a/b/c"}), HasSubstr("'a/b/c' is below the file 'a'"));
  EXPECT_EQ(decode({"a", "a.b/c", "ab/c"}), "ok");
}

TEST_F(InputLimitsOutsideDeathTest, SizesOfFiles) {
  ExpectRefused([path = Sparse("a.lock", off_t{8} << 30)] { return Said(ReadLock(path)); },
                "larger than the limit of 64.0 MiB");
  Sparse("image/manifest.json", off_t{8} << 30);
  ExpectRefused([&] { return OfImage(); }, "manifest.json is too large");
}

TEST_F(InputLimitsOutsideDeathTest, AnImagesManifests) {
  const std::string index =
      R"({"manifests": [{"digest": "a:b"}], "x": ")" + std::string(8 << 20, 'a') + "\"}";
  for (const char* name : {"image/index.json", "image/blobs/a/b"}) scratch_.Write(name, index);
  // The tests' JSON parser is not optimised, and takes about 9 s for that much.
  ExpectRefused([&] { return OfImage(); }, "its manifests are over 64.0 MiB in all", 60);
  scratch_.Write("image/c", "{}");
  scratch_.Write("image/manifest.json", R"([{"Config": "c"}, {"Config": "c", "RepoTags": [)" +
                                            Repeated("\"{0}\",", 500000) + "\"\"]}]");
  ExpectRefused([&] { return OfImage(); }, "over 1000 tags");
}

TEST_F(InputLimitsOutsideDeathTest, AWheel) {
  RefusesWheel("", (256 << 20) + 1, "its list of files is over 256.0 MiB");
  const std::string member =
      "PK\1\2" + std::string(20, '\0') + Bytes(0xF0000000) + std::string(18, '\0');
  const std::string list = Join(Strings(9, member), "");
  RefusesWheel(list, list.size(), "it unpacks to over 32.0 GiB");
}

TEST(FleetState, WhatOneNodeSaysDoesNotPileUp) {
  const std::vector<Host> hosts = {{.name = "a"}};
  FleetState fleet_state(hosts, {});
  Alerts alerts({.grace = 1000});
  for (int round = 0; round < 3; ++round) {
    v1::NodeState state;
    state.mutable_report()->set_state(v1::Report::PENDING);
    for (int i = 0; i < 1500; ++i) {
      v1::Drift& drift = *state.add_drifts();
      drift.set_subject(Format("{} {}", round, i));
      drift.set_diagnosed(true);
      state.add_events()->set_number(round * 1500 + i);
    }
    state.mutable_events(1499)->set_summary(std::string(100000, 'a'));
    fleet_state.OnState(0, state, round);
    fleet_state.ForEach([](const Host&, const HostAssessment& condition) {
      EXPECT_EQ(condition.conditions.size(), 1000U);
    });
    alerts.Update(fleet_state, {}, round);
    EXPECT_EQ(alerts.unsent().size(), 1000U);
    const auto events = fleet_state.TakeChanges(false).events;
    ASSERT_EQ(events.size(), 1000U);
    EXPECT_EQ(events.back().event.summary, std::string(4096, 'a') + "...");
  }
}

}  // namespace
}  // namespace gpuform::controller

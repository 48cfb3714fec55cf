// Several `gpuform serve` on one PostgreSQL. The tests give them the time.
#include "common/report/json.h"
#include "controller/records/key_files.h"
#include "controller/watch/alert_queue.h"
#include "controller/watch/history_writer.h"
#include "controller/watch/reopening_database.h"
#include "controller/watch/rollout_feed.h"
#include "controller/watch/roster.h"
#include "controller/watch/serve_import.h"
#include "tests/controller/postgres_server.h"
#include "tests/controller/stored_rollouts.h"

namespace gpuform::controller::shared_serve_test {
namespace {

constexpr int64_t kWait = 60000;
constexpr int64_t kYear = int64_t{365} * 24 * 3600 * 1000;

std::vector<Host> HostsNamed(const Strings& names) {
  std::vector<Host> hosts;
  for (const std::string& name : names) hosts.push_back({.name = name});
  return hosts;
}

v1::NodeState Drifted(const std::string& summary) {
  v1::NodeState state;
  state.mutable_report()->set_state(v1::Report::VERIFIED);
  if (summary.empty()) return state;
  state.add_drifts()->set_summary(summary);
  state.mutable_drifts(0)->set_diagnosed(true);
  return state;
}

Strings KindsIn(ServeStore& store) {
  Strings kinds;
  for (const HostEvent& event : Must(store.Events("", 100))) kinds.push_back(event.kind);
  return kinds;
}

struct Settings {
  Strings hosts = {"a", "b"};
  std::string webhook = "hook";
  size_t keep_events = 100;
  int64_t grace = kYear;
};

// The parts of one process, without its threads.
struct Process {
  Process(const std::string& name, const RecordsPlace& place, const Settings& settings)
      : hosts(settings.hosts),
        fleet(HostsNamed(hosts), {}),
        store(Must(ServeStore::Open(place))),
        roster(ReopeningDatabase(place.url), {name, settings.webhook, kYear, settings.keep_events}),
        queue(*store, {{.grace = settings.grace}, settings.webhook, kWait}),
        history(fleet, *store, {kYear, settings.keep_events}, [](const HostEvent&) {}) {
    roster.SetHosts(hosts);
    roster.SetUnheard(hosts);
  }

  Strings hosts;
  FleetState fleet;
  std::unique_ptr<ServeStore> store;
  Roster roster;
  AlertQueue queue;
  HistoryWriter history;
  bool suspended = false;
  bool webhook_is_down = false;
};

class SharedServe : public ::testing::Test {
 protected:
  SharedServe() { scratch_.Write("records.key", RecordsKey::DerivedFrom("team").Pem()); }

  // Names are in the order in which the processes get their turns.
  Process& Start(const std::string& name, const Settings& settings = {}) {
    Process& process = processes_.try_emplace(name, name, place_, settings).first->second;
    process.roster.Beat(now_).IgnoreError();
    return process;
  }

  void Tell(const std::string& host, const StatusOr<v1::NodeState>& state) {
    for (auto& [name, process] : processes_) {
      const auto found = std::ranges::find(process.hosts, host);
      // No two processes hear it at the same moment.
      if (found != process.hosts.end())
        process.fleet.OnState(found - process.hosts.begin(), state, ++now_);
    }
  }

  // Lets so many seconds pass, and returns the messages that were sent.
  Strings RunFor(int seconds) {
    Strings sent;
    for (const int64_t end = now_ + int64_t{1000} * seconds; now_ < end; now_ += 4000) {
      for (auto& [name, process] : processes_) {
        if (!process.suspended) TakeTurn(name, process, sent);
      }
    }
    return sent;
  }

  void TakeTurn(const std::string& name, Process& process, Strings& sent) {
    process.roster.SetUnheard(process.fleet.UnheardHosts());
    process.roster.Beat(now_).IgnoreError();
    const Duties duties = process.roster.DutiesAt(now_);
    if (duties.confirmed) Must(process.history.Write(duties, true, now_));
    process.queue.Update(process.fleet, {}, duties, now_, now_);
    while (const auto body = process.webhook_is_down ? std::nullopt : process.queue.Next()) {
      const Json json = Json::parse(*body);
      sent.push_back(Format("{}: {} {}{}", name, json["status"].get<std::string>(),
                            json["summary"].get<std::string>(),
                            json.contains("may_repeat") ? ", may repeat" : ""));
      if (json.contains("repeat")) sent.back() += ", a repeat";
      if (json["status"] == "resolved") {
        open_ids_.erase(json["alert"].get<std::string>());
      } else {
        open_ids_.insert(json["alert"].get<std::string>());
      }
      process.queue.Pop();
    }
  }

  PostgresServer server_;
  const Scratch scratch_;
  const RecordsPlace place_ = {scratch_.Path(), server_.url()};
  int64_t now_ = 50 * kYear;
  std::map<std::string, Process> processes_;
  // The alerts that stand, as the webhook sees it.
  std::set<std::string> open_ids_;
};

TEST_F(SharedServe, TheJuniorTakesOverWhatTheSeniorLeftUndone) {
  Process& senior = Start("1");
  Process& junior = Start("2");
  Tell("a", Drifted("x"));
  EXPECT_THAT(RunFor(40), ElementsAre("1: firing x"));
  senior.webhook_is_down = true;
  Tell("b", Drifted("y"));
  EXPECT_THAT(RunFor(8), IsEmpty());

  senior.suspended = true;
  Tell("a", Drifted(""));
  Tell("b", Status(Unavailable("it is down")));
  EXPECT_THAT(RunFor(12), IsEmpty());
  EXPECT_THAT(KindsIn(*junior.store), IsEmpty());
  EXPECT_THAT(RunFor(12), ElementsAre("2: firing y", "2: resolved x"));

  // It wakes with a message in hand, before its next beat.
  senior.queue.Update(senior.fleet, {}, senior.roster.DutiesAt(now_), now_, now_);
  EXPECT_EQ(senior.queue.Next(), std::nullopt);
  senior.suspended = senior.webhook_is_down = false;
  EXPECT_THAT(RunFor(20), IsEmpty());

  Must(junior.roster.Leave());
  junior.suspended = true;
  Tell("b", Drifted(""));
  EXPECT_THAT(RunFor(4), ElementsAre("1: resolved y"));
  EXPECT_THAT(KindsIn(*senior.store), ElementsAre("reachable", "unreachable"));
}

TEST_F(SharedServe, EachHostAndEachWebhookIsServedOnce) {
  Start("1", {.hosts = {"a", "b", "c"}, .webhook = ""});
  Start("2", {.hosts = {"a", "b"}});
  Start("3", {.hosts = {"b", "c"}});
  Start("4", {.hosts = {"a"}, .webhook = "another"});
  Tell("a", Drifted("x"));
  Tell("b", Drifted("y"));
  Tell("c", Drifted("z"));
  processes_.at("1").webhook_is_down = true;
  EXPECT_THAT(RunFor(40), ::testing::UnorderedElementsAre("2: firing x", "2: firing y",
                                                          "2: firing z", "4: firing x"));
  Tell("c", Drifted(""));
  EXPECT_THAT(RunFor(20), ElementsAre("2: resolved z"));
}

TEST_F(SharedServe, AMessageInFlightSurvivesAnothersWrite) {
  Process& sender = Start("1", {.hosts = {"a"}});
  Process& other = Start("2", {.hosts = {"b"}});
  RunFor(4);
  Tell("a", Drifted("x"));
  sender.queue.Update(sender.fleet, {}, sender.roster.DutiesAt(now_), now_, now_);
  ASSERT_NE(sender.queue.Next(), std::nullopt);
  Tell("b", Drifted("y"));
  other.queue.Update(other.fleet, {}, other.roster.DutiesAt(now_), now_, now_);
  sender.queue.Pop();
  EXPECT_THAT(RunFor(20), ElementsAre("1: firing y"));
}

TEST_F(SharedServe, AnOutageDelaysAlertsAndDeposesNobody) {
  // The junior is the first to reach the database when that is back.
  Process& senior = Start("2");
  Start("1");
  RunFor(4);
  server_.Do("stop");
  Tell("a", Drifted("x"));
  Tell("b", Status(Unavailable("it is down")));
  EXPECT_THAT(RunFor(56), IsEmpty());
  EXPECT_THAT(RunFor(200), ElementsAre("2: firing x, may repeat"));
  server_.Do("start");
  EXPECT_THAT(RunFor(40), IsEmpty());
  EXPECT_THAT(KindsIn(*senior.store), ElementsAre("unreachable"));

  // The senior is lost along with the database.
  server_.Do("stop");
  senior.suspended = true;
  Tell("a", Drifted(""));
  EXPECT_THAT(RunFor(290), IsEmpty());
  EXPECT_THAT(RunFor(20), ElementsAre("1: resolved x, may repeat"));
}

TEST_F(SharedServe, OneThatStartsWithoutTheDatabaseAlertsAndLaterResolvesTheOldAlerts) {
  Process& first = Start("1");
  Tell("a", Drifted("x"));
  EXPECT_THAT(RunFor(4), ElementsAre("1: firing x"));
  Must(first.roster.Leave());
  first.suspended = true;
  server_.Do("stop");
  Start("2");
  Tell("a", Drifted(""));
  Tell("b", Drifted("y"));
  EXPECT_THAT(RunFor(70), ElementsAre("2: firing y, may repeat"));
  server_.Do("start");
  EXPECT_THAT(RunFor(20), ElementsAre("2: resolved x"));
}

TEST_F(SharedServe, AHostFallsToTheOneThatHearsItAndIsSilentOnlyIfNoneDoes) {
  Process& senior = Start("1", {.hosts = {"a"}, .grace = 40000});
  Process& junior = Start("2", {.hosts = {"a"}, .grace = 40000});
  Start("3", {.hosts = {"a"}, .webhook = ""}).webhook_is_down = true;
  Tell("a", Drifted(""));
  senior.fleet.OnState(0, Status(Unavailable("no route")), now_);
  EXPECT_THAT(RunFor(60), IsEmpty());
  junior.fleet.OnState(0, Drifted("x"), now_);
  EXPECT_THAT(RunFor(8), ElementsAre("1: firing x"));

  // They keep to that through a short outage.
  server_.Do("stop");
  junior.fleet.OnState(0, Drifted(""), now_);
  EXPECT_THAT(RunFor(44), IsEmpty());
  junior.fleet.OnState(0, Drifted("y"), now_);
  server_.Do("start");
  EXPECT_THAT(RunFor(16), ElementsAre("1: resolved x", "1: firing y"));

  // The silence counts from when the last one with this webhook lost it.
  junior.fleet.OnState(0, Status(Unavailable("it is down")), now_);
  EXPECT_THAT(RunFor(36), IsEmpty());
  EXPECT_THAT(RunFor(12), ElementsAre("1: firing the agent is silent"));
  junior.fleet.OnState(0, Drifted("y"), now_);
  EXPECT_THAT(RunFor(8), ElementsAre("1: resolved the agent is silent"));
}

TEST_F(SharedServe, AFaultThatComesAndGoesWithinAnOutageIsStillSent) {
  Start("1", {.hosts = {"a"}});
  Start("2", {.hosts = {"a", "b"}});
  RunFor(4);
  server_.Do("stop");
  Tell("a", Drifted("x"));
  Tell("b", Drifted("y"));
  EXPECT_THAT(RunFor(36), IsEmpty());
  Tell("a", Drifted(""));
  Tell("b", Drifted(""));
  EXPECT_THAT(RunFor(4), IsEmpty());
  server_.Do("start");
  EXPECT_THAT(RunFor(20), ::testing::UnorderedElementsAre("1: firing x", "1: resolved x",
                                                          "1: firing y", "1: resolved y"));
  EXPECT_THAT(open_ids_, IsEmpty());
}

TEST_F(SharedServe, ARestartInAnOutageCarriesOnWhatWasSentOrHeld) {
  Process& stopped = Start("1");
  RunFor(4);
  server_.Do("stop");
  stopped.suspended = true;
  Process& restarted = Start("2");
  Tell("a", Drifted("x"));
  EXPECT_THAT(RunFor(70), ElementsAre("2: firing x, may repeat"));
  restarted.webhook_is_down = true;
  Tell("b", Drifted("y"));
  RunFor(4);
  Tell("b", Drifted(""));
  server_.Do("start");
  RunFor(32);
  restarted.webhook_is_down = false;
  EXPECT_THAT(RunFor(20), ElementsAre("2: firing y", "2: resolved y"));
  Tell("a", Drifted(""));
  EXPECT_THAT(RunFor(4), ElementsAre("2: resolved x"));
  EXPECT_THAT(open_ids_, IsEmpty());
}

TEST_F(SharedServe, OneWithNoPeerMarksWhatItHasNotStored) {
  Start("1");
  RunFor(4);
  server_.Do("stop");
  Tell("a", Drifted("x"));
  EXPECT_THAT(RunFor(12), ElementsAre("1: firing x, may repeat"));
}

TEST_F(SharedServe, OfTwoIdsForOneCauseOneGoesOnAndTheOtherIsResolved) {
  Start("1");
  Start("2");
  RunFor(4);
  server_.Do("stop");
  Tell("a", Drifted("x"));
  EXPECT_THAT(RunFor(320), ElementsAre("1: firing x, may repeat", "2: firing x, may repeat"));
  server_.Do("start");
  EXPECT_THAT(RunFor(20), ElementsAre("1: resolved x, a repeat"));
  EXPECT_EQ(open_ids_.size(), 1U);
  Tell("a", Drifted(""));
  EXPECT_THAT(RunFor(8), ElementsAre("1: resolved x"));
  EXPECT_THAT(open_ids_, IsEmpty());
}

TEST(UnsavedEvents, OnlyTheNewestAreKeptThoughNothingTriesToStoreThem) {
  FleetState fleet(HostsNamed({"a"}), {});
  v1::NodeState state = Drifted("");
  for (int at = 1; at <= 1000; ++at) state.add_events();
  for (int round = 0; round < 101; ++round) {
    for (int i = 0; i < 1000; ++i) state.mutable_events(i)->set_at((round * 1000) + i);
    fleet.OnState(0, state, 1);
  }
  const std::vector<ServeStore::Event> events = fleet.TakeChanges(false).events;
  ASSERT_EQ(events.size(), 100000U);
  EXPECT_EQ(events.front().event.at, 1000);
}

TEST_F(SharedServe, ADatabaseThatIsMadeAnewRepeatsNoAlert) {
  Start("1");
  Start("2");
  Tell("a", Drifted("x"));
  EXPECT_THAT(RunFor(8), ElementsAre("1: firing x"));
  Must(ReopeningDatabase(server_.url())->Execute("DROP OWNED BY gpuform"));
  EXPECT_THAT(RunFor(4), IsEmpty());
  // Each connection fails once, and then makes the tables again.
  for (auto& [name, process] : processes_) process.store->Events("", 1).IgnoreError();
  EXPECT_THAT(RunFor(20), IsEmpty());
  Tell("a", Drifted(""));
  EXPECT_THAT(RunFor(8), ElementsAre("1: resolved x"));
}

TEST_F(SharedServe, NoneDeletesWhatAnotherKeeps) {
  Process& senior = Start("1", {.keep_events = 1});
  Start("2", {.keep_events = 3});
  for (int round = 0; round < 2; ++round) {
    Tell("a", Status(Unavailable("it is down")));
    Tell("a", Drifted(""));
  }
  RunFor(4);
  EXPECT_THAT(KindsIn(*senior.store), ElementsAre("reachable", "unreachable", "reachable"));
}

TEST_F(SharedServe, AnImportBringsTheHistoryAndTheAlertsThatStand) {
  EXPECT_EQ(Must(ImportServeFile(scratch_.Path(), place_)), 0U);
  Process alone("alone", {scratch_.Path()}, {});
  alone.fleet.OnState(0, Drifted("x"), now_);
  alone.fleet.OnState(1, Status(Unavailable("it is down")), now_);
  Must(alone.history.Write({}, true, now_));
  alone.queue.Update(alone.fleet, {}, {}, now_, now_);
  alone.queue.Pop();
  EXPECT_EQ(Must(ImportServeFile(scratch_.Path(), place_)), 1U);
  EXPECT_EQ(Must(ImportServeFile(scratch_.Path(), place_)), 0U);

  Process& shared = Start("1");
  EXPECT_EQ(Must(shared.store->Hosts({"a"}))["a"].last_message, Drifted("x").SerializeAsString());
  Tell("a", Drifted("x"));
  Tell("b", Status(Unavailable("it is down")));
  EXPECT_THAT(RunFor(8), IsEmpty());
  EXPECT_THAT(KindsIn(*shared.store), ElementsAre("unreachable"));
  Tell("a", Drifted(""));
  EXPECT_THAT(RunFor(4), ElementsAre("1: resolved x"));
}

TEST_F(SharedServe, BothStoresKeepHostsAndEventsAlike) {
  constexpr int kEvents = 10500;
  std::vector<ServeStore::Event> events;
  for (int at = 1; at <= kEvents; ++at)
    events.push_back({{at, at % 2 == 0 ? "a" : "it's", "drifted", std::string("\0?1", 3)}, 1});
  for (const RecordsPlace& place : {place_, RecordsPlace{scratch_.Path()}}) {
    const auto store = Must(ServeStore::Open(place));
    Must(store->Save({{"a", v1::Report::VERIFIED, 1, 20000, "message"}}, events));
    Must(store->Save({{"a", v1::Report::UNREACHABLE, 2, 0, ""}}, {events[0]}));
    const ServeStore::KnownHost host = Must(store->Hosts({"a", "absent"})).at("a");
    EXPECT_EQ(Format("{} {} {}", host.since, host.heard_at, host.last_message), "2 20000 message");
    EXPECT_EQ(Must(store->Events("", 2 * size_t{kEvents})).size(), events.size());
    EXPECT_EQ(Must(store->LoadRetentionClock(0)).time, 20000);

    Must(store->Prune(3, 3, {7, 8, 9}));
    EXPECT_EQ(Must(store->Events("", 100)).size(), 3U);
    const std::vector<HostEvent> left = Must(store->Events("it's", 100));
    ASSERT_EQ(left.size(), 1U);
    EXPECT_EQ(left[0].at, kEvents - 1);
    EXPECT_EQ(left[0].summary, events[0].event.summary);
    EXPECT_EQ(Must(store->LoadRetentionClock(0)).gap_age, 9);
  }
}

TEST_F(SharedServe, AReportIsSealedAndAProcessWithoutTheKeyDoesWithout) {
  const auto keyless = Must(ServeStore::Open({scratch_.Path("viewer"), place_.url}));
  const auto keyed = Must(ServeStore::Open(place_));
  Must(keyed->Save({{.name = "a", .last_message = kStoredSecret}}, {}));
  Must(keyless->Save({{.name = "a", .since = 5, .last_message = kStoredSecret}}, {}));
  EXPECT_EQ(Must(keyed->Hosts({"a"}))["a"].last_message, kStoredSecret);
  EXPECT_EQ(Must(keyless->Hosts({"a"}))["a"].last_message, "");
  EXPECT_EQ(Must(keyless->Hosts({"a"}))["a"].since, 5);
  const std::string plain = "SELECT count(*) FROM serve_told WHERE position(?1 IN record) > 0";
  EXPECT_EQ(Must(ReopeningDatabase(place_.url)->Number(plain, {kStoredSecret})), 0U);
}

TEST_F(SharedServe, TheFeedRereadsARolloutOnlyWhenItOrItsControllerChanges) {
  for (const RecordsPlace& place : {place_, RecordsPlace{scratch_.Path()}}) {
    int renderings = 0;
    RolloutFeed feed(place, [&](const Rollout& rollout, bool live) {
      ++renderings;
      return Format("{} {}", rollout.id, live);
    });
    // The feed rests after each reading.
    const auto await = [&](const std::string& json) {
      for (int tries = 0; tries < 6000 && feed.CurrentJson() != json; ++tries) {
        Must(feed.Refresh());
        usleep(10000);
      }
      EXPECT_EQ(feed.CurrentJson(), json);
    };
    Must(feed.Refresh());
    EXPECT_THAT(Must(feed.History("", 10)), IsEmpty());
    {
      RolloutStore store = Must(RolloutStore::Open(place));
      Rollout rollout = RolloutWithSecrets();
      rollout.schedule.hosts[1].phase = Phase::kSwitching;
      CreatedIn(store, rollout);
      Must(store.Record("key", LineFor("gpu1", 2)));
      await("1 true");
      EXPECT_THAT(feed.MovingHosts(), ElementsAre("gpu1"));
      EXPECT_EQ(Must(feed.History("gpu1", 10)).size(), 1U);
      EXPECT_THAT(Must(feed.History("gpu0", 10)), IsEmpty());
      for (int poll = 0; poll < 20; ++poll, usleep(10000)) EXPECT_FALSE(Must(feed.Refresh()));
    }
    await("1 false");
    EXPECT_THAT(feed.MovingHosts(), IsEmpty());
    EXPECT_EQ(renderings, 2);
  }
}

}  // namespace
}  // namespace gpuform::controller::shared_serve_test

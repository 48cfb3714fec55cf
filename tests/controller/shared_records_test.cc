// What only the shared database has: outages, leases that lapse, sealing and imports.
#include <thread>

#include "controller/records/key_files.h"
#include "controller/records/postgres.h"
#include "controller/records/postgres_connection.h"
#include "controller/transport/authority.h"
#include "tests/controller/postgres_server.h"
#include "tests/controller/stored_rollouts.h"

namespace gpuform::controller {
namespace {

class SharedRecords : public testing::Test {
 protected:
  // Each of them has a key, and no two the same.
  SharedRecords() {
    for (const char* user : {"alice", "bob", "stranger"})
      scratch_.Write(RecordsKeyFile(user), RecordsKey::DerivedFrom(user).Pem());
  }

  RolloutStore Open(const std::string& user = "alice",
                    std::chrono::milliseconds lease_time = kLeaseTime) const {
    return Must(RolloutStore::Open({scratch_.Path(user), server_.url()}, lease_time));
  }
  // A controller that is as good as frozen: its first renewal is hours away.
  RolloutStore OpenFrozen() const { return Open("alice", std::chrono::days(1)); }
  void AsAdmin(const std::string& statement) const {
    Must(Must(ConnectToPostgres(server_.AdminUrl()))->Execute(statement));
  }
  void LetLeasesLapse() const {
    AsAdmin("UPDATE leases SET renewed_at = renewed_at - 60000");
    AsAdmin("UPDATE server_runs SET first_seen = first_seen - 60000");
  }

  Scratch scratch_;
  PostgresServer server_;
};

TEST_F(SharedRecords, AControllerThatWasReplacedCanWriteNothingMore) {
  RolloutStore frozen = OpenFrozen();
  Rollout rollout = CreatedIn(frozen);
  RolloutStore other = Open();
  LetLeasesLapse();
  EXPECT_FALSE(Must(other.IsLive(1)));
  EXPECT_EQ(Said(frozen.Save(rollout)), "ok") << "nobody has relied on the lapse";
  EXPECT_TRUE(Must(other.IsLive(1)));

  LetLeasesLapse();
  ASSERT_TRUE(Must(other.Control(1)));
  rollout.schedule.hosts[0].phase = Phase::kDraining;
  rollout::Entry line = LineFor("gpu0", 1);
  line.set_rollout(1);
  for (const Status& write :
       {frozen.Save(rollout), frozen.Record("key", line), frozen.SetControlRequest(1, {})})
    EXPECT_EQ(IdOf(write), Name(FindingId::kRolloutLease));
  EXPECT_FALSE(frozen.MayAct(1));
  EXPECT_LT(frozen.Epoch(1), other.Epoch(1));
  EXPECT_EQ(Must(other.Load(1)).schedule.hosts[0].phase, Phase::kQueued);
  EXPECT_THAT(LinesIn(other.History(EveryHost, 9)), IsEmpty());
}

TEST_F(SharedRecords, WhoeverReliesOnALapseTakesTheLeaseAway) {
  RolloutStore frozen = OpenFrozen();
  const Rollout edited = CreatedIn(frozen);
  const Rollout idle = CreatedIn(frozen);
  Rollout switching = RolloutWithSecrets();
  switching.schedule.hosts[0].phase = Phase::kSwitching;
  switching = CreatedIn(frozen, switching);
  LetLeasesLapse();

  RolloutStore other = Open();
  Must(other.Save(edited));
  EXPECT_THAT(Must(other.HostsOutForOthers(CreatedIn(other).id)), IsEmpty());
  EXPECT_EQ(IdOf(frozen.Save(edited)), Name(FindingId::kRolloutLease));
  EXPECT_EQ(IdOf(frozen.Save(switching)), Name(FindingId::kRolloutLease));
  EXPECT_EQ(Said(frozen.Save(idle)), "ok");
}

TEST_F(SharedRecords, AfterAStallTheOthersGetTimeToRenew) {
  RolloutStore stalled = OpenFrozen();
  Rollout switching = RolloutWithSecrets();
  switching.schedule.hosts[0].phase = Phase::kSwitching;
  switching = CreatedIn(stalled, switching);
  constexpr std::chrono::seconds kShortLease{4};
  RolloutStore waiting = Open("alice", kShortLease);
  const uint32_t own = CreatedIn(waiting).id;
  ASSERT_EQ(Must(waiting.HostsOutForOthers(own)).size(), 1U);
  std::this_thread::sleep_for(kShortLease * 3 / 4);
  LetLeasesLapse();
  EXPECT_EQ(Must(waiting.HostsOutForOthers(own)).size(), 1U);
  EXPECT_EQ(Said(stalled.Save(switching)), "ok");
}

TEST_F(SharedRecords, ARenewalTellsALiveControllerFromOneThatWasJustKilled) {
  RolloutStore running = Open();
  RolloutStore killed = OpenFrozen();
  const uint32_t live = CreatedIn(running).id;
  const uint32_t dead = CreatedIn(killed).id;
  EXPECT_TRUE(Must(Open().IsProvenLive(live)));

  AsAdmin("UPDATE server_runs SET first_seen = 0");
  AsAdmin(Format("UPDATE leases SET renewed_at = renewed_at - 4000 WHERE number = {}", dead));
  int told = 0;
  EXPECT_FALSE(Must(Open().IsProvenLive(dead, [&](std::chrono::seconds) {
    ++told;
    LetLeasesLapse();
  })));
  EXPECT_EQ(told, 1);
}

TEST_F(SharedRecords, AnOutageLosesNeitherRecordsNorLeases) {
  RolloutStore store = OpenFrozen();
  const Rollout rollout = CreatedIn(store);
  RolloutStore watcher = Open();
  for (const char* outage : {"stop", "crash"}) {
    // As if the outage took a minute.
    LetLeasesLapse();
    server_.Do(outage);
    const Status saved = store.Save(rollout);
    EXPECT_TRUE(absl::IsUnavailable(saved));
    EXPECT_EQ(IdOf(saved), Name(FindingId::kRecordsUnreachable));
    EXPECT_EQ(IdOf(RolloutStore::Open({scratch_.Path(), server_.url()}).status()), IdOf(saved));
    server_.Do("start");
    // The watcher never saw the server go.
    EXPECT_TRUE(Must(watcher.IsLive(1))) << outage;
    EXPECT_FALSE(Must(watcher.Control(1))) << outage;
    EXPECT_TRUE(Must(watcher.Load(1)).schedule == rollout.schedule);
    EXPECT_EQ(Said(store.Save(rollout)), "ok");
  }
}

TEST_F(SharedRecords, ATransactionThatLosesItsConnectionStoresNothing) {
  RolloutStore store = Open();
  const Status stored = store.Atomically([&] {
    Must(store.Record("before", LineFor("a", 1)));
    server_.Do("restart");
    EXPECT_FALSE(store.Record("lost", LineFor("a", 2)).ok());
    EXPECT_FALSE(store.Record("after", LineFor("a", 3)).ok());
    return OkStatus();
  });
  EXPECT_EQ(IdOf(stored), Name(FindingId::kRecordsUnreachable));
  EXPECT_THAT(LinesIn(store.History(EveryHost, 9)), IsEmpty());
  // The key that the lost transaction chose is given to the database again.
  CreatedIn(store);
  EXPECT_EQ(IdOf(Open("bob").RequireKey()), Name(FindingId::kRecordsKey));
}

TEST_F(SharedRecords, ASilentServerIsGivenUp) {
  RolloutStore store = Open();
  server_.Do("freeze");
  std::jthread newcomer([&] {
    EXPECT_EQ(IdOf(ConnectToPostgres(server_.url()).status()),
              Name(FindingId::kRecordsUnreachable));
  });
  EXPECT_THAT(Said(store.LatestId()), HasSubstr("is out of reach: it gave no answer"));
  newcomer.join();
  server_.Do("thaw");
  EXPECT_EQ(Said(store.LatestId()), "ok");
}

TEST_F(SharedRecords, AFrozenWriterLosesTheWriteLock) {
  RolloutStore frozen = Open();
  RolloutStore other = Open();
  const Status stalled = frozen.Atomically([&] {
    Must(frozen.SavePolicy("frozen", {}));
    return other.Atomically([&] { return other.SavePolicy("other", {}); });
  });
  EXPECT_EQ(IdOf(stalled), Name(FindingId::kRecordsUnreachable));
  EXPECT_TRUE(Must(frozen.PolicyOf("other")).has_value());
  EXPECT_FALSE(Must(frozen.PolicyOf("frozen")).has_value());
}

TEST_F(SharedRecords, WhatCannotWorkIsNamedWithoutThePassword) {
  const std::string socket = server_.url().substr(server_.url().find('?'));
  const auto refusal = [&](const std::string& url) {
    const Status opened = OpenSharedDatabase(url).status();
    EXPECT_EQ(IdOf(opened), Name(FindingId::kRecordsUnusable)) << Said(opened);
    EXPECT_THAT(Said(opened), Not(HasSubstr(kStoredSecret)));
    return Said(opened);
  };
  EXPECT_THAT(refusal("mysql://a:hunter2@/d?e=f"), HasSubstr("not a PostgreSQL URL"));
  EXPECT_THAT(refusal("postgresql://a:hunter2%zz@/d" + socket), HasSubstr("malformed"));
  EXPECT_THAT(refusal("postgresql://a:x@hunter2@/d"), HasSubstr("write @ as %40"));
  EXPECT_THAT(refusal("postgresql://:1/hunter2@/d" + socket), HasSubstr("has an @"));
  EXPECT_THAT(refusal("postgresql://:hunter2/d" + socket), HasSubstr("not a number"));
  EXPECT_THAT(refusal("postgresql://nobody:hunter2@/gpuform" + socket), HasSubstr("\"nobody\""));
  EXPECT_THAT(refusal("postgresql://gpuform:hunter2@/typo" + socket), HasSubstr("\"typo\""));
  AsAdmin("CREATE ROLE guest LOGIN");
  EXPECT_THAT(refusal(server_.url() + "&user=guest"), HasSubstr("the database's owner"));
  AsAdmin("CREATE TABLE history (of text)");
  EXPECT_THAT(refusal(server_.url()), HasSubstr("a schema, of its own"));

  AsAdmin("DROP TABLE history");
  Open();
  AsAdmin("UPDATE gpuform_schema SET version = version + 1");
  EXPECT_EQ(IdOf(OpenSharedDatabase(server_.url()).status()), Name(FindingId::kStateNewer));
}

TEST_F(SharedRecords, ALoginWithASchemaOfItsOwnDoesNotBeginOtherRecords) {
  AsAdmin("CREATE ROLE carol LOGIN IN ROLE gpuform");
  AsAdmin("CREATE SCHEMA carol AUTHORIZATION carol");
  Must(OpenSharedDatabase(server_.url() + "&user=carol"));
  EXPECT_THAT(Said(OpenSharedDatabase(server_.url())), HasSubstr("in the schema carol"));
}

TEST_F(SharedRecords, ASecondServerTellsARefusalFromAnOutage) {
  const std::string both = Join(Split(server_.url(), "="), "=/no/primary,");
  const Status refused = ConnectToPostgres(both + "&user=nobody").status();
  EXPECT_EQ(IdOf(refused), Name(FindingId::kRecordsUnusable));
  EXPECT_THAT(Said(refused), AllOf(HasSubstr("/no/primary"), HasSubstr("\"nobody\"")));

  AsAdmin("ALTER ROLE gpuform SET default_transaction_read_only = on");
  EXPECT_EQ(IdOf(ConnectToPostgres(both + "&target_session_attrs=read-write").status()),
            Name(FindingId::kRecordsUnreachable));
}

TEST_F(SharedRecords, AConnectionThatHasIdledIsNotReliedOn) {
  const auto keeps_its_session = [&](std::chrono::milliseconds max_idle) {
    PostgresConnection connection = Must(PostgresConnection::For(server_.url(), max_idle));
    Must(connection.Connect());
    Must(connection.ExecuteScript("CREATE TEMPORARY TABLE mine ()"));
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    Must(connection.Connect());
    return connection.ExecuteScript("TABLE mine").ok();
  };
  EXPECT_TRUE(keeps_its_session(std::chrono::hours(1)));
  EXPECT_FALSE(keeps_its_session(std::chrono::milliseconds(1)));
}

TEST_F(SharedRecords, AnImportKeepsALongerRetentionUnlessTheTeamChoseAShortOne) {
  RolloutStore shared = Open();
  RolloutStore folder = Must(RolloutStore::Open({scratch_.Path("folder")}));
  Must(folder.SetRetention(std::nullopt));
  Must(shared.Import(folder));
  EXPECT_FALSE(Must(shared.Retention()).has_value());
  Must(shared.SetRetention(std::chrono::days(90)));
  Must(shared.Import(folder));
  EXPECT_TRUE(Must(shared.Retention()) == std::chrono::days(90));
}

TEST_F(SharedRecords, SecretsAreSealedAndWatchingOrPausingNeedsNoKey) {
  {
    RolloutStore alice = Open();
    CreatedIn(alice);
    Must(alice.Record("key", LineFor("gpu0", 1)));
  }
  const auto sql = Must(ConnectToPostgres(server_.url()));
  size_t names = 0;
  const auto search = [&](const Sql::Row& row) {
    for (const std::string_view column : row) {
      EXPECT_FALSE(StrContains(column, kStoredSecret));
      names += StrContains(column, "gpu0") ? 1 : 0;
    }
    return OkStatus();
  };
  Must(sql->Execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", {},
                    [&](const Sql::Row& table) {
                      return sql->Execute(Format("SELECT * FROM {}", table[0]), {}, search);
                    }));
  EXPECT_GT(names, 0U) << "the search finds what is plain";

  RolloutStore bob = Open("bob");
  EXPECT_THAT(Said(bob.Load(1)), HasSubstr(RecordsKeyFile(scratch_.Path("alice"))));
  EXPECT_EQ(Must(bob.History(EveryHost, 1)).at(0).error(), kSealedText);
  Rollout seen = Must(bob.Peek(1));
  EXPECT_EQ(seen.schedule.hosts[0].why, kSealedText);
  EXPECT_THAT(seen.members[0].address().before(), IsEmpty());
  EXPECT_EQ(IdOf(bob.Save(seen)), Name(FindingId::kRecordsKey));
  seen.schedule.reason = "bob paused it";
  Must(bob.Save(seen, {.head = true}));

  scratch_.Write("bob/records.key", Must(ReadFile(RecordsKeyFile(scratch_.Path("alice")))));
  const Rollout loaded = Must(bob.Load(1));
  EXPECT_EQ(loaded.schedule.reason, "bob paused it");
  EXPECT_THAT(loaded.members[0].address().before(), ElementsAre(kStoredSecret));
}

TEST_F(SharedRecords, WhatAResumerWouldRunCannotBeAltered) {
  RolloutStore store = Open();
  for (int i = 0; i < 4; ++i) CreatedIn(store);
  const auto sql = Must(ConnectToPostgres(server_.url()));
  AsAdmin("UPDATE requests SET record = record || 'x'::bytea WHERE rollout = 1");
  AsAdmin(
      "UPDATE members SET sealed = (SELECT sealed FROM members WHERE rollout = 2 AND position = 1) "
      "WHERE rollout = 2");
  EXPECT_EQ(IdOf(store.Load(1).status()), Name(FindingId::kStateCorrupt));
  EXPECT_EQ(IdOf(store.Load(2).status()), Name(FindingId::kStateCorrupt));

  rollout::Member forged;
  forged.mutable_address()->add_after("/bin/forged");
  Must(sql->Execute("UPDATE members SET record = ?1, sealed = NULL WHERE rollout = 3",
                    {forged.SerializeAsString()}));
  EXPECT_THAT(Must(store.Peek(3)).members[0].address().after(), IsEmpty());
  EXPECT_EQ(IdOf(store.Load(3).status()), Name(FindingId::kStateCorrupt));

  rollout::Order order = Must(store.Load(4)).order;
  order.set_ssh_config("/tmp/forged");
  Must(sql->Execute("UPDATE rollouts SET asked = ?1 WHERE id = 4", {order.SerializeAsString()}));
  EXPECT_EQ(Must(store.Load(4)).order.ssh_config(), "");
}

TEST_F(SharedRecords, TheKeyComesWithAnOperatorsCertificateAndNoOther) {
  const Authority authority(scratch_.Path("holder"));
  Must(authority.Create());
  for (const char* role : {kOperatorRole, kViewerRole, kNodeRole}) {
    const std::string folder = scratch_.Path(role) + "/tls";
    Must(authority.Issue({"someone", role}, folder));
    EXPECT_EQ(Said(Credentials::Load(folder)), "ok");
  }
  // A controller with no key must not make one up, and so lock the others out.
  EXPECT_THAT(Said(Open("new CI job").RequireKey()), HasSubstr("gpuform init"));
  EXPECT_THAT(Said(Open(kViewerRole).RequireKey()), HasSubstr("Ask for a new one"));
  RolloutStore colleague = Open(kOperatorRole);
  CreatedIn(colleague);
  EXPECT_EQ(Said(Open("holder").Load(1)), "ok");
  EXPECT_EQ(IdOf(Open(kViewerRole).RequireKey()), Name(FindingId::kRecordsKey));
  EXPECT_EQ(IdOf(Open(kNodeRole).RequireKey()), Name(FindingId::kRecordsKey));
}

TEST_F(SharedRecords, ANewAuthorityHandsOutTheKeyThatItsFolderHad) {
  RolloutStore alice = Open("alice");
  CreatedIn(alice);
  const Authority authority(scratch_.Path("alice"));
  Must(authority.Create());
  Must(authority.Issue({"carol", kOperatorRole}, scratch_.Path("carol/tls")));
  EXPECT_EQ(Said(Open("carol").RequireKey()), "ok");
}

TEST_F(SharedRecords, OnlyARolloutFixesTheKey) {
  RolloutStore stranger = Open("stranger");
  Must(stranger.RequireKey());
  Must(stranger.Record("refused", LineFor("gpu0", 0)));
  RolloutStore alice = Open("alice");
  CreatedIn(alice);
  Rollout second = RolloutWithSecrets();
  EXPECT_EQ(IdOf(stranger.Create(second)), Name(FindingId::kRecordsKey));

  // The manual's way to go on when the key is lost.
  AsAdmin("UPDATE records SET key_id = NULL");
  Must(stranger.Create(second));
  EXPECT_EQ(IdOf(stranger.Load(1).status()), Name(FindingId::kRecordsKey));
  EXPECT_EQ(Must(stranger.LoadOpen()).size(), 2U);
}

TEST_F(SharedRecords, EachMachinesLocalHostIsAnother) {
  RolloutStore store = Open();
  Rollout theirs = RolloutWithSecrets();
  theirs.order.set_local(true);
  theirs.schedule.hosts[0].drain = DrainState::kDrained;
  theirs = CreatedIn(store, theirs);
  Rollout ours = RolloutWithSecrets();
  ours.order.set_local(true);
  ours.order.set_actor("bob@laptop.example.com");
  ours = CreatedIn(store, ours);
  EXPECT_FALSE(store.ShareHostNames(ours.order, theirs.order));
  EXPECT_THAT(Must(store.HostsOutForOthers(ours.id)), IsEmpty());
  EXPECT_THAT(Said(store.Load(theirs.id)), HasSubstr("Run the command on desk.example.com"));
}

TEST_F(SharedRecords, AnImportRenumbersAndAddsOnlyWhatIsNew) {
  RolloutStore shared = Open();
  CreatedIn(shared);
  Must(shared.Record("team", LineFor("gpu0", 2)));
  const RecordsPlace place = {scratch_.Path("folder")};
  RolloutStore folder = Must(RolloutStore::Open(place));
  Rollout old = RolloutWithSecrets();
  old.order.set_started_at(DaysAgo(3));
  {
    RolloutStore running = Must(RolloutStore::Open(place));
    old = CreatedIn(running, old);
    rollout::Entry line = LineFor("gpu0", 1, /*days_ago=*/3);
    line.set_rollout(old.id);
    Must(running.Record("old", line));
    Must(running.SavePolicy("play", {}));
    EXPECT_THAT(Said(shared.Import(folder)), HasSubstr("is running"));
  }

  RolloutStore::Imported imported = Must(shared.Import(folder));
  EXPECT_THAT(imported.rollouts, ElementsAre(std::pair(1, 2)));
  EXPECT_EQ(imported.history_lines, 1U);
  EXPECT_THAT(Open().former_ids(), ElementsAre(folder.mark().id()));
  EXPECT_THAT(LinesIn(shared.History(EveryHost, 9)), ElementsAre("gpu0:1", "gpu0:2"));
  EXPECT_EQ(Must(shared.History(EveryHost, 9))[0].rollout(), 2U);
  EXPECT_EQ(Must(shared.LatestId()), 1U);
  EXPECT_TRUE(Must(shared.PolicyOf("play")).has_value());
  ASSERT_TRUE(Must(shared.Control(2)));
  EXPECT_EQ(shared.Epoch(2), 2U);
  Rollout copy = Must(shared.Load(2));
  EXPECT_TRUE(copy.schedule == old.schedule);
  EXPECT_EQ(copy.requests["hash"].stack().name(), kStoredSecret);
  EXPECT_THAT(Must(folder.OpenIds()), ElementsAre(1));

  Must(folder.Record("later", LineFor("gpu0", 3)));
  imported = Must(shared.Import(folder));
  EXPECT_THAT(imported.rollouts, IsEmpty());
  EXPECT_EQ(imported.history_lines, 1U);
}

}  // namespace
}  // namespace gpuform::controller

"""The shared database as the command line meets it: logins, TLS, imports, secrets and old schemas."""

import json
import re
import socket

import pytest

from compat import formats, snapshot
from lab.postgres import CLIENTS, Postgres, hand_to_server
from lab.programs import BUILD, TOP, run, wait_until
from lab.rollouts import kill, result_of
from lab.simulated import Simulated

SECRET = "Zq7x"
DUMPS = TOP / "tests/compat/databases"
COLUMNS = """SELECT table_name, column_name, data_type FROM information_schema.columns
WHERE table_schema = 'public' UNION SELECT tablename, indexname, indexdef FROM pg_indexes
WHERE schemaname = 'public' ORDER BY 1, 2"""


@pytest.fixture
def database(gpuform):
    with Postgres() as server:
        gpuform.env["GPUFORM_DATABASE"] = server.url
        yield server


def test_a_password_and_tls_are_given_as_libpq_takes_them(gpuform, database):
    certificate, key = database.data / "server.crt", database.data / "server.key"
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    run("openssl", "req", "-x509", *new_key, "-subj", "/CN=127.0.0.1", "-out", certificate)
    hand_to_server(key)
    database.sql(f"ALTER ROLE gpuform PASSWORD 'p@{SECRET}'")
    (database.data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    database.stop()
    database.start("ssl=on", "listen_addresses=127.0.0.1", f"port={port}")
    place = f"127.0.0.1:{port}/gpuform"

    def show(password="", query=f"sslmode=verify-full&sslrootcert={certificate}", **env):
        env["GPUFORM_DATABASE"] = f"postgresql://gpuform{password}@{place}?{query}"
        done = gpuform("records", "show", "--json", env=env, expect=None)
        assert SECRET not in done.stdout + done.stderr
        return json.loads(done.stdout)

    assert show(f":p%40{SECRET}")["records"]["place"] == f"postgresql://{place}"
    assert show(PGPASSWORD=f"p@{SECRET}")["records"]["shared"]
    for refused, words in (
        (show(), "no password supplied"),
        (show(f":wrong{SECRET}"), "password authentication failed"),
        (show(f":p@{SECRET}"), "has an @"),
        (show(f":p%40{SECRET}", "sslmode=disable"), "no encryption"),
    ):
        assert refused["id"] == "records.unusable" and words in refused["error"], refused

    gpuform.write(".pgpass", f"127.0.0.1:*:gpuform:gpuform:p@{SECRET}\n")
    (gpuform.folder / ".pgpass").chmod(0o600)
    assert show()["records"]["can_change"]
    # The server is up, so a mistake in the client's TLS settings is no outage.
    stranger = gpuform.folder / "state/tls/ca.pem"
    for query, words in ((f"&sslrootcert={stranger}", "certificate verify"), ("", "root.crt")):
        refused = show(query="sslmode=verify-full" + query)
        assert refused["id"] == "records.unusable" and words in refused["error"], refused


def test_a_state_folder_of_the_first_release_is_imported_once(gpuform, database, tmp_path):
    sample = json.loads((TOP / "tests/compat/samples/0.1.0.json").read_text())
    snapshot.restore({k: v for k, v in sample.items() if formats.CONTROLLER in k}, tmp_path)
    folder = tmp_path / formats.CONTROLLER[1:]
    in_folder = {"GPUFORM_STATE": str(folder), "GPUFORM_DATABASE": ""}
    assert "Set GPUFORM_DATABASE" in gpuform("records", "import", env=in_folder, expect=2).stderr
    assert "has no rollouts.db" in gpuform("records", "import", "typo", expect=2).stderr

    imported = gpuform.json("records", "import", folder)["imported"]
    assert [one["open"] for one in imported["rollouts"]] == [False, False, True]
    assert imported["history"] == 3
    for command in (["history"], ["rollout", "status"]):
        assert gpuform.json(*command) == gpuform.json(*command, env=in_folder)
    former = gpuform.json("records", "show", env=in_folder)["records"]["id"]
    assert gpuform.json("records", "show")["records"]["imported"] == [former]
    again = gpuform.json("records", "import", folder)["imported"]
    assert again == {"rollouts": [], "history": 0, "events": 0}


def test_a_shorter_retention_needs_consent_and_a_unit(gpuform, database):
    def days():
        return gpuform.json("records", "show")["records"]["keep_days"]

    for bad in ("90", "0d", "3m", "d"):
        gpuform("records", "keep", bad, "--yes", expect=2)
    assert gpuform("records", "keep", "30d", expect=None).returncode != 0
    assert days() == 400
    gpuform("records", "keep", "30d", "--yes")
    assert days() == 30
    gpuform("records", "keep", "forever")
    assert days() is None


def test_a_real_rollout_leaves_no_secret_and_its_schema_has_a_sample(gpuform, node, database):
    # It fails both ways, so the rollout stays open with its stack.
    drain = ["/bin/sh", "-c", f'echo "token {SECRET} for $GPUFORM_DATABASE"; exit 1']
    host = {"address": node.address, "drain": {"before": drain, "after": drain}}
    gpuform.write("inventory.yaml", json.dumps({"hosts": {node.name: host}}))
    service = {"unit": "model", "user": "root", "command": ["/bin/sleep", "1d"]}
    gpuform.apply({"services": [service]}, "--no-drain")
    gpuform.apply({"services": [service | {"environment": {"HF_TOKEN": SECRET}}]}, expect=1)
    assert f"token {SECRET} for postgresql://" in gpuform.json("history")["history"][-1]["error"]
    assert database.sql("SELECT count(*) FROM requests") == "1"

    dump = database.dump("--inserts")
    key = (gpuform.folder / "state/records.key").read_text()
    assert node.name.encode().hex() in dump
    for secret in (SECRET, key.split("\n")[1]):
        assert secret not in dump and secret.encode().hex() not in dump

    version = database.sql("SELECT version FROM gpuform_schema")
    statements = [line for line in dump.split("\n") if line and not re.match(r"--|\\", line)]
    recorded = BUILD / f"{version}.json"
    recorded.write_text(json.dumps({"key": key, "sql": statements}, indent=1) + "\n")
    assert (DUMPS / recorded.name).exists(), f"add {recorded} to {DUMPS}"


@pytest.mark.parametrize("file", sorted(DUMPS.glob("*.json")), ids=lambda file: file.stem)
def test_each_sample_of_the_database_opens_whole(gpuform, database, file):
    gpuform("records", "show")
    todays_schema = database.sql(COLUMNS)
    database.sql("DROP OWNED BY gpuform")
    sample = json.loads(file.read_text())
    database.sql("\n".join(sample["sql"]))
    assert gpuform.json("history")["history"][-1]["error"].startswith("(sealed")
    assert database.sql(COLUMNS) == todays_schema

    gpuform.write("state/records.key", sample["key"])
    assert f"token {SECRET}" in gpuform.json("history")["history"][-1]["error"]
    assert gpuform.json("records", "show")["records"]["open_rollouts"] == [2]
    # Its host is gone. But a resume unseals the whole rollout before it looks at --skip.
    assert "typo" in gpuform.json("rollout", "resume", "--skip", "typo", expect=2)["error"]


def test_an_abort_that_a_takeover_has_wiped_is_asked_for_again(gpuform, database):
    playbook = {"name": "held", "stack": {"services": [{"unit": "model"}]}}
    gpuform.write("play.yaml", json.dumps(playbook))

    def count(condition):
        return int(database.sql(f"SELECT count(*) FROM rollouts WHERE {condition}"))

    def is_renewed():
        """As the controller that took over would."""
        return database.sql("UPDATE leases SET renewed_at = renewed_at + 1 RETURNING 1")

    with Simulated(gpuform, 2) as fleet:
        drain = {"before": ["sh", "-c", ": >held; while [ -e hold ]; do sleep 0.1; done"]}
        inventory = {"defaults": {"drain": drain | {"after": ["true"]}}, "hosts": fleet.hosts}
        gpuform.write("inventory.yaml", json.dumps(inventory))
        gpuform.write("hold", "")
        applying = gpuform.start("apply", "play.yaml", "-y")
        wait_until((gpuform.folder / "held").exists)
        kill(applying)
        (gpuform.folder / "hold").unlink()
        # The dead controller's lease lasts for as long as the test needs.
        database.sql("UPDATE leases SET renewed_at = renewed_at + 3600000")
        aborting = gpuform.start("rollout", "abort", "--json")
        wait_until(lambda: count("wish <> 0"))
        database.sql("UPDATE rollouts SET wish = 0")
        wait_until(lambda: is_renewed() and count("wish <> 0"))
        database.sql("DELETE FROM leases")
        assert result_of(aborting, 0)["rollout"]["state"] == "aborted"
        assert fleet.calls("*", "Apply") == 0


def test_a_repair_does_not_go_on_without_a_database_that_answers(gpuform, database):
    gpuform.env["GPUFORM_DATABASE"] = database.url.replace("/gpuform?", "/mistyped?")
    with Simulated(gpuform, 2):
        error = gpuform.json("repair", "gpu01", "--without-database", "-y", expect=1)
    assert error["id"] == "records.unusable"


def test_the_set_up_script_needs_no_superuser(gpuform, database):
    def psql(user, script):
        login = ["-h", database.folder, "-U", user, "-d", "postgres"]
        run(CLIENTS / "psql", "-Xq", *login, "-v", "login=alice", input=script)

    # As on a managed service.
    psql("admin", "DROP DATABASE gpuform; DROP ROLE gpuform; CREATE USER boss CREATEROLE CREATEDB")
    psql("boss", (TOP / "deploy/postgresql.sql").read_text())
    gpuform.env["GPUFORM_DATABASE"] = database.url.replace("gpuform@", "alice@")
    assert gpuform.json("records", "show")["records"]["can_change"]

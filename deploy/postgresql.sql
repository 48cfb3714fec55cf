-- Makes the database for a team's records, and one login to it. gpuform creates its own tables.
-- Run it as the server's administrator, once for each operator, CI job and `gpuform serve`. It is safe
-- to repeat.
--
--   sudo -u postgres psql -v login=alice < postgresql.sql
--   sudo -u postgres psql -c '\password alice'
--
-- To admit other machines, set listen_addresses, ssl_cert_file and ssl_key_file in postgresql.conf,
-- and add a line like this to pg_hba.conf:
--
--   hostssl  gpuform  +gpuform  192.0.2.0/24  scram-sha-256
\set ON_ERROR_STOP on

SELECT 'CREATE ROLE gpuform NOLOGIN'
WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'gpuform') \gexec
-- A managed service's administrator is no superuser, and must belong to the role.
SELECT 'GRANT gpuform TO CURRENT_USER' WHERE NOT pg_has_role('gpuform', 'USAGE') \gexec
SELECT 'CREATE DATABASE gpuform OWNER gpuform'
WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = 'gpuform') \gexec
REVOKE ALL ON DATABASE gpuform FROM PUBLIC;

SELECT format('CREATE ROLE %I LOGIN', :'login')
WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = :'login') \gexec
GRANT gpuform TO :"login";
-- Each login acts as the shared role. So the tables belong to the team and not to whoever came
-- first: anyone's gpuform can use and migrate them, and any login can be dropped.
ALTER ROLE :"login" IN DATABASE gpuform SET role = gpuform;

-- A store of format 2, as pg_dump wrote it. Its payloads are under the tests' KEY.
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
CREATE SCHEMA paceline;
CREATE FUNCTION paceline.count_job() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO paceline.counts AS counts
    SELECT pg_backend_pid(), provider, state, sum(sign), sum(sign * bytes)
    FROM (VALUES
        (old.provider, old.state, -1, old.request_bytes + old.answer_bytes),
        (new.provider, new.state, 1, new.request_bytes + new.answer_bytes)
    ) AS change (provider, state, sign, bytes)
    WHERE provider IS NOT NULL GROUP BY provider, state
    ON CONFLICT (backend, provider, state)
    DO UPDATE SET jobs = counts.jobs + excluded.jobs, bytes = counts.bytes + excluded.bytes;
    RETURN NULL;
END
$$;
CREATE FUNCTION paceline.now_ms() RETURNS bigint
    LANGUAGE sql
    AS $$SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint$$;
CREATE TABLE paceline.counts (
    backend integer NOT NULL,
    provider text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    jobs bigint NOT NULL,
    bytes bigint NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE paceline.format (
    version integer NOT NULL
);
CREATE TABLE paceline.gateways (
    id bigint NOT NULL,
    key_id text NOT NULL COLLATE pg_catalog."C",
    alive_until bigint NOT NULL
);
CREATE TABLE paceline.jobs (
    seq bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    caller text NOT NULL COLLATE pg_catalog."C",
    provider text NOT NULL COLLATE pg_catalog."C",
    method text NOT NULL,
    route text,
    fingerprint bytea NOT NULL,
    ordering bytea,
    notify text,
    keep_request boolean NOT NULL,
    line_lane bigint NOT NULL,
    line_account bigint NOT NULL,
    line_route bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    due bigint,
    leased boolean DEFAULT false NOT NULL,
    leased_until bigint,
    fence bigint DEFAULT 0 NOT NULL,
    step bigint DEFAULT 0 NOT NULL,
    attempts bigint NOT NULL,
    earlier_attempts bigint DEFAULT 0 NOT NULL,
    doubt_since bigint,
    doubt_account bigint,
    not_before bigint,
    deadline bigint,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    ended_at bigint,
    status integer,
    reason text,
    request_bytes bigint NOT NULL,
    answer_bytes bigint DEFAULT 0 NOT NULL,
    trying_since bigint,
    weight bigint DEFAULT 10 NOT NULL,
    inherited_lane text
)
WITH (fillfactor='85', autovacuum_vacuum_scale_factor='0.02');
ALTER TABLE paceline.jobs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME paceline.jobs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE paceline.payloads (
    seq bigint NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    key_id text NOT NULL COLLATE pg_catalog."C",
    content bytea NOT NULL
);
ALTER TABLE ONLY paceline.payloads ALTER COLUMN content SET STORAGE EXTERNAL;
INSERT INTO paceline.counts VALUES (2826, 'shop', 'cancelled', 1, 159);
INSERT INTO paceline.counts VALUES (2826, 'shop', 'waiting', 2, 318);
INSERT INTO paceline.format VALUES (1);
INSERT INTO paceline.format VALUES (2);
INSERT INTO paceline.gateways VALUES (5446437823867376380, '40cd1f51e1f3', 1798510830550);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (1, 'cancelled', 'n8n', 'shop', 'POST', 'POST /orders', '\xa67fa79379a69b760202c604e45519cbf354ea1214d0ddd2885abd930b480df9', NULL, NULL, true, 1, 2, 3, 'cancelled', NULL, false, NULL, 1, 0, 0, 0, NULL, NULL, NULL, NULL, 1798761600000, 1798761600000, 1798761600000, NULL, 'cancelled on request', 159, 0, NULL, 10, NULL);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (3, 'urgent', 'n8n', 'shop', 'POST', 'POST /orders', '\x11fe2d9e38bdc466c5a46ab2c9237318bcf8bc1b2cfafe03c3c82a9fe2c969c2', '\x0909090909090909090909090909090909090909090909090909090909090909', NULL, true, 7, 2, 3, 'waiting', NULL, false, NULL, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 1798761600000, 1798761600000, NULL, NULL, 'an earlier job with the same Paceline-Order has not ended', 159, 0, NULL, 100, NULL);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (2, 'failing', 'n8n', 'shop', 'POST', 'POST /orders', '\x78a00e4baa3ce471e9ba5d7945c4ca26579f784a5f9535904a1e3c74b1929666', '\x0909090909090909090909090909090909090909090909090909090909090909', NULL, false, 7, 2, 3, 'waiting', 0, false, 1798510830593, 1798510829591, 1, 1, 0, 1798761607000, -1, NULL, NULL, 1798761600000, 1798761600000, NULL, NULL, NULL, 159, 0, 1798761603000, 100, 'urgent');
INSERT INTO paceline.payloads VALUES (1, 'request', '40cd1f51e1f3', '\xb0487a5ebf35aa77f9c581343f52dcf64fbb0a2224eceea413c22f9a1b64b564f27f1c3f9edd34a6f69e9060f3d51dcccad881fe7e0907133720ca6156865d3d022e1e63022563f710b8afec0e348c71d39adaccbb237927051dd303a445fa6794d49bc18e0d88e5104138fd5450e20289aaef96511153f9ffc7fce5a6d289f72a4cd7a742333889001a4a94cd3c9fc97cdf570d6a1da985ce30e009c3729c');
INSERT INTO paceline.payloads VALUES (2, 'credentials', '40cd1f51e1f3', '\x00ff7644dd0323318794ae83ec2092214bb3bcc84e61aeabb4f3b421ffe912756041b530d16c9e962252a7a5120543a08fc0f23da4a97cab19ea1d62a80af0856400dbc8578a5a2aedf3dab12bc3cbc63c6d81ffb04dcd719fb6a78c54d3550916205a7004bff345ea9befa52622e215f63bf3505512e00b25ed1f9c629ad75e00fcca1c51cb4359c0f9b877bdbb687158f23d815defbb608dae9a9ca2d52c54318b7fd5f4f28f5a6ee682efaa570de01fd7a8d771d2538a01');
INSERT INTO paceline.payloads VALUES (2, 'redacted', '40cd1f51e1f3', '\x6edd2a109016e9f10c1f5f0fa8c067221cebd97730098c158f892ac3558d34bb901edf911185cc0e29fb0712174a980022eb7031f9c4d192e60f25d9634992bcc5e2cf82eaa6928b307367a466b87edc49e66e425d733098ec9829869e0323405b3db1d7c9760f516612c301465089065b75585a8584d8afc118da9558706d3e745b66ef114a92b78b6c554084c07ec907f9dbf033c9ef5ccb2527ad37a486');
INSERT INTO paceline.payloads VALUES (3, 'request', '40cd1f51e1f3', '\x9882bb0bebdb7975885b28cbd0839a0d61510b935a2277e8556ecd4ff17f77f439d23e349e8c7239e497906b00e5dc960913415faf0df06aa815135831f11d76f717cfd1e08272a1f3cd48351523739a347d04a8829628875b5632c235c336d02245ebbfde5cff910493999348ff6142783f1dabe20d7e9de72ac99b9b36529b8980b3c209038244e29b31388524298547b1378f258c55748063abada67dbc');
SELECT pg_catalog.setval('paceline.jobs_seq_seq', 3, true);
ALTER TABLE ONLY paceline.counts
    ADD CONSTRAINT counts_pkey PRIMARY KEY (backend, provider, state);
ALTER TABLE ONLY paceline.format
    ADD CONSTRAINT format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY paceline.gateways
    ADD CONSTRAINT gateways_pkey PRIMARY KEY (id);
ALTER TABLE ONLY paceline.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY paceline.payloads
    ADD CONSTRAINT payloads_pkey PRIMARY KEY (seq, kind);
CREATE INDEX by_end ON paceline.jobs USING btree (ended_at) WHERE (ended_at IS NOT NULL);
CREATE UNIQUE INDEX by_id ON paceline.jobs USING btree (id, caller);
CREATE INDEX by_key ON paceline.payloads USING btree (key_id, seq, kind);
CREATE INDEX by_lease ON paceline.jobs USING btree (seq) WHERE leased;
CREATE INDEX by_line ON paceline.jobs USING btree (line_lane, line_account, line_route, due, seq) WHERE (due IS NOT NULL);
CREATE INDEX by_open_ordering ON paceline.jobs USING btree (ordering, seq) WHERE ((ordering IS NOT NULL) AND (ended_at IS NULL));
CREATE INDEX by_ordering ON paceline.jobs USING btree (ordering, seq) WHERE (ordering IS NOT NULL);
CREATE INDEX by_spare_request ON paceline.jobs USING btree (seq) WHERE ((state = 'done'::text) AND (request_bytes > 0));
CREATE INDEX by_state ON paceline.jobs USING btree (provider, state, seq);
CREATE INDEX by_weight ON paceline.jobs USING btree (ordering, weight) WHERE ((ordering IS NOT NULL) AND (ended_at IS NULL));
CREATE TRIGGER job_added_or_removed AFTER INSERT OR DELETE ON paceline.jobs FOR EACH ROW EXECUTE FUNCTION paceline.count_job();
CREATE TRIGGER job_moved AFTER UPDATE ON paceline.jobs FOR EACH ROW WHEN (((old.state <> new.state) OR (old.request_bytes <> new.request_bytes) OR (old.answer_bytes <> new.answer_bytes))) EXECUTE FUNCTION paceline.count_job();
ALTER TABLE ONLY paceline.payloads
    ADD CONSTRAINT payloads_seq_fkey FOREIGN KEY (seq) REFERENCES paceline.jobs(seq) ON DELETE CASCADE;

-- A store of format 4, as pg_dump wrote it. Its payloads are under the tests' KEY.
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
    inherited_lane text,
    owner bigint,
    lane text,
    never_left boolean DEFAULT false NOT NULL,
    replaced_by text,
    place bigint,
    history text,
    changed_at bigint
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
INSERT INTO paceline.counts VALUES (30821, 'shop', 'waiting', 1, 159);
INSERT INTO paceline.format VALUES (1);
INSERT INTO paceline.format VALUES (2);
INSERT INTO paceline.format VALUES (3);
INSERT INTO paceline.format VALUES (4);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (1, 'a', 'n8n', 'shop', 'POST', 'POST /orders', '\xae6121c88ba555f64c3d812123eb799d128015541f850c5e9bf1d54c08ad8481', NULL, NULL, true, 1, 2, 3, 'waiting', 0, false, 1798777515972, 1798777514971, 1, 1, 0, 1798761607000, -1, NULL, NULL, 1798761600000, 1798761609000, NULL, NULL, NULL, 159, 0, NULL, 10, NULL, NULL, NULL, false, NULL, NULL, '[{"number":1,"sent_at":"2027-01-01T00:00:01Z","result":"server_error","status":502,"took_ms":2000}]', 1798761603000);
INSERT INTO paceline.payloads VALUES (1, 'request', '40cd1f51e1f3', '\xa6156d39c4721979806ca196b775e01e32018b8eb172c0559612e3d6ce85a282b2d82388c9df8e8ae1b84d7e9f99850e435b0452984db43b555a61911e7fafec85acdf317549cf89b708938efe7bfc3112e1ef66344491e42362ea172fcd117dc46d080fc9cbd7120eb13194e6264a4331f5e3275c4907e38efd65e402f31cb3342500b54884458a30d73642ec3f9d0504f417be3e26f680b260f52e7f53ad');
SELECT pg_catalog.setval('paceline.jobs_seq_seq', 1, true);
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
CREATE INDEX by_line ON paceline.jobs USING btree (line_lane, line_account, line_route, due, COALESCE(place, seq)) WHERE (due IS NOT NULL);
CREATE INDEX by_open_ordering ON paceline.jobs USING btree (ordering, seq) WHERE ((ordering IS NOT NULL) AND (ended_at IS NULL));
CREATE INDEX by_ordering ON paceline.jobs USING btree (ordering, seq) WHERE (ordering IS NOT NULL);
CREATE INDEX by_owner ON paceline.jobs USING btree (ordering, owner) WHERE ((owner IS NOT NULL) AND (ended_at IS NULL));
CREATE INDEX by_spare_request ON paceline.jobs USING btree (seq) WHERE ((state = 'done'::text) AND (request_bytes > 0));
CREATE INDEX by_state ON paceline.jobs USING btree (provider, state, seq);
CREATE INDEX by_weight ON paceline.jobs USING btree (ordering, weight) WHERE ((ordering IS NOT NULL) AND (ended_at IS NULL));
CREATE TRIGGER job_added_or_removed AFTER INSERT OR DELETE ON paceline.jobs FOR EACH ROW EXECUTE FUNCTION paceline.count_job();
CREATE TRIGGER job_moved AFTER UPDATE ON paceline.jobs FOR EACH ROW WHEN (((old.state <> new.state) OR (old.request_bytes <> new.request_bytes) OR (old.answer_bytes <> new.answer_bytes))) EXECUTE FUNCTION paceline.count_job();
ALTER TABLE ONLY paceline.payloads
    ADD CONSTRAINT payloads_seq_fkey FOREIGN KEY (seq) REFERENCES paceline.jobs(seq) ON DELETE CASCADE;

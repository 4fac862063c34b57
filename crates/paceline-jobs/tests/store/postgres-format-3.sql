-- A store of format 3, as pg_dump wrote it. Its payloads are under the tests' KEY.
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
    place bigint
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
INSERT INTO paceline.counts VALUES (6757, 'shop', 'cancelled', 1, 159);
INSERT INTO paceline.counts VALUES (6757, 'shop', 'waiting', 2, 318);
INSERT INTO paceline.format VALUES (1);
INSERT INTO paceline.format VALUES (2);
INSERT INTO paceline.format VALUES (3);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (1, 'old', 'n8n', 'shop', 'POST', 'POST /orders', '\325\257;+\302)\342\332\324\221\231\251\030n<\033\352\323f\310\366\212mM&\327\006\010!\260\303\212', '\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011', NULL, true, 1, 2, 3, 'cancelled', NULL, false, NULL, 1, 0, 0, 0, NULL, NULL, NULL, NULL, 1798761600000, 1798761600000, 1798761600000, NULL, 'replaced by a later job (Paceline-Replace)', 159, 0, NULL, 10, NULL, 0, 'normal', false, 'unsent', NULL);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (3, 'unsent', 'n8n', 'shop', 'POST', 'POST /orders', '\007I\244\034\332\024\200\225\346\354M\013i\2510\000\361\3205KM\035\001\314\300\260n\277\233_\177\200', '\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011', NULL, true, 1, 2, 3, 'waiting', 0, false, 1798764924041, 1798764923037, 1, 1, 0, NULL, NULL, NULL, NULL, 1798761600000, 1798761600000, NULL, NULL, NULL, 159, 0, NULL, 10, NULL, 0, 'normal', true, NULL, 1);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (2, 'after', 'n8n', 'shop', 'POST', 'POST /orders', ',\203\256\341n^\3512\263\222Z\367:Oo\375U\276s\001\201\317\241\344''B\342\347w\232\370#', NULL, NULL, true, 1, 2, 3, 'waiting', 0, false, 1798764924041, 1798764923037, 1, 0, 0, NULL, NULL, NULL, NULL, 1798761600000, 1798761600000, NULL, NULL, NULL, 159, 0, NULL, 10, NULL, NULL, NULL, false, NULL, NULL);
INSERT INTO paceline.payloads VALUES (1, 'request', '40cd1f51e1f3', '\335\307\312hr}\205e\2760\234\223\216\347\335KQ\354''Q\001\\\346Dl\014}\004\321\202\236\372xh\302\304\2262i\255\354\035\3547\260\261\220!\002\003\266s\377\336\243%\264\233\214?\322\232\2745\302|\005=\303\321\350\336\347\016\002}\262\266\363\226-N\242:\345\245\311\243}^\2679b\361\244c_\376\252\222\010sM\323\374p\355\242=\343-A+Js\204\326\327*@/s\275\253-\306\355\254\020\242!\206\251\313Sn@>\353\307\210\014\207\260\343\256[`k\220\3719\223:\315\332\310<k');
INSERT INTO paceline.payloads VALUES (2, 'request', '40cd1f51e1f3', '\213\370{\232\244M\231c\2722n\322\262)\203\220`A\025sJ\205\362\257\\\260\027\036M2\371\243z3gV6\016\216\3512\204v$\015\216\241\333{\302n\003\277\227\261\221\226\251\201\374\230\256a_\340\\\375\177]w\034>\241\2373\361\355\030H\2506\265\267\3346\375\375\213\315l1~\322w\203\216\306\234\374\034ZP\203\367\011\263\306\330\025\206,C \012\216,\267\366\003\276\011\312{\333\242\371\327H\3040\353\303H\273\255K~\272\337%c\374h04\237z\032-\314\235\027\026\306Lj\206]\252');
INSERT INTO paceline.payloads VALUES (3, 'request', '40cd1f51e1f3', '\377\230D\351o\213\355\226V\312\266k\330\212\255z9\321@\262\3435z\007 \024\007\207\237X\000\012\361\211\260\016\006\351IqPA\260\227\253AB>B4\305\205k\020\321\003\276^\305u\334\014\212\361\266#\335\246\253\023/\222\277\370\326\350V\350\\Wo\272\240V\3175\242,_rp\352\275\365^0\031\036T\204yc\324\203\236\025\002\276\262\006\313zg\336\205/\020P\3528\020\372\361\344\034>\257\342\221]\024\370\342\214-\267\245\215\2332*\311\2131\336\243\027-\355\304\3603\014Y\340\351\355\301\332');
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

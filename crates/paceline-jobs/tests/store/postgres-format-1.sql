-- A store of format 1, as pg_dump wrote it. Its payloads are under the tests' KEY.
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
    answer_bytes bigint DEFAULT 0 NOT NULL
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
INSERT INTO paceline.counts VALUES (9545, 'shop', 'done', 1, 120);
INSERT INTO paceline.counts VALUES (9545, 'shop', 'sending', 1, 159);
INSERT INTO paceline.counts VALUES (9545, 'shop', 'waiting', 2, 318);
INSERT INTO paceline.format VALUES (1);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (1, 'done', 'n8n', 'shop', 'POST', 'POST /orders', 'R\207\205\020eA\255\276\253\351\354`\302\271\230\374Y\001\340:\353c\376\310\0206\275\205;\005E\204', NULL, NULL, true, 1, 2, 3, 'done', NULL, false, 1798274129113, 1798270529113, 0, 1, 0, NULL, NULL, NULL, NULL, 1798761600000, 1798761600000, 1798761600000, 201, NULL, 0, 120);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (3, 'behind', 'n8n', 'shop', 'POST', 'POST /orders', '\2635\351\177{\014\302f\345\314\371\332\322\220P\270l\367\004F.)\322w\022\021P0\002\021\362\330', '\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011', NULL, true, 1, 2, 3, 'waiting', NULL, false, NULL, 0, 0, 0, 0, NULL, NULL, NULL, NULL, 1798761600000, 1798761600000, NULL, NULL, 'an earlier job with the same Paceline-Order has not ended', 159, 0);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (4, 'later', 'n8n', 'shop', 'POST', 'POST /orders', '\354h\177\033(\025\305\242\355\376B}\015\266Z/Z\275pJ\337\317\237\005\264;''\3402\216wZ', NULL, NULL, true, 1, 2, 3, 'waiting', 1798761660000, false, NULL, 0, 0, 0, 0, NULL, NULL, 1798761660000, NULL, 1798761600000, 1798761600000, NULL, NULL, NULL, 159, 0);
INSERT INTO paceline.jobs OVERRIDING SYSTEM VALUE VALUES (2, 'sending', 'n8n', 'shop', 'POST', 'POST /orders', '\351d#y\367Cs\320oo\016i\327U\220\351\217c\227y\255\345\251\210R\036T\212\222W\330\000', '\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011\011', NULL, true, 1, 2, 3, 'sending', NULL, true, 1, 1798270529164, 1, 1, 0, 1798761607000, -1, NULL, NULL, 1798761600000, 1798761600000, NULL, NULL, NULL, 159, 0);
INSERT INTO paceline.payloads VALUES (1, 'answer', '40cd1f51e1f3', '\315\270P\210\342\330\227<\015:\034\306/\0244\267o\215K\267\266\361\316)\316\335]B\242\276\360u\370\306\227\374\032\225\032\\\263\027 \376\375\005Z:hH\027\327i\215\004j\201\267\304\302\020D\030\334\212r\353\214\205Z\316\213\231\230\311\335w\357\016\014~\2566c\222\215=\236\227(\207h\017\306pH\034\300\373\221\000\226\327}e\031b\300\255=\325<\323\234bn\374\210:\337');
INSERT INTO paceline.payloads VALUES (2, 'request', '40cd1f51e1f3', '\236VT\314\273\201\362h\305\232<\261Z\225^\351\246\0175/{\204\320\004\362\272m9\004\307D\355\025\251\213\0301A{B\231\241a\226Z\013\265\331>M\256O\243n+[\037\353\302\323\226\211\254c|q<^`s\373\324G\300+,\0176`\230\345\245\357\2457\302\331PmQ\210\262X\335\255$\275\322\256\220\030\265\242\032P$\214v@_\346?+uD\310A\251\347\246\230]T\372\357\351q\224\240\015\320\326\371\312\240\214n\347\214@<\354\014\341-.9S\012m&_s\367{n\027\260\310');
INSERT INTO paceline.payloads VALUES (3, 'request', '40cd1f51e1f3', '1\300J\245\344\304\013rb\264C(\374\366\200/\016kB\246\236\014\2140\220,}kZ\223V\314\373\254\337\206*\340;\032\365\005\364\215\004.\335(cph\0311\372\206\000\261\240\221\236\322 \032\375^3>\000/\307\371\211\233\267{\206\217\003\2640\215\304\245\273f\312\206\272\033\334jH\350\357\205%\330+q\015\236\261\245\005\307\265\354IMQE\334\037o\250\320Ijs}:\233\263\264G\350\377\263\372c\357\334\224p\025\221[\216=\027i\366U|\377\224bhtPw\252\254\241\027\305\003\264\323');
INSERT INTO paceline.payloads VALUES (4, 'request', '40cd1f51e1f3', 'Y\243\363\001\247\362\220K\206\377\357\016\250\007O\364\016v\324s>\001\236\302\003\0360\265%\260\014\003\334\262\252\351\231\342`\356\244\376\336\023nt\3431\251\005\257\220\033u\220w \3351\317q\011/\215\033\020\270\230]w\215\377\275\206\210\317\330L\237\273+\373N\375\347\002Z\006!2(\0130\373\341\037,Y\330%\317\337T)\005\303\270DCK7\241\021V\257\236\273c\222\326\242S\240\321;\216b\2145\306z\323\252\010\370\322\035\233\337\276\331\346\257\243\007He#\010\222t\023#''\251\344\334\302\341');
SELECT pg_catalog.setval('paceline.jobs_seq_seq', 4, true);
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
CREATE INDEX by_state ON paceline.jobs USING btree (provider, state, seq);
CREATE TRIGGER job_added_or_removed AFTER INSERT OR DELETE ON paceline.jobs FOR EACH ROW EXECUTE FUNCTION paceline.count_job();
CREATE TRIGGER job_moved AFTER UPDATE ON paceline.jobs FOR EACH ROW WHEN (((old.state <> new.state) OR (old.request_bytes <> new.request_bytes) OR (old.answer_bytes <> new.answer_bytes))) EXECUTE FUNCTION paceline.count_job();
ALTER TABLE ONLY paceline.payloads
    ADD CONSTRAINT payloads_seq_fkey FOREIGN KEY (seq) REFERENCES paceline.jobs(seq) ON DELETE CASCADE;

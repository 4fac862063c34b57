-- Times are milliseconds since the Unix epoch, by this clock.
CREATE FUNCTION now_ms() RETURNS bigint LANGUAGE sql
    AS 'SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint';

CREATE TABLE jobs (
    seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text COLLATE "C" NOT NULL,
    caller text COLLATE "C" NOT NULL,
    provider text COLLATE "C" NOT NULL,
    method text NOT NULL,
    route text,
    fingerprint bytea NOT NULL,
    ordering bytea,
    notify text,
    keep_request boolean NOT NULL,
    line_lane bigint NOT NULL,
    line_account bigint NOT NULL,
    line_route bigint NOT NULL,
    state text COLLATE "C" NOT NULL,
    -- When it may be claimed: 0 once that time has come, and NULL while it is leased, waits
    -- behind its ordering key, or is not waiting.
    due bigint,
    leased boolean NOT NULL DEFAULT false,
    -- In no index, so that a renewal writes to none.
    leased_until bigint,
    fence bigint NOT NULL DEFAULT 0,
    -- The number of the lease's last step, so that one delayed on the way cannot undo a later one.
    step bigint NOT NULL DEFAULT 0,
    attempts bigint NOT NULL,
    -- Those made before an operator's last retry.
    earlier_attempts bigint NOT NULL DEFAULT 0,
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
    answer_bytes bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 85, autovacuum_vacuum_scale_factor = 0.02);

CREATE UNIQUE INDEX by_id ON jobs (id, caller);
CREATE INDEX by_state ON jobs (provider, state, seq);
CREATE INDEX by_line ON jobs (line_lane, line_account, line_route, due, seq) WHERE due IS NOT NULL;
CREATE INDEX by_ordering ON jobs (ordering, seq) WHERE ordering IS NOT NULL;
CREATE INDEX by_open_ordering ON jobs (ordering, seq) WHERE ordering IS NOT NULL AND ended_at IS NULL;
CREATE INDEX by_lease ON jobs (seq) WHERE leased;
CREATE INDEX by_end ON jobs (ended_at) WHERE ended_at IS NOT NULL;

-- A job's `request` and its `answer`. An empty `key_id` means that it is not encrypted.
CREATE TABLE payloads (
    seq bigint NOT NULL REFERENCES jobs ON DELETE CASCADE,
    kind text COLLATE "C" NOT NULL,
    key_id text COLLATE "C" NOT NULL,
    content bytea NOT NULL,
    PRIMARY KEY (seq, kind)
);

-- Ciphertext does not compress.
ALTER TABLE payloads ALTER content SET STORAGE EXTERNAL;
CREATE INDEX by_key ON payloads (key_id, seq, kind);

-- The gateways that are running, and the key with which each encrypts.
CREATE TABLE gateways (
    id bigint PRIMARY KEY,
    key_id text COLLATE "C" NOT NULL,
    alive_until bigint NOT NULL
);

-- Each connection adds to rows of its own, so no transaction waits for another. Only sums have a
-- meaning. The rows of closed connections are folded into those of backend 0.
CREATE TABLE counts (
    backend integer NOT NULL,
    provider text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    jobs bigint NOT NULL,
    bytes bigint NOT NULL,
    PRIMARY KEY (backend, provider, state)
) WITH (fillfactor = 50);

CREATE FUNCTION count_job() RETURNS trigger LANGUAGE plpgsql AS $$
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

CREATE TRIGGER job_added_or_removed AFTER INSERT OR DELETE ON jobs FOR EACH ROW EXECUTE FUNCTION count_job();

CREATE TRIGGER job_moved AFTER UPDATE ON jobs FOR EACH ROW
    WHEN ((old.state, old.request_bytes, old.answer_bytes) <> (new.state, new.request_bytes, new.answer_bytes))
    EXECUTE FUNCTION count_job();

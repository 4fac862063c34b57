-- Times are milliseconds since the Unix epoch.
CREATE TABLE jobs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    caller TEXT NOT NULL,
    provider TEXT NOT NULL,
    method TEXT NOT NULL,
    route TEXT,
    fingerprint BLOB NOT NULL,
    ordering BLOB,
    notify TEXT,
    keep_request INTEGER NOT NULL,
    line_lane INTEGER NOT NULL,
    line_account INTEGER NOT NULL,
    line_route INTEGER NOT NULL,
    state TEXT NOT NULL,
    -- When it may be claimed: 0 once that time has come, and NULL while it is leased, waits
    -- behind its ordering key, or is not waiting.
    due INTEGER,
    leased INTEGER NOT NULL DEFAULT 0,
    fence INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL,
    -- Those made before an operator's last retry.
    earlier_attempts INTEGER NOT NULL DEFAULT 0,
    doubt_since INTEGER,
    doubt_account INTEGER,
    not_before INTEGER,
    deadline INTEGER,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    ended_at INTEGER,
    status INTEGER,
    reason TEXT
) STRICT;

CREATE UNIQUE INDEX by_id ON jobs (id, caller);
CREATE INDEX by_state ON jobs (provider, state);
CREATE INDEX by_line ON jobs (line_lane, line_account, line_route, due) WHERE due IS NOT NULL;
CREATE INDEX by_ordering ON jobs (ordering, state) WHERE ordering IS NOT NULL;
CREATE INDEX by_lease ON jobs (leased) WHERE leased = 1;
CREATE INDEX by_end ON jobs (ended_at) WHERE ended_at IS NOT NULL;

-- Apart from `jobs`, so that a change of state rewrites no body. Headers are `name:value` lines.
CREATE TABLE requests (
    seq INTEGER PRIMARY KEY,
    upstream TEXT NOT NULL,
    target TEXT NOT NULL,
    at_root INTEGER NOT NULL,
    headers BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;

CREATE TABLE answers (
    seq INTEGER PRIMARY KEY,
    status INTEGER NOT NULL,
    headers BLOB NOT NULL,
    body BLOB
) STRICT;

CREATE TABLE counts (
    provider TEXT NOT NULL,
    state TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (provider, state)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    INSERT INTO counts VALUES (new.provider, new.state, 1) ON CONFLICT DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER job_moved AFTER UPDATE OF state ON jobs WHEN old.state != new.state BEGIN
    UPDATE counts SET jobs = jobs - 1 WHERE provider = old.provider AND state = old.state;
    INSERT INTO counts VALUES (new.provider, new.state, 1) ON CONFLICT DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE counts SET jobs = jobs - 1 WHERE provider = old.provider AND state = old.state;
    DELETE FROM requests WHERE seq = old.seq;
    DELETE FROM answers WHERE seq = old.seq;
END;

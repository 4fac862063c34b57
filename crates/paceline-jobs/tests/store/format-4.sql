-- A dump of a store in format 4, with a job that has a history. It is never edited.
PRAGMA user_version = 4;
BEGIN TRANSACTION;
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
INSERT INTO "counts" VALUES('shop','waiting',1);
CREATE TABLE credentials (
    seq INTEGER PRIMARY KEY,
    target TEXT NOT NULL,
    headers BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;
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
, trying_since INTEGER, weight INTEGER NOT NULL DEFAULT 10, inherited_lane TEXT, has_spare_request INTEGER NOT NULL DEFAULT 0, owner INTEGER, lane TEXT, never_left INTEGER NOT NULL DEFAULT 0, replaced_by TEXT, place INTEGER, history TEXT, changed_at INTEGER) STRICT;
INSERT INTO "jobs" VALUES(1,'a','n8n','shop','POST','POST /orders',X'AE6121C88BA555F64C3D812123EB799D128015541F850C5E9BF1D54C08AD8481',NULL,NULL,1,1,2,3,'waiting',0,0,2,1,0,1798761607000,-1,NULL,NULL,1798761600000,1798761609000,NULL,NULL,NULL,NULL,10,NULL,0,NULL,NULL,0,NULL,NULL,'[{"number":1,"sent_at":"2027-01-01T00:00:01Z","result":"server_error","status":502,"took_ms":2000}]',1798761603000);
CREATE TABLE requests (
    seq INTEGER PRIMARY KEY,
    upstream TEXT NOT NULL,
    target TEXT NOT NULL,
    at_root INTEGER NOT NULL,
    headers BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;
INSERT INTO "requests" VALUES(1,'api.shop.example','/shop/a%2Fb?b=1&a=+',0,X'782D613A313A20FF0A782D613A0A6964656D706F74656E63792D6B65793A6B0A',X'00FF0A');
CREATE UNIQUE INDEX by_id ON jobs (id, caller);
CREATE INDEX by_state ON jobs (provider, state);
CREATE INDEX by_ordering ON jobs (ordering, state) WHERE ordering IS NOT NULL;
CREATE INDEX by_lease ON jobs (leased) WHERE leased = 1;
CREATE INDEX by_end ON jobs (ended_at) WHERE ended_at IS NOT NULL;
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
CREATE INDEX by_weight ON jobs (ordering, weight) WHERE ordering IS NOT NULL AND ended_at IS NULL;
CREATE INDEX by_spare_request ON jobs (seq) WHERE has_spare_request;
CREATE INDEX by_owner ON jobs (ordering, owner) WHERE owner IS NOT NULL AND ended_at IS NULL;
CREATE INDEX by_line ON jobs (line_lane, line_account, line_route, due, coalesce(place, seq))
    WHERE due IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',1);
COMMIT;

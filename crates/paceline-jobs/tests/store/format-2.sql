-- A dump of a store in format 2, with a job that has failed and taken over a higher lane. It is never edited.
PRAGMA user_version = 2;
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
INSERT INTO "counts" VALUES('shop','cancelled',1);
INSERT INTO "counts" VALUES('shop','waiting',2);
CREATE TABLE credentials (
    seq INTEGER PRIMARY KEY,
    target TEXT NOT NULL,
    headers BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;
INSERT INTO "credentials" VALUES(2,'/shop/a%2Fb?b=1&a=+&key=1',X'782D613A313A20FF0A782D613A0A6964656D706F74656E63792D6B65793A6B0A617574686F72697A6174696F6E3A42656172657220310A',X'');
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
, trying_since INTEGER, weight INTEGER NOT NULL DEFAULT 10, inherited_lane TEXT, has_spare_request INTEGER NOT NULL DEFAULT 0) STRICT;
INSERT INTO "jobs" VALUES(1,'cancelled','n8n','shop','POST','POST /orders',X'A67FA79379A69B760202C604E45519CBF354EA1214D0DDD2885ABD930B480DF9',NULL,NULL,1,1,2,3,'cancelled',NULL,0,1,0,0,NULL,NULL,NULL,NULL,1798761600000,1798761600000,1798761600000,NULL,'cancelled on request',NULL,10,NULL,0);
INSERT INTO "jobs" VALUES(2,'failing','n8n','shop','POST','POST /orders',X'78A00E4BAA3CE471E9BA5D7945C4CA26579F784A5F9535904A1E3C74B1929666',X'0909090909090909090909090909090909090909090909090909090909090909',NULL,0,7,2,3,'waiting',0,0,1,1,0,1798761607000,-1,NULL,NULL,1798761600000,1798761600000,NULL,NULL,NULL,1798761603000,100,'urgent',0);
INSERT INTO "jobs" VALUES(3,'urgent','n8n','shop','POST','POST /orders',X'11FE2D9E38BDC466C5A46AB2C9237318BCF8BC1B2CFAFE03C3C82A9FE2C969C2',X'0909090909090909090909090909090909090909090909090909090909090909',NULL,1,7,2,3,'waiting',NULL,0,0,0,0,NULL,NULL,NULL,NULL,1798761600000,1798761600000,NULL,NULL,'an earlier job with the same Paceline-Order has not ended',NULL,100,NULL,0);
CREATE TABLE requests (
    seq INTEGER PRIMARY KEY,
    upstream TEXT NOT NULL,
    target TEXT NOT NULL,
    at_root INTEGER NOT NULL,
    headers BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;
INSERT INTO "requests" VALUES(1,'api.shop.example','/shop/a%2Fb?b=1&a=+',0,X'782D613A313A20FF0A782D613A0A6964656D706F74656E63792D6B65793A6B0A',X'00FF0A');
INSERT INTO "requests" VALUES(2,'api.shop.example','/shop/a%2Fb?b=1&a=+',0,X'782D613A313A20FF0A782D613A0A6964656D706F74656E63792D6B65793A6B0A',X'00FF0A');
INSERT INTO "requests" VALUES(3,'api.shop.example','/shop/a%2Fb?b=1&a=+',0,X'782D613A313A20FF0A782D613A0A6964656D706F74656E63792D6B65793A6B0A',X'00FF0A');
CREATE UNIQUE INDEX by_id ON jobs (id, caller);
CREATE INDEX by_state ON jobs (provider, state);
CREATE INDEX by_line ON jobs (line_lane, line_account, line_route, due) WHERE due IS NOT NULL;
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
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
COMMIT;

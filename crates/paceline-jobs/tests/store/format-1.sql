-- A dump of a store in format 1, taken while one job was being sent. It is never edited.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE answers (
    seq INTEGER PRIMARY KEY,
    status INTEGER NOT NULL,
    headers BLOB NOT NULL,
    body BLOB
) STRICT;
INSERT INTO "answers" VALUES(1,201,X'782D613A313A20FF0A782D613A0A6964656D706F74656E63792D6B65793A6B0A',X'6D616465');
CREATE TABLE counts (
    provider TEXT NOT NULL,
    state TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (provider, state)
) STRICT, WITHOUT ROWID;
INSERT INTO "counts" VALUES('shop','done',1);
INSERT INTO "counts" VALUES('shop','sending',1);
INSERT INTO "counts" VALUES('shop','waiting',2);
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
INSERT INTO "jobs" VALUES(1,'done','n8n','shop','POST','POST /orders',X'528785106541ADBEABE9EC60C2B998FC5901E03AEB63FEC81036BD853B054584',NULL,NULL,1,1,2,3,'done',NULL,0,1,1,0,NULL,NULL,NULL,NULL,1798761600000,1798761600000,1798761600000,201,NULL);
INSERT INTO "jobs" VALUES(2,'sending','n8n','shop','POST','POST /orders',X'E9642379F74373D06F6F0E69D75590E98F639779ADE5A988521E548A9257D800',X'0909090909090909090909090909090909090909090909090909090909090909',NULL,1,1,2,3,'sending',NULL,1,1,1,0,1798761607000,-1,NULL,NULL,1798761600000,1798761600000,NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(3,'behind','n8n','shop','POST','POST /orders',X'B335E97F7B0CC266E5CCF9DAD29050B86CF704462E29D277121150300211F2D8',X'0909090909090909090909090909090909090909090909090909090909090909',NULL,1,1,2,3,'waiting',NULL,0,0,0,0,NULL,NULL,NULL,NULL,1798761600000,1798761600000,NULL,NULL,'an earlier job with the same Paceline-Order has not ended');
INSERT INTO "jobs" VALUES(4,'later','n8n','shop','POST','POST /orders',X'EC687F1B2815C5A2EDFE427D0DB65A2F5ABD704ADFCF9F05B43B27E0328E775A',NULL,NULL,1,1,2,3,'waiting',1798761660000,0,0,0,0,NULL,NULL,1798761660000,NULL,1798761600000,1798761600000,NULL,NULL,NULL);
CREATE TABLE requests (
    seq INTEGER PRIMARY KEY,
    upstream TEXT NOT NULL,
    target TEXT NOT NULL,
    at_root INTEGER NOT NULL,
    headers BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;
INSERT INTO "requests" VALUES(2,'api.shop.example','/shop/a%2Fb?b=1&a=+',0,X'782D613A313A20FF0A782D613A0A6964656D706F74656E63792D6B65793A6B0A',X'00FF0A');
INSERT INTO "requests" VALUES(3,'api.shop.example','/shop/a%2Fb?b=1&a=+',0,X'782D613A313A20FF0A782D613A0A6964656D706F74656E63792D6B65793A6B0A',X'00FF0A');
INSERT INTO "requests" VALUES(4,'api.shop.example','/shop/a%2Fb?b=1&a=+',0,X'782D613A313A20FF0A782D613A0A6964656D706F74656E63792D6B65793A6B0A',X'00FF0A');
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
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',4);
COMMIT;

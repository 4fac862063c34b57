-- When it first failed, or was first held by an outage.
ALTER TABLE jobs ADD COLUMN trying_since INTEGER;
-- Of its lane. Jobs that are stored already are taken to be in `normal`.
ALTER TABLE jobs ADD COLUMN weight INTEGER NOT NULL DEFAULT 10;
-- The lane that it has taken over from a job ordered after it.
ALTER TABLE jobs ADD COLUMN inherited_lane TEXT;
CREATE INDEX by_weight ON jobs (ordering, weight) WHERE ordering IS NOT NULL AND ended_at IS NULL;
-- It is done, so its request may give way to a new job.
ALTER TABLE jobs ADD COLUMN has_spare_request INTEGER NOT NULL DEFAULT 0;
CREATE INDEX by_spare_request ON jobs (seq) WHERE has_spare_request;

-- The request of a job without `keep_request`, as it is sent. It is erased when the job ends, and what
-- `requests` has is the same without credentials. An empty body here is the one in `requests`.
-- A job of format 1 has no row here, so all of its request is erased.
CREATE TABLE credentials (
    seq INTEGER PRIMARY KEY,
    target TEXT NOT NULL,
    headers BLOB NOT NULL,
    body BLOB NOT NULL
) STRICT;

-- Format 1 erased the request of every cancelled job.
UPDATE jobs SET keep_request = 0 WHERE state = 'cancelled';

ALTER TABLE jobs
    -- When it first failed, or was first held by an outage.
    ADD COLUMN trying_since bigint,
    -- Of its lane. Jobs that are stored already are taken to be in `normal`.
    ADD COLUMN weight bigint NOT NULL DEFAULT 10,
    -- The lane that it has taken over from a job ordered after it.
    ADD COLUMN inherited_lane text;

CREATE INDEX by_weight ON jobs (ordering, weight) WHERE ordering IS NOT NULL AND ended_at IS NULL;
CREATE INDEX by_spare_request ON jobs (seq) WHERE state = 'done' AND request_bytes > 0;

-- A job without `keep_request` now has two payloads in place of `request`. `credentials` is the request as
-- it is sent, and is erased when the job ends. `redacted` is the same without credentials, and is kept.
-- An empty body in the first is the one in the second. A `request` of such a job is erased whole.

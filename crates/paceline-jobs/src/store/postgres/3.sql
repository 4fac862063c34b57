ALTER TABLE jobs
    -- For a job with an ordering key: whose data it changes, and the name of its own lane.
    ADD COLUMN owner bigint,
    ADD COLUMN lane text,
    -- It has made attempts, and none of them left.
    ADD COLUMN never_left boolean NOT NULL DEFAULT false,
    -- The id of the job that has taken its place.
    ADD COLUMN replaced_by text,
    -- The `seq` of the first job that it stands in for, which gives its place in its flow.
    ADD COLUMN place bigint;

CREATE INDEX by_owner ON jobs (ordering, owner) WHERE owner IS NOT NULL AND ended_at IS NULL;
DROP INDEX by_line;
CREATE INDEX by_line ON jobs (line_lane, line_account, line_route, due, coalesce(place, seq))
    WHERE due IS NOT NULL;

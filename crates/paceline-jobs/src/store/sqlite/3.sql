-- For a job with an ordering key: whose data it changes, and the name of its own lane.
ALTER TABLE jobs ADD COLUMN owner INTEGER;
ALTER TABLE jobs ADD COLUMN lane TEXT;
CREATE INDEX by_owner ON jobs (ordering, owner) WHERE owner IS NOT NULL AND ended_at IS NULL;
-- It has made attempts, and none of them left.
ALTER TABLE jobs ADD COLUMN never_left INTEGER NOT NULL DEFAULT 0;
-- The id of the job that has taken its place.
ALTER TABLE jobs ADD COLUMN replaced_by TEXT;

-- The `seq` of the first job that it stands in for, which gives its place in its flow.
ALTER TABLE jobs ADD COLUMN place INTEGER;
DROP INDEX by_line;
CREATE INDEX by_line ON jobs (line_lane, line_account, line_route, due, coalesce(place, seq))
    WHERE due IS NOT NULL;

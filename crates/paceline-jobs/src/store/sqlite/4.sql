-- Its attempts, as JSON.
ALTER TABLE jobs ADD COLUMN history TEXT;
-- When its state or its attempts last changed, where that was before `updated_at`.
ALTER TABLE jobs ADD COLUMN changed_at INTEGER;

ALTER TABLE jobs
    -- Its attempts, as JSON.
    ADD COLUMN history text,
    -- When its state or its attempts last changed, where that was before `updated_at`.
    ADD COLUMN changed_at bigint;

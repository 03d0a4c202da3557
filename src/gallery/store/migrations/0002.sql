-- Replicas of schema version 1 check the version only at startup. Renaming a column that they poll
-- makes them unready, so that they cannot match an inactive subject.
ALTER TABLE changes RENAME COLUMN stamp TO commit_id;

-- 1 for a row that a restore added and that an operator has not activated.
ALTER TABLE subjects ADD COLUMN inactive INTEGER NOT NULL DEFAULT 0;
ALTER TABLE api_keys ADD COLUMN inactive INTEGER NOT NULL DEFAULT 0;

-- The first change log position of the erasing commit, by which replicas read tombstones incrementally.
ALTER TABLE tombstones ADD COLUMN position INTEGER NOT NULL DEFAULT 0;
CREATE INDEX tombstones_by_position ON tombstones (position);

-- One row: see `ClockRecord`. It starts at the latest stored timestamp, or at 0 in a new gallery.
CREATE TABLE clock (
    trusted_time    INTEGER NOT NULL,
    pending_skew    INTEGER NOT NULL,
    pending_elapsed INTEGER NOT NULL
);
INSERT INTO clock (trusted_time, pending_skew, pending_elapsed)
SELECT coalesce(max(created), 0), 0, 0 FROM (
    SELECT max(created) AS created FROM audit
    UNION ALL SELECT max(created) FROM subjects
    UNION ALL SELECT max(created) FROM collections
) AS latest;

-- One row. `has_unchecked_cells` is 1 while plaintext cells without a checksum may exist.
CREATE TABLE settings (
    audit_retention     INTEGER NOT NULL,
    has_unchecked_cells INTEGER NOT NULL
);
-- Version 1 did not store the audit retention. A log that spans more than 91 days had a longer one than
-- the default of 90 days, so it gets the maximum of 36,500 days.
INSERT INTO settings (audit_retention, has_unchecked_cells)
SELECT
    CASE WHEN max(created) - min(created) > 91 * 86400000000 THEN 36500 ELSE 90 END * 86400000000,
    CASE WHEN EXISTS (SELECT 1 FROM subjects) AND NOT EXISTS (SELECT 1 FROM data_keys) THEN 1 ELSE 0 END
FROM audit;

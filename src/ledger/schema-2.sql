-- What format 2 adds to format 1.

CREATE TABLE run (
    -- Unique across ledgers, so that they can be merged.
    id TEXT PRIMARY KEY,
    -- The name of the budget that it shares.
    budget TEXT,
    -- SHA-256 of about.
    checksum BLOB NOT NULL,
    -- JSON: its binding, its start and end, and what it spent.
    about TEXT NOT NULL
) STRICT;
CREATE INDEX run_by_budget ON run (budget);

-- Finds the same bytes under another task.
CREATE INDEX capture_by_bytes ON capture (iif(json_valid(about), about ->> '$.extent.sha256', NULL));

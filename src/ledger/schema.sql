-- Format 1, to which schema-2.sql adds. Later releases must open every format: tests/fixtures/ has a ledger of each.

CREATE TABLE capture (
    -- Never reused, so that a recorder can tell that its row was replaced.
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    path TEXT NOT NULL,
    -- The sum of all that its records state, before reconciling.
    stated_tokens INTEGER NOT NULL,
    -- SHA-256 of about.
    checksum BLOB NOT NULL,
    -- JSON: what was read, how, and under which binding.
    about TEXT NOT NULL
) STRICT;
CREATE INDEX capture_by_path ON capture (path);

CREATE TABLE record (
    id INTEGER PRIMARY KEY,
    capture INTEGER NOT NULL REFERENCES capture,
    -- SHA-256 of facts.
    checksum BLOB NOT NULL,
    -- JSON in a zstd frame: facts about one thread.
    facts BLOB NOT NULL
) STRICT;
CREATE INDEX record_by_capture ON record (capture);

-- The records that hold an id, by a hash of the id. Only these can conflict over it.
CREATE TABLE identity (
    key INTEGER NOT NULL,
    record INTEGER NOT NULL,
    PRIMARY KEY (key, record)
) STRICT, WITHOUT ROWID;

CREATE VIEW provenance AS SELECT
    path,
    about ->> '$.extent.sha256' AS sha256,
    about ->> '$.extent.bytes' AS bytes,
    about ->> '$.source.format' AS format,
    coalesce(
        (about ->> '$.source.version[0]') || '.' || (about ->> '$.source.version[1]')
            || '.' || (about ->> '$.source.version[2]'),
        about ->> '$.source.origin.binding.runtimeVersion'
    ) AS runtime_version,
    about ->> '$.source.origin.binding.taskId' AS task,
    about ->> '$.source.origin.binding.attemptId' AS attempt,
    about ->> '$.source.origin.binding.revision' AS revision,
    about ->> '$.importedAt' AS imported_at
FROM capture;

-- The tables of both databases, in SQLite's types, which mod.rs translates. Only the five tables
-- of cells hold anything personal.
--
-- A key is a surrogate, and is never used twice. A column that names a cell is 0 if there is none. A
-- uid is random, so that it means the same in every copy of the gallery. Times are microseconds
-- since 1970.

-- One row, which identifies this gallery in its backups.
CREATE TABLE gallery (uid INTEGER NOT NULL);

-- One row: the last key and the last position in the change log that were allocated.
CREATE TABLE counters (
    last_key    INTEGER NOT NULL,
    last_change INTEGER NOT NULL
);
INSERT INTO counters VALUES (0, 0);

-- The change log: the target of each write. See change_log.rs.
CREATE TABLE changes (
    position   INTEGER PRIMARY KEY,
    collection INTEGER NOT NULL,
    subject    INTEGER NOT NULL,
    stamp      INTEGER NOT NULL
);

CREATE TABLE spaces (
    key       INTEGER PRIMARY KEY,
    id        TEXT NOT NULL,
    dimension INTEGER NOT NULL,
    metric    TEXT NOT NULL
);

-- `retired` is 1 for a collection that is deleted, while its subjects are being erased.
-- A retention of 0 is none, and `amended` is when it last changed, or 0.
CREATE TABLE collections (
    key           INTEGER PRIMARY KEY,
    name          TEXT NOT NULL,
    verify_risk   REAL,
    identify_risk REAL,
    created       INTEGER NOT NULL,
    retired       INTEGER NOT NULL,
    retention     INTEGER NOT NULL,
    uid           INTEGER NOT NULL,
    amended       INTEGER NOT NULL
);
CREATE UNIQUE INDEX collections_by_name ON collections (name) WHERE retired = 0;

-- `amended` is when the terms last changed, or 0.
CREATE TABLE subjects (
    collection    INTEGER NOT NULL REFERENCES collections,
    key           INTEGER NOT NULL,
    created       INTEGER NOT NULL,
    id_cell       INTEGER NOT NULL,
    metadata_cell INTEGER NOT NULL,
    terms_cell    INTEGER NOT NULL,
    uid           INTEGER NOT NULL,
    amended       INTEGER NOT NULL,
    PRIMARY KEY (collection, key)
) WITHOUT ROWID;

CREATE TABLE photos (
    collection INTEGER NOT NULL,
    subject    INTEGER NOT NULL,
    key        INTEGER NOT NULL,
    spectrum   INTEGER NOT NULL,
    created    INTEGER NOT NULL,
    id_cell    INTEGER NOT NULL,
    crop_cell  INTEGER NOT NULL,
    uid        INTEGER NOT NULL,
    PRIMARY KEY (collection, subject, key),
    FOREIGN KEY (collection, subject) REFERENCES subjects DEFERRABLE INITIALLY DEFERRED
) WITHOUT ROWID;

CREATE TABLE templates (
    collection      INTEGER NOT NULL,
    subject         INTEGER NOT NULL,
    photo           INTEGER NOT NULL,
    space           INTEGER NOT NULL REFERENCES spaces,
    cell            INTEGER NOT NULL,
    attachment_cell INTEGER NOT NULL,
    PRIMARY KEY (collection, subject, photo, space),
    FOREIGN KEY (collection, subject, photo) REFERENCES photos
) WITHOUT ROWID;

-- Ids and terms; metadata and photo ids; crops; templates; auxiliary templates. See cell_tables.rs
-- for their storage, cell.rs for their encoding, and codec.rs for their values.
CREATE TABLE id_cells         (key INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE detail_cells     (key INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE crop_cells       (key INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE template_cells   (key INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE attachment_cells (key INTEGER PRIMARY KEY, data BLOB NOT NULL);

-- The uids of the collections, subjects and single photos that were erased.
CREATE TABLE tombstones (uid INTEGER NOT NULL);

-- `allows` is JSON. `revoked` is a time, or 0.
CREATE TABLE api_keys (
    id      TEXT PRIMARY KEY,
    digest  BLOB NOT NULL,
    allows  TEXT NOT NULL,
    created INTEGER NOT NULL,
    revoked INTEGER NOT NULL
);

-- `subject` is 0 for none, and `home` is the key of the subject's collection.
CREATE TABLE audit (
    key        INTEGER PRIMARY KEY,
    created    INTEGER NOT NULL,
    home       INTEGER NOT NULL,
    subject    INTEGER NOT NULL,
    key_id     TEXT NOT NULL,
    action     TEXT NOT NULL,
    collection TEXT NOT NULL,
    outcome    TEXT NOT NULL,
    request_id TEXT NOT NULL
);
CREATE INDEX audit_by_subject ON audit (subject, key);
CREATE INDEX audit_by_key ON audit (key_id, key);
CREATE INDEX audit_by_collection ON audit (collection, key);

-- The keys that cells are encrypted with, each wrapped by the operator's key. New cells use the
-- highest generation. Generation 0 has no key, and stands for cells that are not encrypted yet.
CREATE TABLE data_keys (
    generation INTEGER PRIMARY KEY,
    wrapped    BLOB NOT NULL
);

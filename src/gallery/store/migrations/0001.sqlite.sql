-- What SQLite adds to 0001.sql.

INSERT INTO gallery VALUES (random());

-- The free list: zeroed cells that can be reused.
CREATE TABLE vacancies (
    vault INTEGER NOT NULL,
    size  INTEGER NOT NULL,
    cell  INTEGER NOT NULL,
    PRIMARY KEY (vault, size, cell)
) WITHOUT ROWID;

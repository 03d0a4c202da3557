-- What PostgreSQL adds to 0001.sql.

CREATE TABLE gallery_format (version BIGINT NOT NULL);

INSERT INTO gallery VALUES (('x' || left(md5(gen_random_uuid()::text), 16))::bit(64)::bigint);

-- Short-lived digests of deletion targets, encoded as cells: see erasure_notices.rs.
CREATE TABLE notices (
    position BIGINT PRIMARY KEY,
    digest   BYTEA NOT NULL,
    created  TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp()
);

-- These do not compress. ANALYZE must not copy cells into pg_statistic, where no erasure reaches.
ALTER TABLE crop_cells       ALTER data SET STATISTICS 0, ALTER data SET STORAGE EXTERNAL;
ALTER TABLE attachment_cells ALTER data SET STATISTICS 0, ALTER data SET STORAGE EXTERNAL;
ALTER TABLE template_cells   ALTER data SET STATISTICS 0;
ALTER TABLE detail_cells     ALTER data SET STATISTICS 0;
ALTER TABLE id_cells         ALTER data SET STATISTICS 0;
ALTER TABLE notices          ALTER digest SET STATISTICS 0;

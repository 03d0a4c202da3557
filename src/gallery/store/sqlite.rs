//! SQLite specifics: pragmas, schema creation and WAL truncation.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe, ConnectOptions, Connection};

use super::Dialect;
use super::migrations::{apply_migrations, check_version};
use crate::gallery::{DataDirectory, Error};

pub const DIALECT: Dialect = Dialect {
    is_shared: false,
    begin_read: "BEGIN",
    begin_write: "BEGIN IMMEDIATE",
    blob_type: "BLOB",
    format_text_as_blob: |column| format!("CAST({column} AS BLOB)"),
    retained_change_count: 4096,
    type_names: &[],
    initial_schema: include_str!("migrations/0001.sqlite.sql"),
    set_version: "PRAGMA user_version =",
};

/// Temporary files would put personal data outside the data directory.
const COMMON_PRAGMAS: &str = "PRAGMA busy_timeout = 10000; PRAGMA temp_store = MEMORY;";

/// Template pages are interleaved with crop pages, so large pages save seeks at startup.
const PAGE_SIZE_PRAGMA: &str = "PRAGMA page_size = 16384;";

/// `secure_delete` zeroes a table's root page when a split turns it into an interior page.
const WRITER_PRAGMAS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA cache_size = -8192;
    PRAGMA wal_autocheckpoint = 256;
    PRAGMA journal_size_limit = 8388608;";

const READ_POOL_SIZE: u32 = 4;

/// Opens or creates the gallery in `data_dir`. Returns the writer's pool and the readers' pool.
pub async fn open_pools(data_dir: &Path) -> Result<(AnyPool, AnyPool), Error> {
    if !DataDirectory::has_gallery(data_dir) {
        create_schema(&DataDirectory::create_staging_database(data_dir)?).await?;
        DataDirectory::publish_staging_database(data_dir)?;
    }
    let file = DataDirectory::check_database(data_dir)?;
    let options = build_connect_options(&file)?;
    let pool = |size, settings: &'static str| {
        let pool = AnyPoolOptions::new()
            .max_connections(size)
            .test_before_acquire(false)
            .idle_timeout(None)
            .max_lifetime(None)
            .after_connect(move |connection, _| {
                let settings = sqlx::raw_sql(AssertSqlSafe(format!("{COMMON_PRAGMAS}{settings}")));
                Box::pin(async move { settings.execute(connection).await.map(drop) })
            });
        pool.connect_lazy_with(options.clone())
    };
    let (write_pool, read_pool) = (pool(1, WRITER_PRAGMAS), pool(READ_POOL_SIZE, ""));

    // Use a dedicated connection, because a pool retries failed pragmas and hides the cause.
    let mut connection = options.connect().await?;
    let opened = async {
        sqlx::raw_sql(COMMON_PRAGMAS).execute(&mut connection).await?;
        match get_schema_version(&mut connection).await? {
            ..=0 => return Err(Error::TruncatedDatabase(file)),
            version => check_version(version)?,
        }
        sqlx::raw_sql(WRITER_PRAGMAS).execute(&mut connection).await?;
        Ok::<_, Error>(write_pool.acquire().await.map(drop)?)
    };
    let opened = opened.await;
    connection.close().await?;
    opened.map(|()| (write_pool, read_pool))
}

fn build_connect_options(file: &Path) -> Result<AnyConnectOptions, Error> {
    let file = percent_encode(file.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let options: AnyConnectOptions = format!("sqlite:{file}").parse()?;
    Ok(options.disable_statement_logging())
}

/// Writes the schema into the empty `file`. Nothing else uses that file yet, so it needs no journal.
async fn create_schema(file: &Path) -> Result<(), Error> {
    let mut connection = build_connect_options(file)?.connect().await?;
    let begin = format!("{PAGE_SIZE_PRAGMA} PRAGMA journal_mode = MEMORY; BEGIN");
    sqlx::raw_sql(AssertSqlSafe(begin)).execute(&mut connection).await?;
    apply_migrations(&mut connection, &DIALECT, 0).await?;
    sqlx::raw_sql("COMMIT").execute(&mut connection).await?;
    Ok(connection.close().await?)
}

pub async fn get_schema_version(connection: &mut AnyConnection) -> Result<i64, Error> {
    let query = sqlx::query_scalar("PRAGMA user_version");
    Ok(query.fetch_one(connection).await?)
}

/// Checkpoints the write-ahead log and truncates it, so that neither file retains overwritten
/// bytes. It waits for readers of earlier snapshots.
pub async fn truncate_wal(write_pool: &AnyPool) -> Result<(), Error> {
    let checkpoint = sqlx::query_scalar("PRAGMA wal_checkpoint(TRUNCATE)");
    match checkpoint.fetch_one(write_pool).await? {
        0_i64 => Ok(()),
        _ => Err(Error::CheckpointBlocked),
    }
}

//! The storage of a test gallery: SQLite or PostgreSQL, encrypted or not.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use nirmatch::gallery::{DataDirectory, Error, Gallery, GalleryOptions};
use tempfile::TempDir;

use super::{build_space, connect_sqlite};
use crate::support::postgres::Postgres;

pub struct TestDatabase {
    pub options: GalleryOptions,
    pub postgres: Option<Postgres>,
    directory: TempDir,
}

impl TestDatabase {
    pub fn sqlite() -> Self {
        Self {
            options: GalleryOptions::default(),
            postgres: None,
            directory: TempDir::new().unwrap(),
        }
    }

    /// Creates a PostgreSQL database, encrypted under key 1.
    pub async fn postgres() -> Self {
        let (mut database, postgres) = (Self::sqlite(), Postgres::new().await);
        database.options.database_url = Some(postgres.url().parse().unwrap());
        // Scheduling delays under load must not be mistaken for a lost connection.
        database.options.max_lag = Duration::from_secs(60);
        database.postgres = Some(postgres);
        database.write_key_file(&[1]);
        database
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub async fn open(&self) -> Gallery {
        self.try_open("a").await.unwrap()
    }

    /// On PostgreSQL, each call opens another replica.
    pub async fn try_open(&self, space_id: &str) -> Result<Gallery, Error> {
        let data_dir = match self.postgres {
            Some(_) => TempDir::new_in(&self.directory).unwrap().keep(),
            None => self.data_dir(),
        };
        Gallery::open_with_options(
            DataDirectory::lock_directory(&data_dir)?,
            build_space(space_id),
            &self.options,
        )
        .await
    }

    /// Writes a key file with one key per element of `key_bytes`: that byte, repeated 32 times.
    pub fn write_key_file(&mut self, key_bytes: &[u8]) {
        let lines = key_bytes.iter().map(|&byte| hex::encode([byte; 32]) + "\n");
        let (temporary_file, file) =
            (self.directory.path().join("draft"), self.directory.path().join("keys"));
        fs::write(&temporary_file, lines.collect::<String>()).unwrap();
        fs::rename(temporary_file, &file).unwrap();
        self.options.encryption_key_file = Some(file);
    }

    /// Executes `sql` on a direct connection, bypassing the gallery.
    pub async fn execute_sql(&self, sql: &str) {
        if let Some(postgres) = &self.postgres {
            return postgres.execute_sql(sql).await;
        }
        let mut connection = connect_sqlite(&self.data_dir()).await;
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql.to_owned())).execute(&mut connection).await.unwrap();
        sqlx::Connection::close(connection).await.unwrap();
    }

    /// Removes the gallery, which must be closed.
    pub async fn drop_gallery(&self) {
        match self.postgres {
            Some(_) => self.execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public").await,
            None => drop(fs::remove_dir_all(self.data_dir())),
        }
    }
}

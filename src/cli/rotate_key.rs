//! `nirmatch rotate-key`.

use clap::Args;
use serde_json::json;

use super::config_args::ConfigFileArg;
use super::database::load_database_config;
use super::{Error, logging, output};
use crate::gallery::Gallery;

#[derive(Args)]
#[command(
    after_help = "First put a new key on the first line of the key file, above the old one. \
    Stop the server unless the gallery is in PostgreSQL."
)]
pub struct RotateKeyArgs {
    /// Data directory [default: nirmatch in the user's data directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// File that contains the new key, then the old key
    #[arg(long, value_name = "FILE")]
    encryption_key_file: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    file: ConfigFileArg,
}

impl RotateKeyArgs {
    pub async fn run(self) -> Result<(), Error> {
        let config = load_database_config(&self.file.collect_sources([
            ("data_dir", self.data_dir.as_deref()),
            ("encryption_key_file", self.encryption_key_file.as_deref()),
        ]))?;
        logging::init(config.log);
        let rotated = Gallery::rotate_key(&config.data_dir, &config.gallery).await?;
        output::print_line(match (self.json, rotated) {
            (true, _) => output::format_json(&json!({ "rotated": rotated })),
            (false, true) => "The gallery is now encrypted with the first key in the file.".into(),
            (false, false) => "The first key in the file is already in use. To rotate it, add a \
                               new key on a line above it."
                .into(),
        })
    }
}

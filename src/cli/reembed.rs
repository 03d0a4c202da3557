//! `nirmatch reembed`.

use clap::Args;

use super::config_args::{MatcherArg, ModelArgs};
use super::{Error, logging, output};
use crate::config::Config;
use crate::reembed::reembed_gallery;

#[derive(Args)]
#[command(after_help = "Run it with the server's settings and the new --models. Then restart the \
    server with those models; it embeds only the photos that were enrolled in between.")]
pub struct ReembedArgs {
    /// Data directory [default: nirmatch in the user's data directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Key file of an encrypted gallery
    #[arg(long, value_name = "FILE")]
    encryption_key_file: Option<String>,
    /// Number of photos embedded concurrently, at low priority [default: one per core]
    #[arg(long, value_name = "N")]
    workers: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    models: ModelArgs,
    #[command(flatten)]
    matcher: MatcherArg,
}

impl ReembedArgs {
    pub async fn run(self) -> Result<(), Error> {
        let config = Config::load(&self.models.collect_sources([
            ("data_dir", self.data_dir.as_deref()),
            ("encryption_key_file", self.encryption_key_file.as_deref()),
            ("workers", self.workers.as_deref()),
            self.matcher.as_override(),
        ]))?;
        logging::init(config.log);
        let summary = reembed_gallery(&config, &mut logging::create_download_reporter()).await?;
        output::print_line(if self.json {
            output::format_json(&summary)
        } else {
            format!(
                "Embedded {} for {}, and skipped {} erased or corrupt. Restart the server with \
                 these models.",
                output::format_count(summary.embedded_photos, "photo"),
                summary.model,
                summary.skipped_photos,
            )
        })
    }
}

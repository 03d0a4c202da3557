//! `nirmatch setup`.

use clap::Args;
use serde_json::json;

use super::config_args::ModelArgs;
use super::{Error, logging, output};

#[derive(Args)]
pub struct SetupArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    models: ModelArgs,
}

impl SetupArgs {
    pub fn run(self) -> Result<(), Error> {
        let config = self.models.load_config()?;
        logging::init(config.log);
        let provisioner = config.build_provisioner();
        let mut on_progress = logging::create_download_reporter();
        // The library is not loaded, so that a GPU container image can be built without a GPU.
        let library = provisioner.provision_library(&mut on_progress)?.display().to_string();
        let bundle = provisioner.load_bundle(&mut on_progress)?;
        output::print_line(if self.json {
            output::format_json(&json!({ "runtime_library": library, "model": bundle.name() }))
        } else {
            output::format_table(&[], [["runtime", &library], ["model", bundle.name()]])
        })
    }
}

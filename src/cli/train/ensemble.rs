//! `nirmatch-train ensemble` and `reproduce --paper klare-jain`.

use clap::Args;

use super::common::{TrainingImageArgs, TrainingRunArgs};
use crate::cli::{Error, ExitStatus, output};
use crate::eval::Protocol;
use crate::train::ensemble::{EnsembleConfig, EnsembleReport, KlareJainReport};

#[derive(Args)]
pub struct EnsembleArgs {
    #[command(flatten)]
    images: TrainingImageArgs,
    #[command(flatten)]
    config: EnsembleConfig,
    #[command(flatten)]
    run: TrainingRunArgs,
}

impl EnsembleArgs {
    pub(super) fn run(self) -> Result<ExitStatus, Error> {
        let images = self.images.read()?;
        self.run.with_trainer(|trainer, directory| {
            let (bundle, report) = trainer.train_ensemble(&images, self.config)?;
            let table = output::format_table(&EnsembleReport::HEADER, report.format_rows());
            let text = format!("{table}\n\n{}", report.format_summary().join("\n"));
            self.run.write_report(directory, &report, text, &report.render_html())?;
            self.run.write_bundle(directory, &bundle)
        })
    }
}

pub(super) fn reproduce_klare_jain(
    run: &TrainingRunArgs,
    protocol: &Protocol,
    config: EnsembleConfig,
) -> Result<ExitStatus, Error> {
    run.with_trainer(|trainer, directory| {
        let report = trainer.reproduce_klare_jain(protocol, config)?;
        let text = output::format_table(&KlareJainReport::HEADER, report.format_rows());
        run.write_report(directory, &report, text, &report.render_html())?;
        if let Some(svg) = report.build_cmc_plot().render_svg() {
            directory.write_file("cmc.svg", svg.as_bytes())?;
        }
        Ok(ExitStatus::Success)
    })
}

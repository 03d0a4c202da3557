//! `nirmatch-train reproduce`.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Command, ValueEnum};
use serde::Serialize;

use super::common::{TrainingImageArgs, TrainingRunArgs};
use super::ensemble;
use super::networks::allow_casia_instead;
use crate::cli::{Error, ExitStatus, output};
use crate::eval::{CasiaView, Protocol, RandomSplitConfig};
use crate::train::ensemble::EnsembleConfig;
use crate::train::{CoupleConfig, RealeReport, RealeTable};

#[derive(Args)]
#[command(mut_args(allow_casia_instead))]
pub struct ReproduceArgs {
    /// Paper whose protocol is run
    #[arg(long, value_enum, default_value_t)]
    paper: Paper,
    #[command(flatten)]
    images: TrainingImageArgs,
    /// Run View 2 of CASIA NIR-VIS 2.0, from the directory that contains `protocols`
    #[arg(long, value_name = "DIR", conflicts_with_all = ["splits", "test_people"])]
    casia: Option<PathBuf>,
    /// Number of random splits [default: as in the paper]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::from(1..=1000))]
    splits: Option<usize>,
    /// Number of test subjects per split [default: half]
    #[arg(long, value_name = "N")]
    test_people: Option<usize>,
    #[command(flatten)]
    couple: CoupleConfig,
    #[command(flatten)]
    ensemble_config: EnsembleConfig,
    #[command(flatten)]
    run: TrainingRunArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Paper {
    /// Reale et al. (2016): the coupled networks
    #[default]
    Reale,
    /// Klare and Jain (2010): the feature ensemble
    KlareJain,
}

/// Fails with `message` if any of the `flags`, which would be ignored, differs from its default.
fn require_defaults<T: Args + Serialize>(flags: &T, message: &str) -> Result<(), Error> {
    let no_arguments = T::augment_args(Command::default()).get_matches_from([""]);
    let defaults = T::from_arg_matches(&no_arguments).expect("each flag has a default");
    if output::format_json(flags) == output::format_json(&defaults) {
        Ok(())
    } else {
        Err(Error::Usage(message.into()))
    }
}

impl ReproduceArgs {
    pub(super) fn run(self) -> Result<ExitStatus, Error> {
        match self.paper {
            Paper::Reale => {
                require_defaults(&self.ensemble_config, "--subspaces is for --paper klare-jain")?
            }
            Paper::KlareJain => {
                require_defaults(&self.couple, "the training flags are for --paper reale")?
            }
        }
        let (protocol, published) = match &self.casia {
            Some(root) => (Protocol::read_casia(root, CasiaView::Test)?, RealeTable::NirVis),
            None => (self.build_random_splits()?, RealeTable::Hfb),
        };
        if self.paper == Paper::KlareJain {
            return ensemble::reproduce_klare_jain(&self.run, &protocol, self.ensemble_config);
        }
        self.run.with_trainer(|trainer, directory| {
            let report = trainer.reproduce_reale(&protocol, published, &self.couple)?;
            let text = output::format_table(&RealeReport::header(), report.format_rows());
            self.run.write_report(directory, &report, text, &report.render_html())?;
            Ok(ExitStatus::Success)
        })
    }

    fn build_random_splits(&self) -> Result<Protocol, Error> {
        let default_count = match self.paper {
            Paper::Reale => 10,
            Paper::KlareJain => 5,
        };
        let splits = RandomSplitConfig {
            count: self.splits.unwrap_or(default_count),
            test_subject_count: self.test_people,
            max_references_per_subject: None,
            seed: self.run.seed,
        };
        Ok(Protocol::from_random_splits(&self.images.read()?, splits)?)
    }
}

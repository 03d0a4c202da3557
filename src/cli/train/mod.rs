//! `nirmatch-train`.

mod common;
mod ensemble;
mod networks;
mod reproduce;

use clap::{Parser, Subcommand};

use super::{Error, ExitStatus};

/// Trains nirmatch models offline.
#[derive(Parser)]
#[command(name = "nirmatch-train", version, max_term_width = 100)]
#[command(
    after_help = "DATA is a directory with one subdirectory per subject, or a list of paths whose \
    parent directory is the subject id. Rerun an interrupted command to resume it.\n\n\
    Exit codes: 0 success, 1 the result was worse and was not written, 2 error."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Fine-tune NIRNet for your cameras (recommended for most deployments)
    Adapt(networks::AdaptArgs),
    /// Build a calibrated bundle from an externally trained network
    Import(networks::ImportCommandArgs),
    /// Train the IDNet of Reale et al. (2016) from scratch on visible images
    Idnet(networks::IdnetArgs),
    /// Fine-tune a bundle's VisNet and NIRNet jointly with that paper's contrastive loss
    Couple(networks::CoupleArgs),
    /// Search for the best trainable sections and hyperparameters of `couple`
    Search(networks::SearchArgs),
    /// Add the feature ensemble of Klare and Jain (2010) to a bundle and fit its weight
    Ensemble(ensemble::EnsembleArgs),
    /// Run a paper's protocol and compare the result with the published one
    Reproduce(reproduce::ReproduceArgs),
}

/// Parses the command line, runs the command and exits.
pub fn main() -> ! {
    super::exit_process(Cli::parse().command.run())
}

impl Command {
    fn run(self) -> Result<ExitStatus, Error> {
        match self {
            Self::Adapt(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Idnet(command) => command.run(),
            Self::Couple(command) => command.run(),
            Self::Search(command) => command.run(),
            Self::Ensemble(command) => command.run(),
            Self::Reproduce(command) => command.run(),
        }
    }
}

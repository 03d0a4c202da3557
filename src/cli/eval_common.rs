//! Model loading and failure reporting, shared by `eval`, `calibrate` and the trainer.

use std::collections::BTreeMap;

use super::{logging, output};
use crate::config::Config;
use crate::eval::{Error, ExtractionFailure, ImageRole, OfflineModels};

/// Initializes logging and loads the configured models.
pub fn load_models(config: Config) -> Result<OfflineModels, Error> {
    logging::init(config.log);
    OfflineModels::new(config, logging::create_download_reporter())
}

/// Formats the failure count for each role and category, with one example path.
pub fn format_failure_table(failures: &[ExtractionFailure]) -> Option<String> {
    let mut groups = BTreeMap::new();
    for failure in failures {
        let group = groups.entry((failure.role, failure.category));
        group.or_insert((0, &failure.path)).0 += 1;
    }
    let rows = groups.into_iter().map(|((role, category), (count, path))| {
        let role = match role {
            ImageRole::Reference => "reference",
            ImageRole::Probe => "probe",
        };
        [&count.to_string(), role, category, path].map(str::to_owned)
    });
    let header = ["IMAGES", "FAILED AS", "REASON", "EXAMPLE"];
    (!failures.is_empty()).then(|| output::format_table(&header, rows))
}

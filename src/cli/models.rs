//! `nirmatch models`.

use clap::Args;
use serde_json::json;

use super::{Error, output};
use crate::model::DEFAULT_HUB_URL;
use crate::model::registry::{DEFAULT_PRESET, ModelPreset, PRESETS};

#[derive(Args)]
pub struct ModelsArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl ModelsArgs {
    pub fn run(self) -> Result<(), Error> {
        if self.json {
            let presets = PRESETS.each_ref().map(convert_to_json);
            return output::print_line(output::format_json(&json!({ "presets": presets })));
        }
        let header = ["PRESET", "LICENSE", "COMMERCIAL USE", "DOWNLOAD", "SUMMARY"];
        let table = output::format_table(&header, PRESETS.iter().map(format_row));
        output::print_line(format!(
            "{table}\n\nSelect one with --models PRESET. Downloading a non-commercial preset \
             requires --accept-license LICENSE."
        ))
    }
}

fn format_row(preset: &ModelPreset) -> [String; 5] {
    let size_bytes = preset.detector.size_bytes + preset.recognizer.size_bytes;
    [
        preset.name.into(),
        preset.recognizer.license.into(),
        if preset.allows_commercial_use { "yes" } else { "no" }.into(),
        format!("{} MB", size_bytes.div_ceil(1_000_000)),
        preset.summary.into(),
    ]
}

fn convert_to_json(preset: &ModelPreset) -> serde_json::Value {
    let files = [preset.detector, preset.recognizer].map(|file| {
        json!({
            "name": file.name,
            "url": file.format_url(DEFAULT_HUB_URL),
            "sha256": file.sha256,
            "size_bytes": file.size_bytes,
            "license": file.license,
        })
    });
    json!({
        "name": preset.name,
        "default": preset.name == DEFAULT_PRESET.name,
        "license": preset.recognizer.license,
        "commercial_use": preset.allows_commercial_use,
        "files": files,
    })
}

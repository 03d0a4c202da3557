//! Loads the configured bundle, its calibration and the runtime. The server, evaluation and training
//! all load models here, so that what is measured is what is served.

use std::path::PathBuf;
use std::{fs, io};

use crate::config::Config;
use crate::decision::calibration::KeyMismatch;
use crate::decision::{
    Calibration, CalibrationError, CalibrationKey, DEFAULT_SHORTLIST_SIZE, EnsembleCalibration,
    Reranker, ScoreModel,
};
use crate::embed::ExtractionOptions;
use crate::ensemble::{self, Ensemble};
use crate::model::registry::find_preset_by_recognizer;
use crate::model::{self, Bundle, DownloadProgress, EnsembleFiles, Runtime};
use crate::types::spectrum::BySpectrum;
use crate::types::template::Metric;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {}", .0.display(), .1)]
    CalibrationFile(PathBuf, io::Error),
    #[error("{} was made for other models: {}; unset the `calibration` setting, or run `nirmatch calibrate`", .0.display(), .1)]
    CalibrationMismatch(PathBuf, KeyMismatch),
    #[error(transparent)]
    Calibration(#[from] CalibrationError),
    #[error(transparent)]
    Model(#[from] model::Error),
}

/// A runtime, a bundle and its score model.
pub struct LoadedModels {
    pub runtime: Runtime,
    pub bundle: Bundle,
    /// An error if no calibration was made for the bundle, which only serving requires.
    pub score_model: Result<ScoreModel, CalibrationError>,
    pub options: ExtractionOptions,
}

/// Loads the models of `config`. A calibration file for other models is an error.
pub fn load_models(
    config: &Config,
    progress: &mut dyn FnMut(DownloadProgress),
) -> Result<LoadedModels, Error> {
    let calibration_json = config.calibration.as_ref().map(|path| {
        fs::read_to_string(path).map_err(|cause| Error::CalibrationFile(path.clone(), cause))
    });
    let calibration_json = calibration_json.transpose()?;
    let provisioner = config.build_provisioner();
    let bundle = provisioner.load_bundle(progress)?.with_matcher(config.matcher)?;
    let score_model =
        match (load_score_model(&bundle, calibration_json.as_deref()), &config.calibration) {
            (Err(CalibrationError::Mismatch(mismatch)), Some(path)) => {
                return Err(Error::CalibrationMismatch(path.clone(), mismatch));
            }
            (Err(error @ (CalibrationError::Mismatch(_) | CalibrationError::Missing)), _) => {
                Err(error)
            }
            (result, _) => Ok(result?),
        };
    let options = ExtractionOptions {
        precision: config.precision,
        decode_memory_bytes: config.decode_memory_mib << 20,
        median_embedding_norm: score_model
            .as_ref()
            .ok()
            .map(|model| model.calibration.median_embedding_norm),
        paper_mode: false,
    };
    Ok(LoadedModels { runtime: provisioner.load_runtime(progress)?, bundle, score_model, options })
}

/// Parses `json` if given, else the bundle's calibration, else that of its recognizer's preset, and
/// checks that it was made for `bundle`. Adds a reranker if the matcher kind uses one.
pub fn load_score_model(
    bundle: &Bundle,
    json: Option<&str>,
) -> Result<ScoreModel, CalibrationError> {
    let (matcher_kind, files) = (bundle.matcher(), bundle.ensemble());
    let calibration = match (json, files) {
        (Some(json), _) => Calibration::parse(json)?,
        (None, Some(files)) if !matcher_kind.uses_network_templates() => {
            EnsembleCalibration::parse(&files.calibration_json)?.calibration
        }
        (None, _) => {
            let preset = find_preset_by_recognizer(bundle.vis_digest());
            let json = bundle.calibration_json().or(preset.map(|preset| preset.calibration_json));
            Calibration::parse(json.ok_or(CalibrationError::Missing)?)?
        }
    };
    calibration.check_key(&compute_calibration_key(bundle)).map_err(CalibrationError::Mismatch)?;
    let mut model = ScoreModel::new(calibration, matcher_kind);
    if let Some(files) = files.filter(|_| matcher_kind.uses_reranking()) {
        model.reranker = Some(load_reranker(bundle, files)?);
    }
    Ok(model)
}

fn load_reranker(bundle: &Bundle, files: &EnsembleFiles) -> Result<Reranker, CalibrationError> {
    let ensemble_calibration = EnsembleCalibration::parse(&files.calibration_json)?;
    let key = compute_ensemble_key(bundle, files.digest());
    ensemble_calibration.calibration.check_key(&key).map_err(|mismatch| match mismatch {
        KeyMismatch::Networks => CalibrationError::EnsembleMismatch,
        mismatch => CalibrationError::EnsembleOutdated(mismatch),
    })?;
    let background_templates = Ensemble::from_bytes(files.projections().clone())
        .ok()
        .filter(|ensemble| ensemble.shape() == ensemble_calibration.shape)
        .and_then(|ensemble| {
            ensemble::unpack_templates(&files.background_templates, ensemble.dimension())
        })
        .ok_or(CalibrationError::EnsembleMismatch)?;
    Ok(Reranker {
        matcher_kind: bundle.matcher(),
        weight: files.fusion_weight,
        ensemble_calibration,
        background_templates,
        shortlist_size: DEFAULT_SHORTLIST_SIZE,
    })
}

/// Returns the key of a calibration for the templates that the matcher of `bundle` searches.
pub fn compute_calibration_key(bundle: &Bundle) -> CalibrationKey {
    CalibrationKey {
        network_digests: get_network_digests(bundle),
        detector_digest: bundle.detector_digest(),
        spec: bundle.spec().clone(),
    }
}

/// Returns the key of a calibration for an ensemble of `bundle` whose projections have `digest`.
pub fn compute_ensemble_key(bundle: &Bundle, digest: &str) -> CalibrationKey {
    let network_digests = BySpectrum::from_fn(|_| digest.into());
    CalibrationKey { network_digests, ..compute_calibration_key(bundle) }
}

/// The value of [`Calibration::network_digests`] for a bundle.
pub fn get_network_digests(bundle: &Bundle) -> BySpectrum<String> {
    if let Some(files) = bundle.ensemble()
        && !bundle.matcher().uses_network_templates()
    {
        return BySpectrum::from_fn(|_| files.digest().into());
    }
    let format_digest = |digest: &str| match bundle.metric() {
        Metric::Cosine => digest.to_owned(),
        metric => format!("{digest} {metric}"),
    };
    BySpectrum {
        visible: format_digest(bundle.vis_digest()),
        nir: format_digest(bundle.nir_digest()),
    }
}

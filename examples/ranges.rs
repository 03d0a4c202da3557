//! Measures the default recognizer's activation ranges, or validates the built-in ranges.
//!
//!     cargo run --release --example ranges -- MODELS DATA --write src/model/builtin/sface.ranges
//!     cargo run --release --example ranges -- MODELS DATA
//!
//! Validation and measurement use disjoint subjects.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use nirmatch::model::download::SFACE_FILE;
use nirmatch::model::registry::DEFAULT_PRESET;
use nirmatch::model::{
    CROP_SIZE, DEFAULT_HUB_URL, DeviceChoice, ModelProvisioner, ModelSource, Network, Precision,
    PreparedModels, measure_activation_ranges,
};
use nirmatch::types::spectrum::Spectrum;
use nirmatch::types::template::Template;
use nirmatch::vision::{
    DecodeMemoryBudget, DetectionMode, DetectionResult, InputImage, PixelBuffer,
    align_face_at_scale, apply_tone_mapping,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const INPUT_SHAPE: [usize; 4] = [1, 3, CROP_SIZE, CROP_SIZE];
const MEASUREMENT_SUBJECT_COUNT: usize = 800;
const VALIDATION_SUBJECT_COUNT: usize = 400;

#[derive(Parser)]
struct Args {
    /// Directory with the two built-in model files
    models: PathBuf,
    /// Directory with lfw/single and rap3df/nir, each with one subdirectory per subject
    data: PathBuf,
    /// Measure the ranges and write them to this file, instead of validating
    #[arg(long)]
    write: Option<PathBuf>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let provisioner = ModelProvisioner {
        cache_dir: Path::new(env!("CARGO_MANIFEST_DIR")).join("target/test-data/cache"),
        models: ModelSource::Directory(args.models.clone()),
        accepted_license: None,
        runtime_library: None,
        device: DeviceChoice::Cpu,
        hub_url: DEFAULT_HUB_URL.into(),
    };
    let (runtime, bundle) =
        (provisioner.load_runtime(&mut |_| {})?, provisioner.load_bundle(&mut |_| {})?);
    let open_sessions =
        |precision| PreparedModels::prepare(&runtime, &bundle, precision)?.open_sessions();
    let mut float = open_sessions(Precision::Float)?;
    let lfw = list_directory(&args.data.join("lfw/single"))?;
    let rap3df = list_directory(&args.data.join("rap3df/nir"))?;

    if let Some(path) = args.write {
        let photos =
            extract_faces(&mut float.detector, lfw.iter().rev().take(MEASUREMENT_SUBJECT_COUNT))?;
        let frames = extract_faces(&mut float.detector, rap3df.iter().skip(1).step_by(2))?;
        let visible = photos.iter().map(|face| map_tones(face, Spectrum::Visible));
        let visible = visible.flat_map(|face| [face.to_gray(), face.to_red_channel(), face]);
        let nir = frames.iter().flat_map(|face| [face.clone(), map_tones(face, Spectrum::Nir)]);
        let onnx = fs::read(args.models.join(SFACE_FILE.name))?;
        let ranges = measure_activation_ranges(
            &runtime,
            &onnx,
            visible.chain(nir).map(|face| build_input(&face)),
        )?;
        return Ok(fs::write(path, ranges.to_bytes())?);
    }

    let mut int8 = open_sessions(Precision::Int8)?;
    for (spectrum, subject_directories) in [
        (Spectrum::Visible, lfw.iter().take(VALIDATION_SUBJECT_COUNT).collect::<Vec<_>>()),
        (Spectrum::Nir, rap3df.iter().step_by(2).collect()),
    ] {
        let faces = extract_faces(&mut float.detector, subject_directories)?;
        let inputs: Vec<_> =
            faces.iter().map(|face| build_input(&map_tones(face, spectrum))).collect();
        let (float_templates, float_ms) = compute_templates(&mut float.vis, &inputs)?;
        let (int8_templates, int8_ms) = compute_templates(&mut int8.vis, &inputs)?;
        let cosines =
            float_templates.iter().zip(&int8_templates).map(|(a, b)| a.compute_score(b)).collect();
        let [min, median] = compute_min_and_median(cosines);
        println!(
            "{spectrum:?}: {} faces, median {float_ms:.2} ms in float and {int8_ms:.2} ms in \
             int8, median cosine {median:.4}, min {min:.4}",
            faces.len()
        );
    }
    Ok(())
}

fn list_directory(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(directory).map_err(|cause| format!("{}: {cause}", directory.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Returns the aligned primary face of each image in `subject_directories` that has a face.
fn extract_faces<'a>(
    detector: &mut Network,
    subject_directories: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<Vec<PixelBuffer>> {
    let (mut faces, budget) = (Vec::new(), DecodeMemoryBudget::new(1 << 30));
    let scale = DEFAULT_PRESET.spec.alignment_scale;
    for subject_directory in subject_directories {
        for path in list_directory(subject_directory)? {
            let detection = DetectionResult::detect_faces(
                detector,
                &budget,
                &InputImage::from_encoded(fs::read(path)?),
                DetectionMode::Primary,
            )?;
            faces.extend(
                detection
                    .faces
                    .first()
                    .map(|face| align_face_at_scale(&detection.pixels, &face.landmarks, scale)),
            );
        }
    }
    Ok(faces)
}

fn map_tones(face: &PixelBuffer, spectrum: Spectrum) -> PixelBuffer {
    apply_tone_mapping(face.clone(), spectrum, DEFAULT_PRESET.spec.tone_mapping)
}

fn build_input(face: &PixelBuffer) -> Vec<f32> {
    let mut planes = Vec::new();
    face.append_recognizer_input(&mut planes, DEFAULT_PRESET.spec.input);
    planes
}

/// Returns the templates and the median inference time in milliseconds.
fn compute_templates(network: &mut Network, inputs: &[Vec<f32>]) -> Result<(Vec<Template>, f32)> {
    let (mut templates, mut times) = (Vec::new(), Vec::new());
    for input in inputs {
        let start = Instant::now();
        let outputs = network.run(input, INPUT_SHAPE)?;
        times.push(start.elapsed().as_secs_f32() * 1e3);
        templates.push(Template::new_normalized(outputs.first().into()));
    }
    Ok((templates, compute_min_and_median(times)[1]))
}

fn compute_min_and_median(mut values: Vec<f32>) -> [f32; 2] {
    values.sort_by(f32::total_cmp);
    [values[0], values[values.len() / 2]]
}

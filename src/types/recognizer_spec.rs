//! The preprocessing that a bundle's recognizers expect. `docs/models.md` describes the JSON form.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// With a wider field of view, an aligned reference would extend beyond its stored crop.
const ALIGNMENT_SCALE_RANGE: RangeInclusive<f32> = 0.8..=1.13;

/// How a detected face becomes a recognizer's input, and which outputs are usable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecognizerSpec {
    pub input: InputNormalization,
    /// The field of view relative to ArcFace's alignment.
    pub alignment_scale: f32,
    pub tone_mapping: ToneMapping,
    /// Test-time augmentation: the variants of a reference whose embeddings are averaged. The first
    /// gives the embedding norm.
    pub augmentations: Cow<'static, [Augmentation]>,
    pub min_relative_norm: NormThresholds,
}

/// The input that a recognizer expects: `(intensity - mean) / std_dev`, for intensities from 0 to 255.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InputNormalization {
    /// Whether the channel order is BGR instead of RGB.
    #[serde(default, rename = "bgr")]
    pub is_bgr: bool,
    pub mean: f32,
    pub std_dev: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToneMapping {
    None,
    /// Brightens a dim face.
    Brighten,
    /// Also gamma-corrects an NIR face and tints it to match skin.
    SkinTone,
}

/// The red channel is the closest that a visible-light photo comes to NIR.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Augmentation {
    Color,
    ColorMirrored,
    Red,
    RedMirrored,
}

/// The minimum ratio of an embedding's norm to its calibrated median. The norm falls with any loss of
/// identity information, including losses that no other quality measure detects.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NormThresholds {
    pub enrollment: f32,
    pub probe: f32,
}

impl Default for RecognizerSpec {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl RecognizerSpec {
    /// The spec of every version 1 manifest and calibration, so it must not change.
    pub const DEFAULT: Self = Self {
        input: InputNormalization::IDENTITY,
        // Yaw and pitch foreshorten the landmarks, so at 1 the chin and forehead would be cropped.
        alignment_scale: 1.05,
        tone_mapping: ToneMapping::SkinTone,
        augmentations: Cow::Borrowed(&[
            Augmentation::Color,
            Augmentation::ColorMirrored,
            Augmentation::Red,
            Augmentation::RedMirrored,
        ]),
        min_relative_norm: NormThresholds { enrollment: 0.8, probe: 0.55 },
    };

    pub fn validate(&self) -> Result<(), String> {
        self.input.validate()?;
        let NormThresholds { enrollment, probe } = self.min_relative_norm;
        for (name, value, range) in [
            ("alignment_scale", self.alignment_scale, ALIGNMENT_SCALE_RANGE),
            ("min_relative_norm.enrollment", enrollment, 0.0..=1.0),
            ("min_relative_norm.probe", probe, 0.0..=1.0),
        ] {
            if !range.contains(&value) {
                let (min, max) = range.into_inner();
                return Err(format!("{name} must be from {min} to {max}, got {value}"));
            }
        }
        let list = &self.augmentations;
        if list.is_empty() || (1..list.len()).any(|index| list[..index].contains(&list[index])) {
            return Err(format!("augmentations must be non-empty and distinct, got {list:?}"));
        }
        Ok(())
    }

    /// Encodes every field that affects a template. The text is hashed into the embedding space id, so
    /// a change of spelling re-embeds every gallery, and a new field must add nothing at its default.
    pub fn encode_preprocessing(&self) -> String {
        let InputNormalization { is_bgr, mean, std_dev } = self.input;
        let mut input = String::from(if is_bgr { "BGR" } else { "RGB" });
        if mean != 0.0 || std_dev != 1.0 {
            input += &format!(" minus {mean} over {std_dev}");
        }
        let tone = match self.tone_mapping {
            ToneMapping::None => "untoned",
            ToneMapping::Brighten => "brightened",
            ToneMapping::SkinTone => "toned",
        };
        let scale = self.alignment_scale;
        let mut text = format!("five points widened by {scale}, bicubic, 112x112 {input}, {tone}");
        text.extend(self.augmentations.iter().map(|augmentation| match augmentation {
            Augmentation::Color => "colour",
            Augmentation::ColorMirrored => "colour mirrored",
            Augmentation::Red => "red",
            Augmentation::RedMirrored => "red mirrored",
        }));
        text
    }
}

impl InputNormalization {
    /// RGB from 0 to 255.
    pub const IDENTITY: Self = Self { is_bgr: false, mean: 0.0, std_dev: 1.0 };

    pub fn validate(self) -> Result<(), String> {
        let Self { mean, std_dev, .. } = self;
        let gain = std_dev.recip();
        if gain > 0.0 && gain.is_finite() && (mean / std_dev).is_finite() {
            return Ok(());
        }
        Err(format!(
            "the input mean must be finite and the standard deviation finite and positive, got \
             {mean} and {std_dev}"
        ))
    }

    /// For each input channel, its index in an RGB pixel.
    pub fn source_channels(self) -> [usize; 3] {
        if self.is_bgr { [2, 1, 0] } else { [0, 1, 2] }
    }

    pub fn normalize_intensity(self, intensity: f32) -> f32 {
        (intensity - self.mean) / self.std_dev
    }
}

//! A recognizer's per-channel activation ranges, and the `.ranges` file format.

use std::collections::BTreeMap;

use prost::Message;

use crate::model::Error;

const FORMAT_VERSION: u32 = 1;

/// The observed statistics of one channel of one tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ChannelRange {
    pub min: f32,
    pub max: f32,
    pub mean: f32,
}

/// The result of [`measure_activation_ranges`](super::measure_activation_ranges) for one ONNX file.
#[derive(Clone, Debug, PartialEq)]
pub struct ActivationRanges {
    pub(super) digest: String,
    pub(super) by_tensor: BTreeMap<String, Vec<ChannelRange>>,
    /// Whether the quantized network failed the accuracy check.
    pub(in crate::model) is_lossy: bool,
    /// Whether matrix products are quantized, by their actual ranges, instead of convolutions.
    pub(super) is_dynamic: bool,
}

#[derive(Message)]
struct RangesFile {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(string, tag = "2")]
    digest: String,
    /// For each tensor, each channel's minimum, maximum and mean as little-endian bfloat16.
    #[prost(btree_map = "string, bytes", tag = "3")]
    by_tensor: BTreeMap<String, Vec<u8>>,
    #[prost(bool, tag = "4")]
    is_lossy: bool,
    #[prost(bool, tag = "5")]
    is_dynamic: bool,
}

impl ActivationRanges {
    /// Selects dynamic quantization for the ONNX file with `digest`, without an accuracy check.
    pub(in crate::model) fn new_dynamic(digest: &str) -> Self {
        Self {
            digest: digest.into(),
            by_tensor: BTreeMap::new(),
            is_lossy: false,
            is_dynamic: true,
        }
    }

    /// The hex-encoded SHA-256 of the ONNX file that was measured.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let by_tensor = self.by_tensor.iter().map(|(name, ranges)| {
            let bytes = ranges
                .iter()
                .flat_map(|range| [range.min, range.max, range.mean])
                // Round to bfloat16.
                .flat_map(|value| (((value.to_bits() + 0x8000) >> 16) as u16).to_le_bytes());
            (name.clone(), bytes.collect())
        });
        RangesFile {
            version: FORMAT_VERSION,
            digest: self.digest.clone(),
            by_tensor: by_tensor.collect(),
            is_lossy: self.is_lossy,
            is_dynamic: self.is_dynamic,
        }
        .encode_to_vec()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let file = RangesFile::decode(bytes).ok();
        let Some(file) = file.filter(|file| file.version == FORMAT_VERSION) else {
            return Err(Error::ActivationRanges(format!(
                "found no ranges file of version {FORMAT_VERSION}"
            )));
        };
        let mut by_tensor = BTreeMap::new();
        for (name, bytes) in file.by_tensor {
            let Some(ranges) = bytes.chunks(6).map(decode_channel_range).collect() else {
                return Err(Error::ActivationRanges(format!(
                    "the entry for tensor {name:?} is corrupt"
                )));
            };
            by_tensor.insert(name, ranges);
        }
        Ok(Self {
            digest: file.digest,
            by_tensor,
            is_lossy: file.is_lossy,
            is_dynamic: file.is_dynamic,
        })
    }
}

fn decode_channel_range(bytes: &[u8]) -> Option<ChannelRange> {
    let ([min, max, mean], []) = bytes.as_chunks::<2>() else {
        return None;
    };
    let [min, max, mean] =
        [min, max, mean].map(|bf16| f32::from_bits(u32::from(u16::from_le_bytes(*bf16)) << 16));
    (min <= max && (max - min + mean).is_finite()).then_some(ChannelRange { min, max, mean })
}

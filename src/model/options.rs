//! Inference device and numeric precision options.

use std::fmt;
use std::str::FromStr;

use serde::de::{IntoDeserializer, value};
use serde::{Deserialize, Serialize};

/// The value of the `device` setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceChoice {
    /// CUDA if it is usable, otherwise the CPU.
    Auto,
    Cpu,
    /// The first NVIDIA GPU. Startup fails if it is not usable.
    Cuda,
}

/// The device selected for inference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    Cpu,
    /// The first NVIDIA GPU.
    Cuda,
}

/// The recognizers' numeric precision. Both values produce templates in the same embedding space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// 8-bit quantized convolutions and matrix products, for speed on a CPU.
    Int8,
    /// 32-bit floating point throughout.
    Float,
}

/// Implements `Display` and `FromStr` through serde, so that flags and files use the same names.
macro_rules! impl_string_conversions {
    ($($option:ty),*) => {$(
        impl fmt::Display for $option {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }

        impl FromStr for $option {
            type Err = value::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Self::deserialize(text.into_deserializer())
            }
        }
    )*};
}

impl_string_conversions!(DeviceChoice, Device, Precision);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_use_serde_names() {
        assert_eq!(Precision::Int8.to_string(), "int8");
        assert_eq!("cuda".parse(), Ok(DeviceChoice::Cuda));
        let message = "gpu".parse::<DeviceChoice>().unwrap_err().to_string();
        assert!(message.contains("`auto`, `cpu`, `cuda`"), "{message}");
    }
}

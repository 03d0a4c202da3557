//! Locates or downloads the ONNX Runtime library and the model bundle at startup.

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};

use super::download::{DownloadProgress, Wheel, install_directory};
use super::registry::ModelPreset;
use super::{Bundle, Device, DeviceChoice, Error, Runtime};

/// The model hub that hosts the built-in presets.
pub const DEFAULT_HUB_URL: &str = "https://huggingface.co";

/// The shared library's file name in the pinned wheels.
const RUNTIME_LIBRARY_FILE: &str = if cfg!(target_os = "macos") {
    "libonnxruntime.1.32.0.dylib"
} else {
    "libonnxruntime.so.1.32.0"
};

/// The value of the `models` setting.
#[derive(Clone, Debug, PartialEq)]
pub enum ModelSource {
    /// Downloaded on a cache miss.
    Preset(&'static ModelPreset),
    /// A bundle, or the published files of a preset.
    Directory(PathBuf),
}

/// The sources of the runtime library and the models.
#[derive(Clone, Debug)]
pub struct ModelProvisioner {
    /// The download cache directory.
    pub cache_dir: PathBuf,
    pub models: ModelSource,
    /// The SPDX identifier of the non-commercial license that the operator has accepted.
    pub accepted_license: Option<String>,
    /// An ONNX Runtime shared library to use instead of the pinned one.
    pub runtime_library: Option<PathBuf>,
    pub device: DeviceChoice,
    pub hub_url: String,
}

impl ModelProvisioner {
    /// Loads ONNX Runtime for `device`, downloading it on a cache miss.
    ///
    /// A process loads only one library: later calls reuse the first.
    pub fn load_runtime(
        &self,
        progress: &mut dyn FnMut(DownloadProgress),
    ) -> Result<Runtime, Error> {
        if self.device == DeviceChoice::Cuda && !has_nvidia_driver() {
            return Err(Error::Cuda("no NVIDIA driver was found".into()));
        }
        let cpu = Runtime::load(&self.provision_library(progress)?)?;
        match self.device {
            DeviceChoice::Cpu => Ok(cpu),
            DeviceChoice::Cuda => cpu.to_cuda(),
            DeviceChoice::Auto if !has_nvidia_driver() => {
                tracing::info!("running on the CPU: no NVIDIA driver was found");
                Ok(cpu)
            }
            DeviceChoice::Auto => match cpu.to_cuda() {
                Err(Error::Cuda(reason)) => {
                    tracing::warn!("running on the CPU: an NVIDIA driver was found, but {reason}");
                    Ok(cpu)
                }
                cuda => cuda
                    .inspect(|_| tracing::info!("running on CUDA: the test convolution succeeded")),
            },
        }
    }

    /// Returns the path of the runtime library for `device`, downloading it on a cache miss.
    ///
    /// The library is not loaded, so a host without a GPU can populate the cache of a GPU host.
    pub fn provision_library(
        &self,
        progress: &mut dyn FnMut(DownloadProgress),
    ) -> Result<PathBuf, Error> {
        if let Some(library) = &self.runtime_library {
            return Ok(library.clone());
        }
        let is_cached = |device| {
            find_pinned_wheel(device).is_some_and(|wheel| self.wheel_directory(&wheel).is_dir())
        };
        let device = select_runtime_build(self.device, has_nvidia_driver(), is_cached);
        match self.download_library(device, progress) {
            Err(error) if device == Device::Cuda && self.device == DeviceChoice::Auto => {
                tracing::warn!(
                    "falling back to the CPU runtime; the GPU runtime is unavailable: {error}"
                );
                self.download_library(Device::Cpu, progress)
            }
            result => result,
        }
    }

    /// Opens `models`, downloading a preset on a cache miss.
    pub fn load_bundle(&self, progress: &mut dyn FnMut(DownloadProgress)) -> Result<Bundle, Error> {
        match &self.models {
            ModelSource::Directory(directory) => Bundle::open(directory),
            ModelSource::Preset(preset) => Bundle::open(self.download_preset(preset, progress)?),
        }
    }

    /// Returns the cache directory of `preset`.
    fn download_preset(
        &self,
        preset: &'static ModelPreset,
        progress: &mut dyn FnMut(DownloadProgress),
    ) -> Result<PathBuf, Error> {
        let directory = self.cache_dir.join(preset.cache_directory);
        let accepted_license = self.accepted_license.as_deref().unwrap_or_default();
        let is_permitted = preset.allows_commercial_use
            || accepted_license.eq_ignore_ascii_case(preset.recognizer.license);
        install_directory(&directory, |staging| {
            if !is_permitted {
                return Err(Error::LicenseNotAccepted { preset });
            }
            [preset.detector, preset.recognizer]
                .iter()
                .try_for_each(|file| file.download(&self.hub_url, staging, progress))
                .map_err(|cause| Error::PresetDownload { preset, cause: cause.into() })
        })?;
        Ok(directory)
    }

    fn download_library(
        &self,
        device: Device,
        progress: &mut dyn FnMut(DownloadProgress),
    ) -> Result<PathBuf, Error> {
        let wheel = find_pinned_wheel(device).ok_or_else(|| {
            Error::Runtime(format!("no {device} build is pinned for {OS} on {ARCH}"))
        })?;
        let directory = self.wheel_directory(&wheel);
        let filter = |name: &str, _| name.starts_with("libonnxruntime");
        install_directory(&directory, |staging| {
            wheel.download_and_extract("onnxruntime/capi/", filter, staging, progress)
        })
        .map_err(|error| Error::Runtime(error.to_string()))?;
        Ok(directory.join(RUNTIME_LIBRARY_FILE))
    }

    fn wheel_directory(&self, wheel: &Wheel) -> PathBuf {
        let package = wheel.requirement.replace("==", "-");
        self.cache_dir.join(format!("{package}-{}", wheel.platform))
    }
}

/// Selects the CPU or GPU build of the library. Both can run on the CPU, so only `cuda` downloads a
/// second build; otherwise a populated cache needs no network access.
fn select_runtime_build(
    choice: DeviceChoice,
    has_driver: bool,
    is_cached: impl Fn(Device) -> bool,
) -> Device {
    let preference = match choice {
        DeviceChoice::Cuda => return Device::Cuda,
        DeviceChoice::Auto if has_driver => [Device::Cuda, Device::Cpu],
        _ => [Device::Cpu, Device::Cuda],
    };
    preference.into_iter().find(|&device| is_cached(device)).unwrap_or(preference[0])
}

/// Returns Microsoft's ONNX Runtime wheel for `device` on this platform.
fn find_pinned_wheel(device: Device) -> Option<Wheel> {
    let (platform, sha256) = match (device, OS, ARCH) {
        (Device::Cpu, "linux", "x86_64") => (
            "manylinux_2_28_x86_64",
            "99e1074c4b2197accd5073052a465361be17b89c093b8ffb6e6bd8f986c52df8",
        ),
        (Device::Cpu, "linux", "aarch64") => (
            "manylinux_2_28_aarch64",
            "e36c187006e7a7c8b8d6d57f1a209dd63f52430dca6c282b177718ad6b841054",
        ),
        (Device::Cpu, "macos", "aarch64") => (
            "macosx_14_0_arm64",
            "d52510bbbcc880c13b826f7d75cdf33ac5cf0bb864d960000fc29ce73f0cb83e",
        ),
        (Device::Cuda, "linux", "x86_64") => (
            "manylinux_2_28_x86_64",
            "09637f3e38a1addc308dec5ef825a36eeb786e9615f45ec76aa29909df5cdd36",
        ),
        _ => return None,
    };
    let requirement = match device {
        Device::Cpu => "onnxruntime==1.32.0",
        Device::Cuda => "onnxruntime-gpu==1.32.0",
    };
    Some(Wheel { requirement, platform, sha256 })
}

/// Checks for the driver's control device or, under WSL, its CUDA stub library.
fn has_nvidia_driver() -> bool {
    ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"].iter().any(|path| Path::new(path).exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_device_prefers_cached_build_then_detected_driver() {
        let select = |has_driver, cache: &[Device]| {
            select_runtime_build(DeviceChoice::Auto, has_driver, |device| cache.contains(&device))
        };
        assert_eq!(select(false, &[]), Device::Cpu);
        assert_eq!(select(true, &[]), Device::Cuda);
        assert_eq!(select(true, &[Device::Cpu]), Device::Cpu);
        assert_eq!(select(false, &[Device::Cuda]), Device::Cuda);
        assert_eq!(select(true, &[Device::Cpu, Device::Cuda]), Device::Cuda);
        assert_eq!(select(false, &[Device::Cpu, Device::Cuda]), Device::Cpu);
    }
}

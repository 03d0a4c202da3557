//! The ONNX Runtime library, loaded once per process, and the device that its sessions use.

use std::error::Error as StdError;
use std::ffi::CStr;
use std::path::Path;
use std::sync::Arc;
use std::{env, fmt};

use ort::environment::Environment;
use ort::ep::CUDA;
use ort::ep::cuda::ConvAlgorithmSearch;
use ort::logging::LogLevel;
use ort::session::Session;
use ort::session::builder::{AutoDevicePolicy, SessionBuilder};
use parking_lot::Mutex;

use super::graph::{Graph, Node, Tensor, TensorSpec};
use super::session::SessionFactory;
use super::{Device, Error};

const DISABLE_TELEMETRY_VARIABLE: &str = "ORT_DISABLE_TELEMETRY";

static LOADED_RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);

/// A loaded ONNX Runtime library and a device that is verified to be usable.
#[derive(Clone)]
pub struct Runtime {
    environment: Environment,
    library_path: Arc<Path>,
    version: Arc<str>,
    device: Device,
}

impl Runtime {
    pub fn device(&self) -> Device {
        self.device
    }

    /// The ONNX Runtime version, such as `1.32.0`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The absolute path of the shared library.
    pub(super) fn library_path(&self) -> &Path {
        &self.library_path
    }

    /// Loads `library_path` for the CPU, or returns the library that this process already loaded.
    pub(super) fn load(library_path: &Path) -> Result<Self, Error> {
        // An absolute path stops the dynamic loader from searching for another file of that name.
        let library_path = library_path
            .canonicalize()
            .map_err(|cause| Error::Runtime(Error::with_path(library_path)(cause).to_string()))?;
        let mut loaded = LOADED_RUNTIME.lock();
        if let Some(runtime) = &*loaded {
            return Ok(runtime.clone());
        }
        let runtime =
            Self::initialize(&library_path).map_err(|cause| Error::Runtime(cause.to_string()))?;
        Ok(loaded.insert(runtime).clone())
    }

    fn initialize(library_path: &Path) -> Result<Self, Box<dyn StdError>> {
        if env::var_os(DISABLE_TELEMETRY_VARIABLE).is_none_or(|value| value != "1") {
            // SAFETY: Rust code reads the environment under std's lock, and this runs once at
            // startup, before any nirmatch thread resolves a host name or otherwise reads the
            // environment from C. Without the variable, the library uploads telemetry.
            unsafe { env::set_var(DISABLE_TELEMETRY_VARIABLE, "1") };
        }
        let environment = ort::init_from(library_path)?
            .with_telemetry(false)
            .with_logger(Arc::new(|level, _, _, _, message| match level {
                // Errors are logged at debug level because the failing call also returns them.
                LogLevel::Verbose | LogLevel::Info => {}
                _ => tracing::debug!("ONNX Runtime: {message}"),
            }))
            .build()?;
        environment.set_log_level(LogLevel::Warning);
        Ok(Self {
            environment,
            library_path: library_path.into(),
            version: query_library_version(library_path)?.into(),
            device: Device::Cpu,
        })
    }

    /// Returns a handle to the same library that runs sessions on the CPU.
    pub(super) fn to_cpu(&self) -> Self {
        Self { device: Device::Cpu, ..self.clone() }
    }

    /// Returns a handle that runs sessions on CUDA, after a test convolution, which is needed
    /// because cuDNN is loaded lazily.
    pub(super) fn to_cuda(&self) -> Result<Self, Error> {
        let cuda = Self { device: Device::Cuda, ..self.clone() };
        let mut graph = Graph::new("x", "y");
        (graph.input, graph.outputs) = (TensorSpec::new("x"), vec![TensorSpec::new("y")]);
        let weight = graph.add_constant("weight", Tensor::new(&[1; 4], &[1.0_f32]));
        graph.nodes.push(Node::new("Conv", &["x", &weight], "y"));
        let factory = SessionFactory::new(&cuda, graph);
        match factory.and_then(|factory| factory.create_session()?.run(&[1.0], [1; 4])) {
            Ok(_) => Ok(cuda),
            Err(Error::Inference(reason)) => {
                let reason = reason.trim_end_matches(['.', '\n']);
                Err(Error::Cuda(format!(
                    "a test convolution failed ({reason}). CUDA requires the GPU build of ONNX \
                     Runtime, which `nirmatch setup` downloads when device is cuda, and CUDA 13 \
                     and cuDNN 9 on the library path"
                )))
            }
            Err(other) => Err(other),
        }
    }

    /// Returns a builder for a single-threaded session that runs on the calling thread.
    pub fn session_builder(&self) -> Result<SessionBuilder, Error> {
        let builder = Session::builder(&self.environment)?
            .with_intra_threads(1)?
            .with_inter_threads(1)?
            .with_intra_op_spinning(false)?
            .with_inter_op_spinning(false)?
            // Memory patterns are cached per input shape, and the detector receives thousands.
            .with_memory_pattern(false)?;
        Ok(match self.device {
            Device::Cpu => builder.with_auto_device(AutoDevicePolicy::PreferCPU)?,
            Device::Cuda => {
                // Exhaustive search would stall on each new shape, and TF32 would alter templates.
                let cuda = CUDA::default()
                    .with_conv_algorithm_search(ConvAlgorithmSearch::Heuristic)
                    .with_tf32(false);
                builder.with_execution_providers([cuda.build().error_on_failure()])?
            }
        })
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ONNX Runtime {} on {}", self.version, self.device)
    }
}

/// Queries the version of a library that `ort` has loaded. `ort` does not expose it.
fn query_library_version(library_path: &Path) -> Result<String, libloading::Error> {
    type GetApiBase = unsafe extern "system" fn() -> *const ort::sys::OrtApiBase;
    // SAFETY: ort has loaded this library and made these same calls, which return static data.
    unsafe {
        let library = libloading::Library::new(library_path)?;
        let base = library.get::<GetApiBase>(b"OrtGetApiBase")?();
        Ok(CStr::from_ptr(((*base).GetVersionString)()).to_string_lossy().into_owned())
    }
}

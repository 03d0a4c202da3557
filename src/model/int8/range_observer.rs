//! Min-max calibration: measures a recognizer's activation ranges on sample crops.

use std::collections::{BTreeMap, BTreeSet};

use super::accuracy_check::QuantizationCheck;
use super::conv_block::ConvBlock;
use super::matrix::is_dominated_by_matrix_products;
use super::ranges::{ActivationRanges, ChannelRange};
use crate::model::download::sha256_hex;
use crate::model::graph::{Graph, TensorSpec};
use crate::model::isolation::check_network;
use crate::model::session::SessionFactory;
use crate::model::{CROP_SHAPE, Error, Runtime};

/// Runs the recognizer `onnx` in floating point on each crop, and records per-channel ranges.
///
/// `crops` should represent production input in both spectra, because activations outside the
/// ranges are clipped. A sample of them is then run quantized; if the error is too large, the
/// ranges are marked as lossy and the network stays in floating point.
pub fn measure_activation_ranges(
    runtime: &Runtime,
    onnx: &[u8],
    crops: impl IntoIterator<Item = impl AsRef<[f32]>>,
) -> Result<ActivationRanges, Error> {
    let mut graph = Graph::from_onnx(onnx)?;
    let mut check = QuantizationCheck::new(graph.clone());
    let mut observers = BTreeMap::new();
    let is_dynamic = is_dominated_by_matrix_products(&graph);
    for block in if is_dynamic { Vec::new() } else { ConvBlock::find_all(&graph) } {
        let shape = &block.linear.shape;
        let names = block.observed_tensor_names();
        for (name, channels) in names.into_iter().zip([shape[1], shape[0], shape[0]]) {
            observers.insert(name.to_owned(), vec![RangeObserver::default(); channels]);
        }
    }
    let names: BTreeSet<_> =
        observers.keys().chain(graph.outputs.iter().map(|output| &output.name)).collect();
    graph.outputs = names.iter().map(|name| TensorSpec::new(name)).collect();
    graph.expand_prelus();
    let digest = sha256_hex(onnx);
    check_network(runtime, &digest, &graph, &[CROP_SHAPE])?;

    let mut session = SessionFactory::new(runtime, graph)?.create_session()?;
    let mut crop_count = 0;
    for crop in crops {
        let outputs = session.run(crop.as_ref(), CROP_SHAPE)?;
        for (name, channels) in &mut observers {
            let values = outputs.get(name)?;
            if values.len() < channels.len() || !values.iter().all(|value| value.is_finite()) {
                return Err(Error::ActivationRanges(format!(
                    "tensor {name:?} is empty or contains a NaN or infinite value"
                )));
            }
            let planes = values.chunks(values.len() / channels.len());
            for (observer, plane) in channels.iter_mut().zip(planes) {
                observer.observe_plane(plane);
            }
        }
        check.add_sample(crop.as_ref(), &outputs)?;
        crop_count += 1;
    }
    if crop_count == 0 {
        return Err(Error::ActivationRanges("no crops to measure".into()));
    }
    let by_tensor = observers.into_iter().map(|(name, channels)| {
        let ranges = channels.iter().map(|channel| channel.to_range(crop_count));
        (name, ranges.collect())
    });
    let mut ranges =
        ActivationRanges { digest, by_tensor: by_tensor.collect(), is_lossy: false, is_dynamic };
    ranges.is_lossy = !check.check_accuracy(runtime, &ranges)?;
    if ranges.is_lossy {
        tracing::info!("int8 quantization error is too large; the network stays in floating point");
    }
    Ok(ranges)
}

/// Tracks one channel's minimum and maximum. Percentiles are not used: clipping even one crop in
/// fifty loses more accuracy than the smaller quantization step gains.
#[derive(Clone, Default)]
struct RangeObserver {
    min: f32,
    max: f32,
    sum_of_means: f64,
}

impl RangeObserver {
    fn observe_plane(&mut self, plane: &[f32]) {
        let mut sum = 0.0;
        for &value in plane {
            (self.min, self.max) = (self.min.min(value), self.max.max(value));
            sum += value;
        }
        self.sum_of_means += f64::from(sum) / plane.len() as f64;
    }

    fn to_range(&self, crop_count: usize) -> ChannelRange {
        ChannelRange {
            min: self.min,
            max: self.max,
            mean: (self.sum_of_means / crop_count as f64) as f32,
        }
    }
}

//! Dynamic batching: an inference thread that runs all queued requests for a recognizer together.
//!
//! There is no batching delay. A single request runs immediately, and batches form only while the
//! device is busy.

use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread::{self, JoinHandle};

use super::{Error, NchwShape, Outputs};

/// A batch is padded to one of these sizes, each of which has its own session. On CUDA, a session
/// plans every convolution again whenever its input shape changes.
const BATCH_SIZES: [usize; 6] = [1, 2, 4, 8, 16, 32];
const MAX_BATCH_SIZE: usize = BATCH_SIZES[BATCH_SIZES.len() - 1];

struct InferenceRequest {
    input: Vec<f32>,
    response_sender: SyncSender<Result<Outputs, String>>,
}

/// The handle to an inference thread. Dropping it stops the thread.
pub(super) struct Batcher {
    item_shape: NchwShape,
    worker: Option<(Sender<InferenceRequest>, JoinHandle<()>)>,
}

impl Batcher {
    /// Spawns the inference thread, and returns after a warm-up run of each session.
    pub fn start<S>(
        mut create_session: impl FnMut() -> Result<S, Error>,
        item_shape: NchwShape,
    ) -> Result<Self, Error>
    where
        S: FnMut(&[f32], NchwShape) -> Result<Outputs, Error> + Send + 'static,
    {
        let sessions = BATCH_SIZES.iter().map(|_| create_session());
        let worker = BatchWorker { sessions: sessions.collect::<Result<_, _>>()?, item_shape };
        let (queue, requests) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("inference".into())
            .spawn(move || worker.serve_requests(&requests))
            .map_err(|cause| Error::Inference(format!("cannot spawn a thread: {cause}")))?;
        let batcher = Self { item_shape, worker: Some((queue, thread)) };
        for batch_size in BATCH_SIZES {
            let shape = with_batch_size(batch_size, item_shape);
            batcher.run(&vec![0.0; shape.iter().product()], shape)?;
        }
        Ok(batcher)
    }

    /// Queues `input`, whose length must match `shape`, and blocks until its outputs are ready.
    pub fn run(&self, input: &[f32], shape: NchwShape) -> Result<Outputs, Error> {
        if with_batch_size(1, shape) != self.item_shape {
            return Err(Error::Inference(format!(
                "input shape is {shape:?}, expected a batch of {:?}",
                self.item_shape
            )));
        }
        self.submit(input)
            .recv()
            .unwrap_or_else(|_| Err("the inference thread has stopped".into()))
            .map_err(Error::Inference)
    }

    fn submit(&self, input: &[f32]) -> Receiver<Result<Outputs, String>> {
        let (response_sender, response_receiver) = mpsc::sync_channel(1);
        if let Some((queue, _)) = &self.worker {
            // A failed send drops `response_sender`, so the caller's `recv` fails.
            let _ = queue.send(InferenceRequest { input: input.into(), response_sender });
        }
        response_receiver
    }
}

impl Drop for Batcher {
    /// Joins the thread, because sessions must close before the process unloads the GPU driver.
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.worker.take() {
            drop(queue);
            let _ = thread.join();
        }
    }
}

fn with_batch_size(batch_size: usize, [_, channels, height, width]: NchwShape) -> NchwShape {
    [batch_size, channels, height, width]
}

/// The state of the inference thread.
struct BatchWorker<S> {
    /// One session for each of [`BATCH_SIZES`].
    sessions: Vec<S>,
    item_shape: NchwShape,
}

impl<S: FnMut(&[f32], NchwShape) -> Result<Outputs, Error>> BatchWorker<S> {
    fn serve_requests(mut self, requests: &Receiver<InferenceRequest>) {
        let item_length = self.item_shape.iter().product::<usize>();
        let mut input = Vec::new();
        for first in requests {
            let batch: Vec<_> = [first].into_iter().chain(requests.try_iter()).collect();
            input.clear();
            for request in &batch {
                input.extend_from_slice(&request.input);
            }
            let item_count = input.len() / item_length;
            let outputs = self.run_padded_batches(&mut input, item_length);
            let mut items = 0..0;
            for request in batch {
                items = items.end..items.end + request.input.len() / item_length;
                let _ = request.response_sender.send(match &outputs {
                    Ok(outputs) => Ok(outputs.slice_items(items.clone(), item_count)),
                    Err(Error::Inference(reason)) => Err(reason.clone()),
                    Err(other) => Err(other.to_string()),
                });
            }
        }
    }

    /// Runs `input` in batches of at most [`MAX_BATCH_SIZE`] items, and zero-pads the last batch.
    fn run_padded_batches(
        &mut self,
        input: &mut Vec<f32>,
        item_length: usize,
    ) -> Result<Outputs, Error> {
        let total_count = input.len() / item_length;
        Outputs::concatenate((0..total_count).step_by(MAX_BATCH_SIZE).map(|start| {
            let item_count = MAX_BATCH_SIZE.min(total_count - start);
            let session_index = BATCH_SIZES.partition_point(|&size| size < item_count);
            let batch_size = BATCH_SIZES[session_index];
            let range = start * item_length..(start + batch_size) * item_length;
            input.resize(input.len().max(range.end), 0.0);
            let shape = with_batch_size(batch_size, self.item_shape);
            let outputs = self.sessions[session_index](&input[range], shape)?;
            Ok(outputs.slice_items(0..item_count, batch_size))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queued_requests_are_batched_on_fixed_shape_sessions() {
        let (size_sender, batch_sizes) = mpsc::channel();
        let barrier = std::sync::Arc::new(std::sync::Barrier::new(2));
        // The mock session echoes its input. A first value of 1 blocks it, and -1 makes it fail.
        let create_session = || {
            let (size_sender, barrier) = (size_sender.clone(), barrier.clone());
            let mut session_shape = None;
            Ok(move |input: &[f32], shape: NchwShape| {
                assert_eq!(*session_shape.get_or_insert(shape), shape);
                assert_eq!(input.len(), shape.iter().product::<usize>());
                size_sender.send(shape[0]).unwrap();
                match input[0] {
                    1.0 => drop(barrier.wait()),
                    -1.0 => return Err(Error::Inference("injected failure".into())),
                    _ => {}
                }
                Ok(Outputs(vec![("echo".into(), input.to_vec())]))
            })
        };
        let shape = [1, 1, 1, 2];
        let batcher = Batcher::start(create_session, shape).unwrap();
        assert_eq!(batch_sizes.try_iter().collect::<Vec<_>>(), BATCH_SIZES);

        let large_input: Vec<_> = (10..74_u8).map(f32::from).collect();
        let blocked = batcher.submit(&[1.0; 2]);
        assert_eq!(batch_sizes.recv().unwrap(), 1);
        let inputs: [&[f32]; 3] = [&[2.0, 3.0], &large_input, &[4.0, 5.0, 6.0, 7.0]];
        let responses = inputs.map(|input| batcher.submit(input));
        barrier.wait();

        assert_eq!(blocked.recv().unwrap().unwrap().first(), [1.0; 2]);
        for (input, response) in inputs.iter().zip(responses) {
            assert_eq!(response.recv().unwrap().unwrap().first(), *input);
        }
        assert_eq!(batch_sizes.try_iter().collect::<Vec<_>>(), [32, 4]);

        assert!(batcher.run(&[-1.0; 2], shape).is_err());
        assert!(batcher.run(&[7.0; 2], [2, 1, 1, 1]).is_err());
        assert_eq!(batcher.run(&[7.0; 2], shape).unwrap().first(), [7.0; 2]);
    }
}

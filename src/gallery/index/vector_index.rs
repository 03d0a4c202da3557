//! The vector index of one spectrum in one collection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};

use super::quantizer::VectorQuantizer;
use super::segment::{SearchState, Segment};
use super::top_k::TopK;
use crate::gallery::Candidate;
use crate::types::template::{EmbeddingSpace, Metric, Template};

const SEGMENT_ROWS: usize = 4096;

/// Rows of templates. A row never moves and each segment has its own lock, so a write and a search
/// block each other for at most one segment.
pub struct VectorIndex {
    dimension: usize,
    metric: Metric,
    quantizer: VectorQuantizer,
    segments: RwLock<Vec<Arc<RwLock<Segment>>>>,
    free_rows: Mutex<Vec<u32>>,
    len: AtomicU64,
}

impl VectorIndex {
    pub fn new(space: &EmbeddingSpace) -> Self {
        Self {
            dimension: space.dimension,
            metric: space.metric,
            quantizer: VectorQuantizer::new(space.dimension),
            segments: RwLock::default(),
            free_rows: Mutex::default(),
            len: AtomicU64::new(0),
        }
    }

    pub fn len(&self) -> u64 {
        self.len.load(Ordering::Relaxed)
    }

    /// Returns the row in which `template` is stored.
    pub fn insert(&self, subject_id: &Arc<str>, template: &Template) -> u32 {
        let end = self.len.fetch_add(1, Ordering::Relaxed) as u32;
        let row = self.free_rows.lock().pop().unwrap_or(end);
        if row as usize == self.segments.read().len() * SEGMENT_ROWS {
            let segment = Segment::new(self.dimension, self.quantizer.padded_dimension());
            self.segments.write().push(Arc::new(RwLock::new(segment)));
        }
        let quantized = self.quantizer.quantize_template(template.values());
        let (segment, offset) = self.locate_row(row);
        segment.write().set_row(offset, subject_id.clone(), template.values(), &quantized);
        row
    }

    pub fn remove(&self, row: u32) {
        let (segment, offset) = self.locate_row(row);
        segment.write().clear_row(offset);
        self.free_rows.lock().push(row);
        self.len.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn get(&self, row: u32) -> Template {
        let (segment, offset) = self.locate_row(row);
        Template::from_stored(segment.read().get_values(offset), self.metric)
    }

    pub fn search(&self, probe: &Template, top_k: TopK) -> Vec<Candidate> {
        let probe_space = (probe.values().len(), probe.metric());
        assert_eq!(
            probe_space,
            (self.dimension, self.metric),
            "the probe's dimension or metric differs from the index's"
        );
        if self.len() == 0 {
            return Vec::new();
        }
        let query = self.quantizer.quantize_query(probe.values());
        let mut search = SearchState::new(probe, &query, top_k);
        let segments = self.segments.read().clone();
        // The quantized scan estimates only dot products.
        if self.metric != Metric::Cosine {
            segments.iter().for_each(|segment| segment.read().score_all_rows(&mut search));
            return search.into_candidates();
        }
        let scans =
            segments.iter().map(|segment| segment.read().scan_quantized(&query, &mut search));
        for (candidates, segment) in scans.collect::<Vec<_>>().into_iter().zip(&segments) {
            segment.read().rescore_candidates(candidates, &mut search);
        }
        search.into_candidates()
    }

    fn locate_row(&self, row: u32) -> (Arc<RwLock<Segment>>, usize) {
        let segment = self.segments.read()[row as usize / SEGMENT_ROWS].clone();
        (segment, row as usize % SEGMENT_ROWS)
    }
}

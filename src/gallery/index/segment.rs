//! A segment of template rows, each stored twice: as 2-bit codes to scan, and in 16 bits to score.

use std::sync::Arc;

use super::quantizer::{QuantizedQuery, QuantizedVector, max_abs, round_to_i32};
use super::scan_kernel::{self, BLOCK_ROWS, CodeTile, TILE_DIMENSIONS};
use super::top_k::TopK;
use crate::gallery::Candidate;
use crate::types::template::Template;

pub struct Segment {
    dimension: usize,
    tiles_per_block: usize,
    /// `None` for a free row.
    subject_ids: Vec<Option<Arc<str>>>,
    tiles: Vec<CodeTile>,
    gains: Vec<[f32; BLOCK_ROWS]>,
    /// A row's template is its values times its scale.
    values: Vec<i16>,
    scales: Vec<f32>,
}

/// A row whose estimate is within the margin of the top-k threshold.
pub struct RescoreCandidate {
    row: usize,
    estimate: f32,
}

pub struct SearchState<'a> {
    probe: &'a Template,
    margin: f32,
    top_k: TopK<'a>,
    template_buffer: Vec<f32>,
}

impl<'a> SearchState<'a> {
    /// `top_k` may already hold candidates.
    pub fn new(probe: &'a Template, query: &QuantizedQuery, top_k: TopK<'a>) -> Self {
        Self {
            probe,
            margin: query.margin,
            top_k,
            template_buffer: vec![0.0; probe.values().len()],
        }
    }

    /// The lowest estimate whose exact score could enter the top k.
    fn min_estimate(&self) -> f32 {
        self.top_k.min_score() - self.margin
    }

    pub fn into_candidates(self) -> Vec<Candidate> {
        self.top_k.into_candidates()
    }
}

impl Segment {
    pub fn new(dimension: usize, padded_dimension: usize) -> Self {
        Self {
            dimension,
            tiles_per_block: padded_dimension / TILE_DIMENSIONS,
            subject_ids: Vec::new(),
            tiles: Vec::new(),
            gains: Vec::new(),
            values: Vec::new(),
            scales: Vec::new(),
        }
    }

    /// `row` must be free, or the first one past the end.
    pub fn set_row(
        &mut self,
        row: usize,
        subject_id: Arc<str>,
        template: &[f32],
        quantized: &QuantizedVector,
    ) {
        if row == self.subject_ids.len() {
            self.add_block();
        }
        self.subject_ids[row] = Some(subject_id);

        let (block, lane) = (row / BLOCK_ROWS, row % BLOCK_ROWS);
        self.gains[block][lane] = quantized.gain;
        let tiles = &mut self.tiles[block * self.tiles_per_block..];
        for (tile, codes) in tiles.iter_mut().zip(quantized.codes.chunks(TILE_DIMENSIONS)) {
            tile.set_row(lane, codes);
        }

        let scale = max_abs(template) / f32::from(i16::MAX);
        self.scales[row] = scale;
        for (stored, value) in self.values[row * self.dimension..].iter_mut().zip(template) {
            *stored = round_to_i32(value / scale) as i16;
        }
    }

    fn add_block(&mut self) {
        let row_count = self.subject_ids.len() + BLOCK_ROWS;
        self.subject_ids.resize(row_count, None);
        self.gains.push([0.0; BLOCK_ROWS]);
        let tile_count = self.gains.len() * self.tiles_per_block;
        self.tiles.resize(tile_count, CodeTile::EMPTY);
        self.values.resize(row_count * self.dimension, 0);
        self.scales.resize(row_count, 0.0);
    }

    /// Frees `row` and zeroes its template in memory.
    pub fn clear_row(&mut self, row: usize) {
        let zeros =
            QuantizedVector { codes: vec![0; self.tiles_per_block * TILE_DIMENSIONS], gain: 0.0 };
        self.set_row(row, Arc::default(), &vec![0.0; self.dimension], &zeros);
        self.subject_ids[row] = None;
    }

    pub fn get_values(&self, row: usize) -> Vec<f32> {
        let mut values = vec![0.0; self.dimension];
        self.dequantize_row(row, &mut values);
        values
    }

    fn dequantize_row(&self, row: usize, values: &mut [f32]) {
        let (stored, scale) = (&self.values[row * self.dimension..], self.scales[row]);
        for (value, &stored) in values.iter_mut().zip(stored) {
            *value = f32::from(stored) * scale;
        }
    }

    /// Scans the codes. Rows whose estimate exceeds the top-k threshold are scored immediately,
    /// which raises it. Rows within the margin are returned for [`Self::rescore_candidates`],
    /// because the final threshold rejects most of them without a memory access.
    pub fn scan_quantized(
        &self,
        query: &QuantizedQuery,
        search: &mut SearchState,
    ) -> Vec<RescoreCandidate> {
        let (mut candidates, mut min_estimate) = (Vec::new(), search.min_estimate());
        scan_kernel::scan_blocks(
            &self.tiles,
            &query.weights,
            #[inline(always)]
            |block, sums| {
                let gains = &self.gains[block];
                scan_kernel::prefetch(self.gains.get(block + 16).map_or(&[], |next| &next[..1]));
                let estimates =
                    std::array::from_fn(|lane| query.estimate_score(sums[lane], gains[lane]));
                // Branch-free, so that it vectorizes.
                if estimates.iter().fold(false, |any, &value| any | (value >= min_estimate)) {
                    self.process_block(block, &estimates, search, &mut candidates);
                    min_estimate = search.min_estimate();
                }
            },
        );
        candidates
    }

    #[cold]
    fn process_block(
        &self,
        block: usize,
        estimates: &[f32; BLOCK_ROWS],
        search: &mut SearchState,
        candidates: &mut Vec<RescoreCandidate>,
    ) {
        let min_estimate = search.min_estimate();
        for (row, &estimate) in (block * BLOCK_ROWS..).zip(estimates) {
            if estimate < min_estimate {
                continue;
            } else if estimate > search.top_k.min_score() {
                self.score_row(row, search);
            } else {
                candidates.push(RescoreCandidate { row, estimate });
            }
        }
    }

    /// Scores the candidates that can still enter the top k. A row erased since the scan is either
    /// free or reused, in which case it is scored under its new subject id.
    pub fn rescore_candidates(
        &self,
        mut candidates: Vec<RescoreCandidate>,
        search: &mut SearchState,
    ) {
        let min_estimate = search.min_estimate();
        candidates.retain(|candidate| candidate.estimate >= min_estimate);
        for &RescoreCandidate { row, .. } in &candidates {
            scan_kernel::prefetch(&self.values[row * self.dimension..][..self.dimension]);
            scan_kernel::prefetch(&self.scales[row..=row]);
        }
        candidates.iter().for_each(|candidate| self.score_row(candidate.row, search));
    }

    /// Scores every row exactly, without the codes.
    pub fn score_all_rows(&self, search: &mut SearchState) {
        (0..self.subject_ids.len()).for_each(|row| self.score_row(row, search));
    }

    fn score_row(&self, row: usize, search: &mut SearchState) {
        self.dequantize_row(row, &mut search.template_buffer);
        let score = search.probe.score_values(&search.template_buffer);
        if score > search.top_k.min_score()
            && let Some(subject_id) = &self.subject_ids[row]
        {
            search.top_k.insert(subject_id, score);
        }
    }
}

//! The running top-k result of a search.

use std::sync::Arc;

use crate::gallery::Candidate;

/// At most `k` subjects with their best scores, in descending order.
pub struct TopK<'a> {
    k: usize,
    /// Filters by subject id. It is called only for scores that would enter the top k.
    is_eligible: &'a dyn Fn(&str) -> bool,
    entries: Vec<(f32, Arc<str>)>,
}

impl<'a> TopK<'a> {
    pub fn new(k: usize, is_eligible: &'a dyn Fn(&str) -> bool) -> Self {
        Self { k, is_eligible, entries: Vec::new() }
    }

    /// The score that a photo must exceed to enter the top k.
    pub fn min_score(&self) -> f32 {
        match self.entries.last() {
            _ if self.entries.len() < self.k => f32::NEG_INFINITY,
            Some(&(score, _)) => score,
            None => f32::INFINITY,
        }
    }

    /// `score` must exceed [`Self::min_score`].
    pub fn insert(&mut self, id: &Arc<str>, score: f32) {
        match self.entries.iter().position(|(_, other)| other == id) {
            Some(index) if self.entries[index].0 >= score => return,
            Some(index) => drop(self.entries.remove(index)),
            None if !(self.is_eligible)(id) => return,
            None => self.entries.truncate(self.k - 1),
        }
        let index = self.entries.partition_point(|&(other, _)| other >= score);
        self.entries.insert(index, (score, id.clone()));
    }

    pub fn into_candidates(self) -> Vec<Candidate> {
        let entries = self.entries.into_iter();
        entries.map(|(score, id)| Candidate { subject_id: id.to_string(), score }).collect()
    }
}

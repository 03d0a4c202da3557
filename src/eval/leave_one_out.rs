//! Leave-one-out views of a fold's gallery.

use std::cell::RefCell;
use std::convert::Infallible;

use crate::decision::{AuxiliaryTemplateSource, InMemoryReferences, Reference, ReferenceSource};
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::template::{Candidate, Template};

/// A gallery with one subject excluded. Searches are cached, so a probe scans a large gallery once
/// for all risk targets, both mated and non-mated.
pub(super) struct LeaveOneOutGallery<'a> {
    gallery: &'a InMemoryReferences,
    excluded_subject: &'a str,
    reference_count: u64,
    search_cache: RefCell<Vec<CachedSearch>>,
}

struct CachedSearch {
    probe: Template,
    count: usize,
    candidates: BySpectrum<Vec<Candidate>>,
}

impl<'a> LeaveOneOutGallery<'a> {
    /// `reference_count` is the total for `gallery`, which is too slow to recompute per probe.
    pub fn new(
        gallery: &'a InMemoryReferences,
        reference_count: u64,
        excluded_subject: &'a str,
    ) -> Self {
        Self {
            reference_count: reference_count
                - gallery.0.get(excluded_subject).map_or(0, Vec::len) as u64,
            search_cache: RefCell::default(),
            gallery,
            excluded_subject,
        }
    }

    /// Returns the gallery in which the excluded subject has the `mated` references, if any.
    pub fn with_mated_references(&self, mated: Vec<Reference>) -> ProbeGallery<'_, 'a> {
        let mated = (!mated.is_empty()).then(|| (self.excluded_subject.to_owned(), mated));
        ProbeGallery { others: self, mated: InMemoryReferences(mated.into_iter().collect()) }
    }

    fn search_top_k(&self, probe: &Template, count: usize) -> BySpectrum<Vec<Candidate>> {
        let mut searches = self.search_cache.borrow_mut();
        let is_hit = |search: &&CachedSearch| search.probe == *probe && search.count >= count;
        if let Some(search) = searches.iter().find(is_hit) {
            return search.candidates.clone();
        }
        let mut candidates = self.gallery.search_top_k(probe, count.saturating_add(1));
        for spectrum in Spectrum::ALL {
            candidates[spectrum].retain(|candidate| candidate.subject_id != self.excluded_subject);
        }
        searches.push(CachedSearch { probe: probe.clone(), count, candidates: candidates.clone() });
        candidates
    }
}

/// The other subjects plus the eligible references of the probe's subject.
pub(super) struct ProbeGallery<'o, 'a> {
    others: &'o LeaveOneOutGallery<'a>,
    mated: InMemoryReferences,
}

impl AuxiliaryTemplateSource for ProbeGallery<'_, '_> {
    type Error = Infallible;
}

impl ReferenceSource for ProbeGallery<'_, '_> {
    fn subject_count(&self) -> u64 {
        let LeaveOneOutGallery { gallery, excluded_subject, .. } = self.others;
        let excluded_count = u64::from(gallery.0.contains_key(*excluded_subject));
        gallery.subject_count() - excluded_count + self.mated.subject_count()
    }

    fn reference_count(&self) -> u64 {
        self.others.reference_count + self.mated.reference_count()
    }

    fn search_top_k(&self, probe: &Template, count: usize) -> BySpectrum<Vec<Candidate>> {
        let (mut non_mated, mated) =
            (self.others.search_top_k(probe, count), self.mated.search_top_k(probe, count));
        BySpectrum::from_fn(|spectrum| {
            let mut candidates = std::mem::take(&mut non_mated[spectrum]);
            candidates.extend_from_slice(&mated[spectrum]);
            candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
            candidates.truncate(count);
            candidates
        })
    }

    fn get_references(&self, subject_id: &str) -> Vec<Reference> {
        if subject_id == self.others.excluded_subject {
            self.mated.get_references(subject_id)
        } else {
            self.others.gallery.get_references(subject_id)
        }
    }

    fn sample_templates(&self, spectrum: Spectrum, count: usize) -> Vec<Template> {
        self.others.gallery.sample_templates(spectrum, count)
    }
}

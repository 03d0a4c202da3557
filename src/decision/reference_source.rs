//! The interface through which a [`Matcher`](super::Matcher) reads a gallery.

use std::collections::BTreeMap;
use std::convert::Infallible;

use super::Reference;
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::template::{Candidate, Template};
use crate::util::statistics::sample_evenly;

/// A set of subjects and their references.
pub trait ReferenceSource {
    /// The number of subjects, or an upper bound of it.
    fn subject_count(&self) -> u64;
    /// The total number of references.
    fn reference_count(&self) -> u64;
    /// Returns the `count` best subjects for each reference spectrum, in order of decreasing score.
    fn search_top_k(&self, probe: &Template, count: usize) -> BySpectrum<Vec<Candidate>>;
    /// Returns the references of `subject_id`, or none if the subject is unknown.
    fn get_references(&self, subject_id: &str) -> Vec<Reference>;
    /// Returns one template of `spectrum` from each of up to `count` evenly spaced subjects.
    fn sample_templates(&self, spectrum: Spectrum, count: usize) -> Vec<Template>;
}

/// A gallery that also supplies what a [`Reranker`](super::Reranker) reads, which may require I/O.
pub trait AuxiliaryTemplateSource: ReferenceSource + Sized {
    type Error;

    /// The subjects that normalize a score, which may include some that cannot match.
    fn cohort(&self) -> &impl ReferenceSource {
        self
    }

    /// Returns, for each subject, the [`Template::auxiliary_template`] of each reference. The default
    /// takes them from the references in memory.
    fn get_auxiliary_templates(
        &self,
        subject_ids: &[&str],
    ) -> Result<Vec<Vec<Reference>>, Self::Error> {
        let subjects = subject_ids.iter().map(|id| {
            self.get_references(id)
                .into_iter()
                .filter_map(|(spectrum, template)| {
                    Some((spectrum, template.auxiliary_template()?.clone()))
                })
                .collect()
        });
        Ok(subjects.collect())
    }
}

/// References by subject id, searched linearly: the subject of a Verify, or an evaluation's gallery.
#[derive(Clone, Default)]
pub struct InMemoryReferences(pub BTreeMap<String, Vec<Reference>>);

fn filter_by_spectrum(
    references: &[Reference],
    expected: Spectrum,
) -> impl Iterator<Item = &Template> {
    references
        .iter()
        .filter(move |(spectrum, _)| *spectrum == expected)
        .map(|(_, template)| template)
}

impl AuxiliaryTemplateSource for InMemoryReferences {
    type Error = Infallible;
}

impl ReferenceSource for InMemoryReferences {
    fn subject_count(&self) -> u64 {
        self.0.len() as u64
    }

    fn reference_count(&self) -> u64 {
        self.0.values().map(Vec::len).sum::<usize>() as u64
    }

    fn search_top_k(&self, probe: &Template, count: usize) -> BySpectrum<Vec<Candidate>> {
        BySpectrum::from_fn(|spectrum| {
            let mut scored = Vec::new();
            for (id, references) in &self.0 {
                let templates = filter_by_spectrum(references, spectrum);
                let scores = templates.map(|template| probe.compute_score(template));
                scored.extend(scores.reduce(f32::max).map(|score| (score, id)));
            }
            scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
            let top_k = scored.into_iter().take(count);
            top_k.map(|(score, id)| Candidate { subject_id: id.clone(), score }).collect()
        })
    }

    fn get_references(&self, subject_id: &str) -> Vec<Reference> {
        self.0.get(subject_id).cloned().unwrap_or_default()
    }

    fn sample_templates(&self, spectrum: Spectrum, count: usize) -> Vec<Template> {
        let subjects = self.0.values();
        let templates: Vec<_> = subjects
            .filter_map(|references| filter_by_spectrum(references, spectrum).next())
            .collect();
        sample_evenly(&templates, count).copied().cloned().collect()
    }
}

//! Identify and Verify.

use std::sync::Arc;
use std::time::Instant;

use super::authorized_query::AuthorizedQuery;
use super::reference_source::GalleryReferences;
use super::worker_pool::QueueKind;
use super::{Error, MatchQuery, RequestContext, Service, resolve_risk_targets, validation};
use crate::decision::{MatchResult, Probe, RiskTargets};
use crate::embed::FrameObservations;
use crate::metrics::PipelineStage;
use crate::types::face::{Face, QualityFailure};
use crate::types::observation::FaceObservation;
use crate::types::spectrum::Spectrum;
use crate::vision::{DetectionMode, InputImage};

#[derive(Clone)]
pub struct ProbeResult {
    pub match_result: MatchResult,
    /// One outcome per frame, in request order.
    pub frames: Vec<FrameOutcome>,
}

#[derive(Clone)]
pub struct FrameOutcome {
    /// The face that was used, and its spectrum.
    pub face: Option<(Face, Spectrum)>,
    pub face_count: usize,
    /// The reason that the frame was not used.
    pub quality_failure: Option<QualityFailure>,
}

impl FrameOutcome {
    /// Describes how `probe` used `observation`, one of `face_count` faces in its frame.
    pub(super) fn new(
        probe: &Probe,
        observation: Option<&FaceObservation>,
        face_count: usize,
    ) -> Self {
        Self {
            face: observation.map(|observation| (observation.face, observation.spectrum)),
            face_count,
            quality_failure: observation.map_or(Some(QualityFailure::NoFace), |observation| {
                probe.get_usable_embedding(observation).err()
            }),
        }
    }
}

impl RequestContext {
    /// Runs `query` on one or more frames of one person.
    pub async fn match_probe(
        &self,
        query: MatchQuery,
        images: Vec<InputImage>,
    ) -> Result<ProbeResult, Error> {
        self.charge_images(images.len())?;
        let mut authorized = AuthorizedQuery::authorize(self, query)?;
        let decide = move |service: &Service, frames: Vec<FrameObservations>| {
            let dominant =
                frames.iter().map(|frame| (frame.observations.first(), frame.face_count));
            service.build_probe_result(&mut authorized, dominant)
        };
        self.process_frames(images, DetectionMode::Primary, decide).await
    }

    /// Runs `query` on each face of one frame. Returns the dominant face's result and all results.
    pub async fn match_each_face(
        &self,
        query: MatchQuery,
        images: Vec<InputImage>,
    ) -> Result<(ProbeResult, Vec<ProbeResult>), Error> {
        validation::require(images.len() == 1, "each_face", "needs exactly one image")?;
        let mut authorized = AuthorizedQuery::authorize(self, query)?;
        let decide = move |service: &Service, frames: Vec<FrameObservations>| {
            let (faces, count) = (&frames[0].observations, frames[0].face_count);
            let mut match_face = |observation| {
                service.build_probe_result(&mut authorized, [(observation, count)].into_iter())
            };
            let results = faces.iter().map(Some).map(&mut match_face);
            let results = results.collect::<Result<Vec<_>, _>>()?;
            let dominant = results.first().cloned().map_or_else(|| match_face(None), Ok)?;
            Ok((dominant, results))
        };
        self.process_frames(images, DetectionMode::All, decide).await
    }

    /// Extracts features from `images` and calls `decide` on them, in a single worker job.
    pub(super) async fn process_frames<T: Send + 'static>(
        &self,
        images: Vec<InputImage>,
        mode: DetectionMode,
        decide: impl FnOnce(&Service, Vec<FrameObservations>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let _permit = self.try_acquire_queue_permit(QueueKind::Probe)?;
        let (service, arrival) = (Arc::clone(&self.service), Instant::now());
        let job = self.run_on_worker(QueueKind::Probe, move |extractor, is_cancelled| {
            let check_cancelled = || if is_cancelled() { Err(Error::Interrupted) } else { Ok(()) };
            let mut frames = Vec::new();
            for (index, image) in images.iter().enumerate() {
                check_cancelled()?;
                let frame = extractor.prepare_frame(image, mode);
                frames.push(frame.map_err(|error| Error::from_frame_error(index, error))?);
            }
            check_cancelled()?;
            decide(&service, extractor.embed_frames(&frames)?)
        });
        job.await.inspect(|_| self.service.latencies.record(arrival.elapsed()))
    }
}

impl Service {
    fn build_probe_result<'a>(
        &self,
        authorized: &mut AuthorizedQuery,
        observations: impl Iterator<Item = (Option<&'a FaceObservation>, usize)> + Clone,
    ) -> Result<ProbeResult, Error> {
        let mut probe = Probe::new(observations.clone().filter_map(|(observation, _)| observation));
        authorized.limit_burst_risk(&mut probe);
        let match_result =
            authorized.disclose_result(self.match_against_gallery(authorized, &probe)?)?;
        authorized.record_decision();
        Ok(ProbeResult {
            match_result,
            frames: observations
                .map(|(observation, count)| FrameOutcome::new(&probe, observation, count))
                .collect(),
        })
    }

    /// Matches against the gallery's current state, which may have changed since the call arrived.
    /// The result is unredacted, and must leave the service through `authorized`.
    pub(super) fn match_against_gallery(
        &self,
        authorized: &AuthorizedQuery,
        probe: &Probe,
    ) -> Result<MatchResult, Error> {
        let _timer = PipelineStage::Search.start_timer();
        let AuthorizedQuery { context, query, .. } = authorized;
        let mut view = self.gallery.get_view(&query.collection)?;
        if let Some(group) = &query.group {
            view = view.filter_by_group(group);
        }
        let (matcher, risks) = (
            self.cohort_cache.build_matcher(&query.collection, &view),
            resolve_risk_targets(view.risks()),
        );
        let cap_risk = |risk: f64| query.max_risk.map_or(risk, |max_risk| risk.min(max_risk));

        let references = GalleryReferences::new(self, &query.collection, view);
        let match_result = match &query.claimed_subject_id {
            Some(id) => {
                let references = if context.has_match_role() {
                    references.with_timing_decoy(id)
                } else {
                    references
                };
                references.verify(&matcher, id, probe, cap_risk(risks.verify))
            }
            None => {
                let identify = cap_risk(risks.identify);
                references.identify(&matcher, probe, RiskTargets { identify, ..risks }, query.top_k)
            }
        };
        context.check_key_active()?;
        context.authorize_collection_access(&query.collection)?;
        match_result
    }
}

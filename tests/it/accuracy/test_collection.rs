//! A collection on the server, and its responses to labeled probes.

use futures_util::{StreamExt, stream};
use nirmatch::client::Client;
use nirmatch::pb;

use super::compute_percentage;
use super::datasets::LabeledImage;
use crate::support::requests::{
    build_bulk_item, build_enroll_request, build_identify_request, build_verify_request,
};
use crate::support::server::Server;

pub struct TestCollection {
    pub client: Client,
    pub name: String,
}

/// An Identify response with the probe's ground-truth subject id.
pub struct LabeledResponse {
    pub subject_id: String,
    pub response: pb::IdentifyResponse,
}

impl LabeledResponse {
    pub fn is_match(&self) -> bool {
        self.response.r#match.is_some()
    }

    pub fn is_true_match(&self) -> bool {
        self.response.r#match.as_ref().is_some_and(|matched| matched.subject_id == self.subject_id)
    }

    /// Returns the mated scores if `is_mated`, otherwise the non-mated scores.
    pub fn filter_scores(&self, is_mated: bool) -> impl Iterator<Item = f32> {
        let candidates = self.response.candidates.iter();
        candidates
            .filter(move |candidate| (candidate.subject_id == self.subject_id) == is_mated)
            .map(|candidate| candidate.score)
    }
}

impl TestCollection {
    pub async fn new(server: &Server, name: &str) -> Self {
        let request = pb::CreateCollectionRequest { collection: name.into(), ..Default::default() };
        server.client().create_collection(request).await.unwrap();
        Self { client: server.client(), name: name.into() }
    }

    /// Enrolls `samples`, and returns whether each was accepted.
    pub async fn enroll(&self, samples: &[LabeledImage]) -> Vec<bool> {
        self.enroll_with_reasons(samples).await.iter().map(Result::is_ok).collect()
    }

    pub async fn erase(&self, subject_id: &str) {
        let (collection, subject_id) = (self.name.clone(), subject_id.into());
        let request = pb::DeleteSubjectRequest { collection, subject_id };
        self.client.clone().delete_subject(request).await.unwrap();
    }

    /// Enrolls `samples`, and returns the reason for each rejection.
    pub async fn enroll_with_reasons(
        &self,
        samples: &[LabeledImage],
    ) -> Vec<Result<(), pb::Reason>> {
        let items: Vec<_> = samples
            .iter()
            .map(|sample| build_enroll_request(&sample.subject_id, [sample.image.clone()]))
            .map(|request| {
                build_bulk_item(pb::EnrollRequest { collection: self.name.clone(), ..request })
            })
            .collect();
        let responses =
            self.client.clone().bulk_enroll(stream::iter(items)).await.unwrap().into_inner();
        let outcomes = responses.map(|response| match response.unwrap().result.unwrap() {
            pb::bulk_enroll_response::Result::Enrolled(_) => Ok(()),
            pb::bulk_enroll_response::Result::Failure(failure) => Err(failure.outcomes[0].reason()),
        });
        outcomes.collect().await
    }

    /// Identifies each of `probes`, with the top 100 candidates.
    pub async fn identify<'a>(
        &self,
        probes: impl IntoIterator<Item = &'a [LabeledImage]>,
    ) -> Vec<LabeledResponse> {
        let identify_probe = async |frames: &[LabeledImage]| {
            let request = pb::IdentifyRequest {
                collection: self.name.clone(),
                top_k: 100,
                ..build_identify_request(frames.iter().map(|frame| frame.image.clone()))
            };
            let response = self.client.clone().identify(request).await.unwrap().into_inner();
            LabeledResponse { subject_id: frames[0].subject_id.clone(), response }
        };
        stream::iter(probes).map(identify_probe).buffered(8).collect().await
    }

    /// Identifies each of `samples` as a single-frame probe.
    pub async fn identify_each(&self, samples: &[LabeledImage]) -> Vec<LabeledResponse> {
        self.identify(samples.chunks(1)).await
    }

    pub async fn verify(&self, probe: &LabeledImage, claimed_id: &str) -> pb::VerifyResponse {
        let request = pb::VerifyRequest {
            collection: self.name.clone(),
            ..build_verify_request(claimed_id, probe.image.clone())
        };
        self.client.clone().verify(request).await.unwrap().into_inner()
    }

    /// Counts the claims of other subjects that Verify accepts for `probes`, whose Identify responses
    /// are `results`. Claims are tried by decreasing score, until one is far below its threshold.
    pub async fn count_false_matches(
        &self,
        probes: &[LabeledImage],
        results: &[LabeledResponse],
    ) -> usize {
        const MAX_THRESHOLD_VARIATION: f32 = 0.08;
        let count_for_probe = async |(probe, result): (&LabeledImage, &LabeledResponse)| {
            let mut match_count = 0;
            let candidates = result.response.candidates.iter();
            for candidate in candidates.filter(|other| other.subject_id != probe.subject_id) {
                let response = self.verify(probe, &candidate.subject_id).await;
                match_count += usize::from(response.decision() == pb::Decision::Match);
                if response.score < response.threshold.unwrap() - MAX_THRESHOLD_VARIATION {
                    break;
                }
            }
            match_count
        };
        let counts = stream::iter(probes.iter().zip(results)).map(count_for_probe).buffered(8);
        counts.collect::<Vec<_>>().await.into_iter().sum()
    }

    /// Returns the percentage of `non_mated_probes` that match a subject.
    pub async fn measure_fpir_percent(&self, non_mated_probes: &[LabeledImage]) -> f64 {
        compute_percentage(
            self.identify_each(non_mated_probes).await.iter().map(LabeledResponse::is_match),
        )
    }
}

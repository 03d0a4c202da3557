//! Formats Identify and Verify responses as text.

use std::path::PathBuf;

use super::output::{self, format_enum_name, format_table};
use crate::pb;

/// `paths` are the files of the probe's frames, in request order.
pub fn format_identify_response(response: &pb::IdentifyResponse, paths: &[PathBuf]) -> String {
    let mut sections =
        vec![DecisionSummary::from(response).format_text(), format_frames(paths, &response.frames)];
    sections
        .extend((!response.candidates.is_empty()).then(|| format_candidates(&response.candidates)));
    sections.extend((!response.faces.is_empty()).then(|| format_faces(&response.faces)));
    sections.join("\n\n")
}

/// `paths` are the files of the probe's frames, in request order.
pub fn format_verify_response(
    response: &pb::VerifyResponse,
    subject_id: &str,
    paths: &[PathBuf],
) -> String {
    let summary = DecisionSummary {
        decision: response.decision(),
        subject_id,
        explanation: &response.explanation,
        score: response.threshold.map(|_| response.score),
        threshold: response.threshold,
        false_match_probability: response.false_match_probability,
        risk: response.risk,
    };
    format!("{}\n\n{}", summary.format_text(), format_frames(paths, &response.frames))
}

/// The fields common to Identify and Verify responses.
struct DecisionSummary<'a> {
    decision: pb::Decision,
    subject_id: &'a str,
    explanation: &'a str,
    score: Option<f32>,
    threshold: Option<f32>,
    false_match_probability: Option<f64>,
    risk: f64,
}

impl<'a> From<&'a pb::IdentifyResponse> for DecisionSummary<'a> {
    fn from(response: &'a pb::IdentifyResponse) -> Self {
        let matched = response.r#match.as_ref();
        Self {
            decision: response.decision(),
            subject_id: matched.map_or("", |matched| &matched.subject_id),
            explanation: &response.explanation,
            // A match-role key receives neither a threshold nor a score.
            score: response.threshold.and(matched).map(|matched| matched.score),
            threshold: response.threshold,
            false_match_probability: response.false_match_probability,
            risk: response.risk,
        }
    }
}

impl DecisionSummary<'_> {
    fn format_decision(&self) -> String {
        let detail = match self.decision {
            pb::Decision::Match => self.subject_id,
            _ => self.explanation,
        };
        let decision = format_enum_name(self.decision.as_str_name());
        format!("{decision}: {}", output::escape_control_characters(detail))
    }

    fn format_text(&self) -> String {
        let metrics = [
            self.score.map(|score| format!("score {score:.3}")),
            self.threshold.map(|score| format!("threshold {score:.3}")),
            self.false_match_probability.map(|probability| {
                format!("false match probability {probability:.1e} (risk {})", self.risk)
            }),
        ];
        let metrics: Vec<_> = metrics.into_iter().flatten().collect();
        let lines = format!("{}\n{}", self.format_decision(), metrics.join(", "));
        lines.trim_end().to_owned()
    }
}

fn format_face_box(frame: &pb::FrameOutcome) -> String {
    let Some(bounds) = frame.face.as_ref().and_then(|face| face.r#box) else {
        return "none".to_owned();
    };
    let position =
        format!("{:.0}x{:.0} at {:.0},{:.0}", bounds.width, bounds.height, bounds.x, bounds.y);
    match frame.face_count {
        0 | 1 => position,
        face_count => format!("{position} (one of {face_count})"),
    }
}

fn format_candidates(candidates: &[pb::Candidate]) -> String {
    let rows = candidates
        .iter()
        .map(|candidate| [candidate.subject_id.clone(), format!("{:.3}", candidate.score)]);
    format_table(&["CANDIDATE", "SCORE"], rows)
}

fn format_faces(faces: &[pb::IdentifyResponse]) -> String {
    let rows = faces.iter().map(|face| {
        let summary = DecisionSummary::from(face);
        let position = face.frames.first().map(format_face_box);
        let score = summary.score.map(|score| format!("{score:.3}"));
        [position, score, Some(summary.format_decision())].map(Option::unwrap_or_default)
    });
    format_table(&["FACE", "SCORE", "DECISION"], rows)
}

fn format_frames(paths: &[PathBuf], frames: &[pb::FrameOutcome]) -> String {
    let rows = paths.iter().zip(frames).map(|(path, frame)| {
        let face = frame.face.as_ref();
        let spectrum = face.map(|face| format_enum_name(face.spectrum().as_str_name()));
        let used = match (frame.used, frame.reason()) {
            (true, _) => "yes".to_owned(),
            (false, pb::Reason::Unspecified) => "no".to_owned(),
            (false, reason) => format!("no: {}", format_enum_name(reason.as_str_name())),
        };
        let (path, spectrum) = (path.display().to_string(), spectrum.unwrap_or_default());
        [path, format_face_box(frame), spectrum, used]
    });
    format_table(&["FRAME", "FACE", "SPECTRUM", "USED"], rows)
}

//! The risk of a match-role key's Identify calls after recent failures.

use super::*;
use crate::support::eval_cli::COMPLETE_SUBJECTS;

#[tokio::test]
async fn failed_identifications_lower_risk_without_lockout() {
    let server = Server::start().await;
    let mut admin = server.client();
    enroll_subject(&mut admin, "ada", [load_face(1, 0)]).await;
    // Find a probe of the subject that matches with less than a factor of 2 to spare.
    let mut marginal_probe = None;
    for probe in (1..5).map(|index| load_face(1, index)) {
        let response = admin.identify(build_identify_request([probe.clone()])).await.unwrap();
        let risk = 1.5 * response.get_ref().false_match_probability.unwrap();
        let request = pb::UpdateCollectionRequest {
            verify_risk: Some(risk),
            identify_risk: Some(risk),
            ..Default::default()
        };
        if admin.update_collection(request).await.is_ok() {
            marginal_probe = Some(probe);
            break;
        }
    }
    let marginal_probe = marginal_probe.expect("a probe's probability is a valid risk");
    let mut door = create_api_key(&server, build_key_request(pb::Role::Match)).await.client;
    let mut other_door = create_api_key(&server, build_key_request(pb::Role::Match)).await.client;
    let is_match = async |client: &mut Client, probe: &pb::Image| {
        identify_subject_id(client, probe.clone()).await.is_some()
    };

    // One person's retries do not affect the next person, and matches cost nothing.
    for _ in 0..20 {
        assert!(!is_match(&mut door, &load_face(2, 0)).await);
        assert!(is_match(&mut door, &marginal_probe).await);
    }
    for subject in COMPLETE_SUBJECTS {
        assert!(!is_match(&mut door, &load_face(subject[1..].parse().unwrap(), 0)).await);
    }
    assert!(!is_match(&mut door, &marginal_probe).await);
    assert!(is_match(&mut door, &load_face(1, 0)).await);
    assert!(is_match(&mut other_door, &marginal_probe).await);
}

//! Keys, terms and the audit log on servers that share a PostgreSQL database.

use pb::Action;
use tonic::Code;

use super::*;
use crate::support::postgres::Postgres;
use crate::support::server::wait_until;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn access_changes_propagate_between_replicas() {
    let postgres = Postgres::new().await;
    let (admin_replica, probe_replica) =
        tokio::join!(postgres.replica_builder().start(), postgres.replica_builder().start());
    let mut admin = admin_replica.client();
    enroll_subject(&mut admin, "ada", [load_face(1, 0)]).await;
    let group_key_request =
        pb::CreateKeyRequest { group: "lab".into(), ..build_key_request(pb::Role::Match) };
    let CreatedKey { key, secret, .. } = create_api_key(&admin_replica, group_key_request).await;
    let wait_for_decision = async |expected: Result<pb::Decision, Code>| {
        let mut match_client =
            BearerInterceptor::new(&secret).unwrap().into_client(probe_replica.channel());
        wait_until("a change to reach the other replica", async || {
            let response = match_client.identify(build_identify_request([load_face(1, 0)])).await;
            let actual = response.map(|response| response.get_ref().decision());
            (actual.map_err(|status| status.code()) == expected).then_some(())
        })
        .await;
    };

    wait_for_decision(Ok(pb::Decision::NoMatch)).await;
    update_terms(&mut admin, "ada", build_group_addition("lab")).await.unwrap();
    wait_for_decision(Ok(pb::Decision::Match)).await;
    update_terms(&mut admin, "ada", build_suspension_change(true)).await.unwrap();
    wait_for_decision(Ok(pb::Decision::NoMatch)).await;
    revoke_api_key(&mut admin, &key.key_id).await.unwrap();
    wait_for_decision(Err(Code::Unauthenticated)).await;

    let audit_request = pb::ListAuditEntriesRequest {
        subject_id: "ada".into(),
        page_size: 1000,
        ..Default::default()
    };
    let page = probe_replica.client().list_audit_entries(audit_request).await.unwrap();
    let entries = page.into_inner().entries;
    for expected in [
        ("admin", Action::Enrol, ""),
        ("admin", Action::UpdateSubject, "groups added"),
        ("Match", Action::Identify, ""),
        ("admin", Action::UpdateSubject, "suspended"),
    ] {
        let mut actual_entries =
            entries.iter().map(|entry| (&*entry.key_name, entry.action(), &*entry.detail));
        assert!(actual_entries.any(|entry| entry == expected), "{expected:?} in {entries:?}");
    }
    delete_subject(&mut probe_replica.client(), "ada").await.unwrap();
    assert!(
        !format!("{:?}", list_audit_entries(&mut probe_replica.client()).await).contains("\"ada\"")
    );
}

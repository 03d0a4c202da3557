//! `nirmatch activate` and `nirmatch confirm-clock`.

use super::Error;
use super::connection_args::ConnectionArgs;
use super::output::format_count;
use crate::pb;

pub async fn activate_restored(connection: ConnectionArgs) -> Result<(), Error> {
    let mut client = connection.connect().await?;
    let response = client.activate_restored(pb::ActivateRestoredRequest {}).await?;
    connection.print_response(response.get_ref(), |response| {
        let subjects = format_count(response.subject_count as usize, "subject");
        let keys = format_count(response.key_count as usize, "key");
        format!("Activated {subjects} and {keys}.")
    })
}

pub async fn confirm_clock(connection: ConnectionArgs) -> Result<(), Error> {
    let mut client = connection.connect().await?;
    let response = client.confirm_clock(pb::ConfirmClockRequest {}).await?;
    connection.print_response(response.get_ref(), |response| match response.clock_skew_seconds {
        0 => "The clock had no unconfirmed skew.".to_owned(),
        seconds => format!(
            "Accepted a skew of {seconds} s. Expired subjects and audit entries are now erased."
        ),
    })
}

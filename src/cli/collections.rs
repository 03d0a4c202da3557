//! `nirmatch collections`.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser as NonEmpty;
use clap::{Args, Subcommand};

use super::connection_args::ConnectionArgs;
use super::output::{escape_control_characters, format_table, format_timestamp};
use super::{Error, common_args};
use crate::pb;
use crate::util::time_parse::{self, OrNever};

#[derive(Args)]
pub struct CollectionsArgs {
    #[command(subcommand)]
    command: Option<CollectionsCommand>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Subcommand)]
enum CollectionsCommand {
    /// List the collections (the default)
    List,
    /// Create an empty collection
    Create(CollectionSettingsArgs),
    /// Change a collection's risk targets or retention period
    Set {
        #[command(flatten)]
        settings: CollectionSettingsArgs,
        /// Set the retention period even if that erases subjects immediately
        #[arg(long)]
        force: bool,
    },
    /// Erase a collection, and remove it from the scope of API keys
    Delete {
        /// Collection name
        name: String,
        /// Erase the collection even if it has subjects
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
struct CollectionSettingsArgs {
    /// Collection name
    #[arg(value_parser = NonEmpty::new())]
    name: String,
    /// Target false match rate (FMR) of verify; a new collection has 0.0001
    #[arg(long, value_name = "RISK", value_parser = common_args::parse_risk)]
    verify_risk: Option<f64>,
    /// Target false positive identification rate (FPIR) of identify; a new collection has 0.01
    #[arg(long, value_name = "RISK", value_parser = common_args::parse_risk)]
    identify_risk: Option<f64>,
    /// Erase each subject this long after their first enrollment, such as 90d, or never
    #[arg(long, value_name = "PERIOD", value_parser = time_parse::parse_retention)]
    retention: Option<OrNever<Duration>>,
}

impl CollectionSettingsArgs {
    fn retention_to_proto(&self) -> Option<prost_types::Duration> {
        let seconds = self.retention?.0.map_or(0, |period| period.as_secs() as i64);
        Some(prost_types::Duration { seconds, nanos: 0 })
    }
}

impl CollectionsArgs {
    pub async fn run(self) -> Result<(), Error> {
        let connection = self.connection;
        let mut client = connection.connect().await?;
        match self.command.unwrap_or(CollectionsCommand::List) {
            CollectionsCommand::List => {
                let response = client.list_collections(pb::ListCollectionsRequest {}).await?;
                connection.print_response(response.get_ref(), |response| {
                    format_collections(&response.collections)
                })
            }
            CollectionsCommand::Create(settings) => {
                let request = pb::CreateCollectionRequest {
                    retention: settings.retention_to_proto(),
                    collection: settings.name,
                    verify_risk: settings.verify_risk,
                    identify_risk: settings.identify_risk,
                };
                let response = client.create_collection(request).await?.into_inner();
                connection.print_response(&response, |response| {
                    format_collections(response.collection.as_slice())
                })
            }
            CollectionsCommand::Set { settings, force } => {
                let request = pb::UpdateCollectionRequest {
                    force,
                    retention: settings.retention_to_proto(),
                    collection: settings.name,
                    verify_risk: settings.verify_risk,
                    identify_risk: settings.identify_risk,
                };
                let response = client.update_collection(request).await?.into_inner();
                connection.print_response(&response, |response| {
                    format_collections(response.collection.as_slice())
                })
            }
            CollectionsCommand::Delete { name, force } => {
                let message =
                    format!("Erased the collection {}.", escape_control_characters(&name));
                let request = pb::DeleteCollectionRequest { collection: name, force };
                connection
                    .print_response(client.delete_collection(request).await?.get_ref(), |_| message)
            }
        }
    }
}

fn format_collections(collections: &[pb::Collection]) -> String {
    let header = [
        "COLLECTION",
        "SUBJECTS",
        "PHOTOS",
        "VERIFY RISK",
        "IDENTIFY RISK",
        "RETENTION",
        "CREATED",
    ];
    let rows = collections.iter().map(|collection| {
        [
            collection.name.clone(),
            collection.subject_count.to_string(),
            collection.photo_count.to_string(),
            collection.verify_risk.to_string(),
            collection.identify_risk.to_string(),
            time_parse::format_retention(
                collection.retention.map(|period| period.seconds.unsigned_abs()),
            ),
            format_timestamp(collection.create_time),
        ]
    });
    format_table(&header, rows)
}

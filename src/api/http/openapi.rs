//! Generates the OpenAPI document from the route table and the proto's descriptors and comments.

use std::sync::LazyLock;

use axum::response::IntoResponse;
use http::Method;
use http::header::CONTENT_TYPE;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value as Json, json};

use super::response::JPEG_CONTENT_TYPE;
use super::routes::{IMAGES_FIELD, ROUTES, Route};
use crate::api::error::JSON_CONTENT_TYPE;
use crate::pb::SERVICE_DESCRIPTOR;

pub(super) const DOCUMENT_PATH: &str = "/v1/openapi.json";

const API_DESCRIPTION: &str = "Enrolls subjects from visible-light photos and recognizes them in near-infrared frames. \
    Bodies are proto3 JSON. A field outside the path may also be given in the query or in a form. \
    A path segment of `-` is a placeholder for a value that is passed in one of those ways.";

/// Like gRPC reflection, the document is unauthenticated.
pub(super) async fn serve_document() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| format!("{:#}\n", build_document()));
    ([(CONTENT_TYPE, JSON_CONTENT_TYPE)], DOCUMENT.as_str())
}

fn build_document() -> Json {
    let mut schemas = SchemaRegistry(Map::from_iter([("Error".into(), build_error_schema())]));
    let mut paths = json!({});
    for route in ROUTES.iter() {
        paths[route.path][route.method.as_str().to_lowercase()] = schemas.build_operation(route);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": env!("CARGO_PKG_NAME"),
            "version": env!("CARGO_PKG_VERSION"),
            "description": API_DESCRIPTION,
        },
        "servers": [{ "url": "/" }],
        "security": [{ "key": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "key": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas.0,
        },
    })
}

/// The component schemas, registered as operations reference them.
struct SchemaRegistry(Map<String, Json>);

impl SchemaRegistry {
    fn build_operation(&mut self, route: &Route) -> Json {
        let (rpc, output) = (&route.rpc, route.rpc.output());
        let is_in_path =
            |field: &FieldDescriptor| route.path.contains(&format!("{{{}}}", field.name()));
        let (path_fields, mut query_fields): (Vec<_>, Vec<_>) =
            rpc.input().fields().partition(is_in_path);
        let mut parameters = Vec::new();
        for field in path_fields {
            parameters.push(json!({
                "name": field.name(), "in": "path", "required": true, "schema": self.build_field_schema(&field),
            }));
        }

        let mut operation = json!({
            "operationId": rpc.name(),
            "description": find_proto_comment(rpc.path()),
            "responses": {
                "200": {
                    "description": find_proto_comment(output.path()),
                    "content": { JSON_CONTENT_TYPE: { "schema": self.build_type_schema(Kind::Message(output)) } },
                },
                "default": {
                    "description": "The call failed.",
                    "content": { JSON_CONTENT_TYPE: { "schema": build_schema_reference("Error") } },
                },
            },
        });
        if route.supports_jpeg_response() {
            operation["responses"]["200"]["content"][JPEG_CONTENT_TYPE] =
                json!({ "schema": build_file_schema() });
        }
        if matches!(route.method, Method::POST | Method::PATCH) {
            let mut content = json!({ JSON_CONTENT_TYPE: { "schema": self.build_type_schema(Kind::Message(rpc.input())) } });
            match route.image_descriptor() {
                // With a file as the body, the other fields go in the query.
                Some(image) => {
                    query_fields.extend(image.fields());
                    query_fields.retain(|field| ![IMAGES_FIELD, "data"].contains(&field.name()));
                    let parts =
                        json!({ IMAGES_FIELD: { "type": "array", "items": build_file_schema() } });
                    content["image/*"] = json!({ "schema": build_file_schema() });
                    content["multipart/form-data"] =
                        json!({ "schema": { "type": "object", "properties": parts } });
                }
                None => query_fields.clear(),
            }
            operation["requestBody"] = json!({ "required": true, "content": content });
        }
        for field in query_fields {
            self.add_query_parameters("", &field, &mut parameters);
        }
        operation["parameters"] = parameters.into();
        operation
    }

    /// Adds `field` as a query parameter. A nested message is flattened, as in `raw.width`.
    fn add_query_parameters(
        &mut self,
        prefix: &str,
        field: &FieldDescriptor,
        parameters: &mut Vec<Json>,
    ) {
        let name = format!("{prefix}{}", field.name());
        match field.kind() {
            Kind::Message(inner)
                if !field.is_map() && build_well_known_schema(&inner).is_none() =>
            {
                for field in inner.fields() {
                    self.add_query_parameters(&format!("{name}."), &field, parameters);
                }
            }
            _ => parameters.push(json!({
                "name": name,
                "in": "query",
                "style": if field.is_map() { "deepObject" } else { "form" },
                "explode": true,
                "schema": self.build_field_schema(field),
            })),
        }
    }

    fn build_field_schema(&mut self, field: &FieldDescriptor) -> Json {
        let mut schema = match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let values = self.build_type_schema(entry.map_entry_value_field().kind());
                json!({ "type": "object", "additionalProperties": values })
            }
            kind if field.is_list() => {
                json!({ "type": "array", "items": self.build_type_schema(kind) })
            }
            kind => self.build_type_schema(kind),
        };
        schema["description"] = find_proto_comment(field.path()).into();
        schema
    }

    fn build_type_schema(&mut self, kind: Kind) -> Json {
        let typed = |name, format| json!({ "type": name, "format": format });
        match kind {
            Kind::Double => typed("number", "double"),
            Kind::Float => typed("number", "float"),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => typed("integer", "int32"),
            Kind::Uint32 | Kind::Fixed32 => json!({ "type": "integer", "minimum": 0 }),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => typed("string", "int64"),
            Kind::Uint64 | Kind::Fixed64 => typed("string", "uint64"),
            Kind::Bool => json!({ "type": "boolean" }),
            Kind::String => json!({ "type": "string" }),
            Kind::Bytes => json!({ "type": "string", "contentEncoding": "base64" }),
            Kind::Enum(descriptor) => {
                let (mut names, mut description) =
                    (Vec::new(), find_proto_comment(descriptor.path()) + "\n");
                for value in descriptor.values() {
                    description +=
                        &format!("\n- `{}`: {}", value.name(), find_proto_comment(value.path()));
                    names.push(value.name().to_owned());
                }
                let schema = json!({ "type": "string", "enum": names, "description": description });
                self.0.insert(descriptor.name().into(), schema);
                build_schema_reference(descriptor.name())
            }
            Kind::Message(descriptor) => build_well_known_schema(&descriptor)
                .unwrap_or_else(|| self.register_message(&descriptor)),
        }
    }

    fn register_message(&mut self, descriptor: &MessageDescriptor) -> Json {
        if !self.0.contains_key(descriptor.name()) {
            // Insert a placeholder first, because a message type can be recursive.
            self.0.insert(descriptor.name().into(), Json::Null);
            let fields = descriptor
                .fields()
                .map(|field| (field.json_name().into(), self.build_field_schema(&field)));
            let properties: Map<_, _> = fields.collect();
            self.0[descriptor.name()] = json!({
                "type": "object", "description": find_proto_comment(descriptor.path()), "properties": properties,
            });
        }
        build_schema_reference(descriptor.name())
    }
}

/// Returns the schema of a well-known type that proto3 JSON encodes as a string.
fn build_well_known_schema(message: &MessageDescriptor) -> Option<Json> {
    match message.full_name() {
        "google.protobuf.Timestamp" => Some(json!({ "type": "string", "format": "date-time" })),
        "google.protobuf.Duration" => {
            Some(json!({ "type": "string", "pattern": r"^-?\d+(\.\d+)?s$" }))
        }
        _ => None,
    }
}

fn build_schema_reference(name: &str) -> Json {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

fn build_file_schema() -> Json {
    json!({ "type": "string", "format": "binary" })
}

/// Returns the leading comment of the proto element at source path `path`, as one line.
fn find_proto_comment(path: &[i32]) -> String {
    let file = SERVICE_DESCRIPTOR.parent_file();
    let sources = file.file_descriptor_proto().source_code_info.iter();
    let mut locations = sources.flat_map(|source| &source.location);
    let location = locations.find(|location| location.path == path);
    let comment = location.map_or("", |location| location.leading_comments());
    comment.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn build_error_schema() -> Json {
    let text = |description| json!({ "type": "string", "description": description });
    let object = |properties| json!({ "type": "object", "properties": properties });
    let field = json!({ "field": text("The field's path."), "problem": text("The violation.") });
    let error = object(json!({
        "code": { "type": "integer", "description": "The HTTP status." },
        "status": text("The name of the gRPC status, such as NOT_FOUND."),
        "reason": text("A stable name for the cause, such as SUBJECT_NOT_FOUND."),
        "message": text("A human-readable description."),
        "fields": { "type": "array", "items": object(field), "description": "The invalid fields." },
    }));
    object(json!({ "error": error }))
}

//! Checks that the stored formats and external names of release b0ba589 still work.
//!
//! These tests use only the executables and their network interfaces, so a change to the library's
//! Rust API does not affect them. A failure means that installed data or a client would break: fix
//! the product, not the fixture. `tests/fixtures/v1/README.md` describes the fixtures.

mod command_line;
mod error_reasons;
mod harness;
mod http_routes;
mod json_output;
mod london_gallery;
mod model_files;
mod monitoring;
mod stores;
mod synthetic_gallery;

/// The embedding space of the built-in models. A different id re-embeds every installed gallery.
const RELEASED_SPACE_ID: &str = "911a8aa6eb831e0b31f1bcc38e41ad96";

//! Runs the executables and compares their output with that of the release.

pub mod http;
pub mod installation;
pub mod json;
pub mod pins;
pub mod resources;

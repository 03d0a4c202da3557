//! Enrolls subjects from visible-light photos and recognizes them in near-infrared frames.
//!
//! The library API is [`pb`], [`client`], [`config`] and [`server`]. The hidden modules are public
//! only for the binaries, tests and benchmarks; `docs/architecture.md` describes them.

#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod cli;
pub mod client;
pub mod config;
mod console;
#[doc(hidden)]
pub mod dataset;
#[doc(hidden)]
pub mod decision;
#[doc(hidden)]
pub mod discovery;
#[doc(hidden)]
pub mod embed;
#[doc(hidden)]
pub mod ensemble;
#[doc(hidden)]
pub mod eval;
#[doc(hidden)]
pub mod gallery;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod model_loader;
pub mod pb;
pub mod reembed;
#[doc(hidden)]
pub mod resources;
pub mod server;
#[doc(hidden)]
pub mod service;
#[doc(hidden)]
pub mod tls;
#[cfg(feature = "train")]
#[doc(hidden)]
pub mod train;
#[doc(hidden)]
pub mod types;
#[doc(hidden)]
pub mod util;
#[doc(hidden)]
pub mod vision;

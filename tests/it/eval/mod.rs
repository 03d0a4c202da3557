//! `eval` and `calibrate`.

mod calibrate;
mod metrics;
mod protocols;

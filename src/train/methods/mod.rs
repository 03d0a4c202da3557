//! The training methods.

pub mod adapt;
pub mod couple;
pub mod couple_config;
pub mod hyperparameter_search;
pub mod idnet;
pub mod import;
pub mod reale_2016;
pub mod search_heatmap;

//! The values of the `matcher` setting.

use std::fmt;
use std::str::FromStr;

use clap::ValueEnum;

/// The models that score a probe, and how their scores are fused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum MatcherKind {
    /// VisNet and NIRNet only
    Networks,
    /// The feature ensemble, with nearest-neighbor matching
    FeNn,
    /// The feature ensemble, with sparse representation classification
    FeSr,
    /// The sum of fe-nn and fe-sr
    Nnsr,
    /// The networks and nnsr, with the fusion weight fitted in training
    Fused,
    /// The networks and nnsr, with equal weights
    Sum,
}

impl MatcherKind {
    /// Whether the indexed templates come from the networks. Otherwise they come from the ensemble.
    pub fn uses_network_templates(self) -> bool {
        matches!(self, Self::Networks | Self::Fused | Self::Sum)
    }

    /// Whether the top candidates of a search are reranked.
    pub fn uses_reranking(self) -> bool {
        !matches!(self, Self::Networks | Self::FeNn)
    }
}

impl FromStr for MatcherKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        ValueEnum::from_str(text, true)
            .map_err(|_| "expected networks, fe-nn, fe-sr, nnsr, fused or sum")
    }
}

impl fmt::Display for MatcherKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().expect("no variant is skipped");
        f.write_str(value.get_name())
    }
}

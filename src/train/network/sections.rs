//! Selects which of a network's five sections are trainable.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

/// A range of sections, each of which is a fifth of the network's convolutions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sections {
    first: usize,
    last: usize,
}

impl Sections {
    /// The whole network is frozen.
    pub const NONE: Self = Self::new(0, 0);
    /// Every convolution.
    pub const ALL: Self = Self::new(1, Self::COUNT);
    const COUNT: usize = 5;

    pub(in crate::train) const fn new(first: usize, last: usize) -> Self {
        Self { first, last }
    }

    /// Whether convolution number `index`, out of `count`, is in these sections.
    pub(super) fn contains_convolution(self, index: usize, count: usize) -> bool {
        (self.first..=self.last).contains(&(1 + index * Self::COUNT / count))
    }
}

impl FromStr for Sections {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match [first, last].map(|number| number.trim().parse()) {
            _ if text.eq_ignore_ascii_case("none") => Ok(Self::NONE),
            [Ok(first @ 1..), Ok(last @ ..=Self::COUNT)] if first <= last => {
                Ok(Self::new(first, last))
            }
            _ => Err("expected a section from 1 to 5, a range such as 2-5, or none"),
        }
    }
}

impl fmt::Display for Sections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NONE => f.write_str("none"),
            Self { first, last } if first == last => write!(f, "{first}"),
            Self { first, last } => write!(f, "{first}-{last}"),
        }
    }
}

impl Serialize for Sections {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

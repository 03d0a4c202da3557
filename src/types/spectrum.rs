//! The spectral band of an image.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// The spectral band of an image, which selects the network and the impostor statistics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spectrum {
    /// A visible-light photo.
    Visible,
    /// A near-infrared (NIR) image, or one without natural color, which may be NIR.
    Nir,
}

impl Spectrum {
    pub const ALL: [Self; 2] = [Self::Visible, Self::Nir];
}

impl std::fmt::Display for Spectrum {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// One value for each spectrum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BySpectrum<T> {
    pub visible: T,
    pub nir: T,
}

impl<T> BySpectrum<T> {
    pub fn from_fn(mut make_value: impl FnMut(Spectrum) -> T) -> Self {
        Self { visible: make_value(Spectrum::Visible), nir: make_value(Spectrum::Nir) }
    }
}

impl<T> Index<Spectrum> for BySpectrum<T> {
    type Output = T;

    fn index(&self, spectrum: Spectrum) -> &T {
        match spectrum {
            Spectrum::Visible => &self.visible,
            Spectrum::Nir => &self.nir,
        }
    }
}

impl<T> IndexMut<Spectrum> for BySpectrum<T> {
    fn index_mut(&mut self, spectrum: Spectrum) -> &mut T {
        match spectrum {
            Spectrum::Visible => &mut self.visible,
            Spectrum::Nir => &mut self.nir,
        }
    }
}

//! A collection's secondary indexes: by group, by suspension and by expiry.

use std::collections::{BTreeSet, HashMap};

use super::subject_entry::SubjectEntry;
use crate::gallery::timestamp::{Micros, NEVER};
use crate::gallery::types::RowId;
use crate::types::spectrum::{BySpectrum, Spectrum};

#[derive(Default)]
pub struct SecondaryIndexes {
    pub groups: HashMap<Box<str>, SubjectSet>,
    pub suspended: SubjectSet,
    pub disabled_photo_counts: BySpectrum<u64>,
    pub inactive_count: u64,
    /// Omits subjects that never expire.
    pub expirations: BTreeSet<(Micros, RowId)>,
}

/// A set of subjects. A named group excludes its disabled members.
#[derive(Default)]
pub struct SubjectSet {
    /// The members with a photo of each spectrum.
    pub members: BySpectrum<BTreeSet<RowId>>,
    pub photo_counts: BySpectrum<u64>,
}

impl SubjectSet {
    fn insert(&mut self, key: RowId, spectrum: Spectrum, photo_count: u64) {
        self.members[spectrum].insert(key);
        self.photo_counts[spectrum] += photo_count;
    }

    fn remove(&mut self, key: RowId, spectrum: Spectrum, photo_count: u64) {
        self.members[spectrum].remove(&key);
        self.photo_counts[spectrum] -= photo_count;
    }
}

impl SecondaryIndexes {
    pub fn insert_subject(&mut self, key: RowId, entry: &SubjectEntry, expiry: Micros) {
        if expiry != NEVER {
            self.expirations.insert((expiry, key));
        }
        self.inactive_count += u64::from(entry.is_inactive());
        for (spectrum, count) in count_photos_by_spectrum(entry) {
            if entry.is_suspended() {
                self.suspended.insert(key, spectrum, count);
            }
            if entry.is_disabled() {
                self.disabled_photo_counts[spectrum] += count;
                continue;
            }
            for name in entry.groups() {
                let group = self.groups.entry(name.clone()).or_default();
                group.insert(key, spectrum, count);
            }
        }
    }

    /// Reverses [`Self::insert_subject`] with the same arguments.
    pub fn remove_subject(&mut self, key: RowId, entry: &SubjectEntry, expiry: Micros) {
        self.expirations.remove(&(expiry, key));
        self.inactive_count -= u64::from(entry.is_inactive());
        for (spectrum, count) in count_photos_by_spectrum(entry) {
            if entry.is_suspended() {
                self.suspended.remove(key, spectrum, count);
            }
            if entry.is_disabled() {
                self.disabled_photo_counts[spectrum] -= count;
                continue;
            }
            for name in entry.groups() {
                let group = self.groups.get_mut(name).expect("the subject was inserted");
                group.remove(key, spectrum, count);
                if group.photo_counts == BySpectrum::default() {
                    self.groups.remove(name);
                }
            }
        }
    }
}

/// Omits spectra without photos.
fn count_photos_by_spectrum(entry: &SubjectEntry) -> impl Iterator<Item = (Spectrum, u64)> {
    let counts =
        Spectrum::ALL.map(|spectrum| (spectrum, entry.iter_slots(spectrum).count() as u64));
    counts.into_iter().filter(|&(_, count)| count > 0)
}

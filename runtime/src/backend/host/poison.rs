//! Which bytes of an allocation a failed operation should have written.

use std::ops::Range;

use crate::Error;
use crate::hazards::overlap;

/// Disjoint ranges, each with the failure that spoiled it. Almost always empty.
#[derive(Default)]
pub(crate) struct Poison(Vec<(Range<usize>, Error)>);

impl Poison {
    /// Why `bytes` cannot be trusted, if any of them cannot.
    pub fn cause(&self, bytes: &Range<usize>) -> Option<Error> {
        self.0.iter().find(|(range, _)| overlap(range, bytes)).map(|(_, cause)| cause.clone())
    }

    /// Marks `bytes` as spoiled by `cause`, or as sound.
    pub fn set(&mut self, bytes: &Range<usize>, cause: Option<&Error>) {
        if bytes.is_empty() {
            return;
        }
        for (range, old) in std::mem::take(&mut self.0) {
            let rest =
                [range.start..range.end.min(bytes.start), range.start.max(bytes.end)..range.end];
            self.0.extend(
                rest.into_iter().filter(|part| !part.is_empty()).map(|part| (part, old.clone())),
            );
        }
        self.0.extend(cause.map(|cause| (bytes.clone(), cause.clone())));
    }
}

//! Which files of its driving sources one reading of a query takes.

use std::collections::BTreeMap;
use std::sync::Arc;

use everwas_rules::digest::Digest;
use everwas_source::{Digester, Lines, Source};

/// The files to read of one source.
#[derive(Debug)]
pub(crate) struct ChosenFiles {
    pub source: Arc<Source>,
    /// The place of the source's first file among those of all the driving sources.
    pub first: usize,
    /// Their places in the source.
    pub files: Vec<usize>,
    pub digester: Option<Arc<Digester>>,
}

/// The files to read of some sources. Any other source is read whole.
#[derive(Clone, Default)]
pub(crate) struct Selection {
    pub chosen: Vec<Arc<ChosenFiles>>,
    /// Only for a query that runs row by row.
    pub lines: Option<Lines>,
}

impl Selection {
    pub(crate) fn of(&self, source: &Arc<Source>) -> Option<&Arc<ChosenFiles>> {
        self.chosen
            .iter()
            .find(|chosen| Arc::ptr_eq(&chosen.source, source))
    }

    /// The digests that were worked out, by the file's place among those of all the sources.
    pub(crate) fn digests(&self) -> BTreeMap<usize, Digest> {
        let mut all = BTreeMap::new();
        for chosen in &self.chosen {
            let own = chosen.digester.iter().flat_map(|digester| digester.take());
            all.extend(own.map(|(file, digest)| (chosen.first + file, digest)));
        }
        all
    }
}

//! What a pipeline's Redirected topic says, for those who do not own it. Every call here blocks.

use std::collections::HashSet;
use std::ops::ControlFlow;

use siding_patterns::format::Unreadable;
use siding_patterns::format::manifest::{self, Manifest};
use siding_patterns::format::note::Note;

use super::cluster::Cluster;
use super::lookup::{Isolation, Lookup};
use super::scan::Scan;
use crate::error::{Result, refused};

/// The latest manifest that can be read. It is never written in a transaction, so none is waited for.
pub fn read_manifest(cluster: &Cluster, lookup: &Lookup, group: &str, redirected: &str) -> Result<Option<Manifest>> {
    let mut latest = Ok(None);
    Scan::of(lookup, redirected, [0])?.read(cluster, group, Isolation::Uncommitted, |fetched| {
        let key = fetched.message.key().filter(|key| *key == manifest::KEY.as_bytes());
        match Note::read(key, fetched.message.value()) {
            Note::Manifest(Ok(manifest)) => latest = Ok(Some(manifest)),
            Note::Manifest(Err(newer @ Unreadable::Newer(_))) => {
                latest = Err(refused!("cannot read the manifest in topic {redirected}: {newer}"))
            }
            _ => {}
        }
        Ok(ControlFlow::Continue(()))
    })?;
    latest
}

/// How many markers are live.
pub fn count_parked(
    cluster: &Cluster,
    lookup: &Lookup,
    group: &str,
    redirected: &str,
    partitions: i32,
) -> Result<usize> {
    let mut parked = HashSet::new();
    Scan::of(lookup, redirected, 0..partitions)?.read(cluster, group, Isolation::Committed, |fetched| {
        match Note::read(fetched.message.key(), fetched.message.value()) {
            Note::Marker(id, _) => parked.insert(id),
            Note::Tombstone(id) => parked.remove(&id),
            _ => false,
        };
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(parked.len())
}

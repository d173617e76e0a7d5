//! Sums up a launch's accesses as its [`Footprint`], from which the checker works.
//!
//! The [tracker] is the probe that marks the bytes that each instruction reads and writes. The
//! [pointer analysis](origins) says which kernel argument each instruction's address comes from.
//! [`summarise`] joins the two, and turns sites into source lines. A checked run also learns where
//! loaded values [flow](flows), and the [callers] of lines.

mod callers;
mod flows;
mod origins;
mod sources;
mod tracker;

use std::collections::BTreeMap;

use micsim_sim_core::{AccessExtent, ByteSet, Footprint, LineAccesses};

use super::program::Program;
pub(super) use callers::contexts_of_lines;
pub(super) use flows::FlowTracker;
pub(super) use origins::PointerOrigins;
pub(crate) use tracker::FootprintTracker;
use tracker::{AccessClass, SiteExtent};

/// Empties `tracker` into the footprint of the launch that it observed.
pub(super) fn summarise(
    tracker: &mut FootprintTracker,
    program: &Program,
    origins: Option<&PointerOrigins>,
) -> Footprint {
    let tracked = tracker.finish();
    let extents = tracked.extents.into_iter();
    let extents = extents.filter_map(|extent| with_origins(extent, program, origins?));
    Footprint {
        accesses: group_by_line(tracked.bytes, program),
        unread_writes: tracked.results,
        extents: extents.collect(),
        team_extents: tracked.team_extents,
        called_host: tracked.called_host,
        ..Footprint::default()
    }
}

/// Merges the bytes of instructions that are on one line and access memory in the same way.
fn group_by_line(bytes: BTreeMap<AccessClass, ByteSet>, program: &Program) -> Vec<LineAccesses> {
    let mut by_line: BTreeMap<_, ByteSet> = BTreeMap::new();
    for (class, bytes) in bytes {
        let atomic = program.sites().is_atomic(class.site);
        let key = (program.place(class.site), class.access, class.size, atomic);
        by_line.entry(key).or_default().add(&bytes);
    }
    let mut lines = Vec::new();
    for ((place, access, size, atomic), bytes) in by_line {
        lines.push(LineAccesses {
            place,
            access,
            size,
            atomic,
            bytes,
        });
    }
    lines
}

/// An instruction's extent with the arguments that its pointer can come from, if all are known.
fn with_origins(
    extent: SiteExtent,
    program: &Program,
    origins: &PointerOrigins,
) -> Option<AccessExtent> {
    let instruction = program.sites().instruction(extent.site)?;
    Some(AccessExtent {
        origins: origins.of_instruction(instruction)?.to_vec(),
        place: program.place(extent.site),
        access: extent.access,
        ends: extent.ends,
    })
}

//! Groups the strided accesses of a [counted loop](super::loop_analysis) that move together.
//!
//! A stencil, the fields of a structure and the copies in an unrolled loop give accesses that have one
//! stride and lie a few bytes apart. They form a *stream*, which needs one pointer in compiled code.
//! Those of a stream that go in one direction form a [`Band`], which is checked as one range.
//!
//! The strides and distances come from [trials](super::trials), so compiled code must test them when it
//! enters the loop.

use micsim_sim_core::Access;

use super::descriptor::AccessDescriptor;
use super::op_role::OpRole;
use super::trials::Trials;
use crate::memory::lines::LINE;
use crate::ptx::access::MemoryAccess;
use crate::ptx::code::{Op, U64};

/// The streams of one loop.
#[derive(Default)]
pub(super) struct Streams {
    /// The strided accesses, in the order of the path.
    pub(super) accesses: Vec<StreamAccess>,
    /// For each stream, the index of its first access. The stream's address is that of this *leader*.
    pub(super) leaders: Vec<usize>,
    /// For each stream, the step of its address if that seems to be a constant.
    pub(super) strides: Vec<Option<i64>>,
}

#[derive(Clone, Copy)]
pub(super) struct StreamAccess {
    pub(super) descriptor: AccessDescriptor,
    pub(super) stream: usize,
    /// The bytes from the stream's address to this one.
    pub(super) distance: i32,
}

/// Accesses of one stream, size and direction, which together leave out no line between their ends.
#[derive(Clone, Copy)]
pub(super) struct Band {
    pub(super) stream: usize,
    pub(super) stride: i64,
    /// The least and the greatest distance of the accesses.
    pub(super) distances: [i64; 2],
    pub(super) size: i64,
    pub(super) access: Access,
}

impl Band {
    /// Whether a step of so many bytes skips no line, and keeps the alignment.
    fn is_short(&self, step: i64) -> bool {
        step.unsigned_abs() <= LINE as u64 && step % self.size == 0
    }

    /// Takes in `other`, if that leaves a band.
    fn absorbs(&mut self, other: &Self) -> bool {
        let [[least, greatest], [distance, _]] = [self.distances, other.distances];
        let fits = (self.stream, self.size, self.access)
            == (other.stream, other.size, other.access)
            && self.is_short(distance - least)
            && self.is_short(distance - greatest);
        if fits {
            self.distances = [least.min(distance), greatest.max(distance)];
        }
        fits
    }
}

impl Streams {
    /// The streams of the loop whose path has these operations.
    pub(super) fn new(ops: &[(&Op, OpRole)], trials: &Trials) -> Self {
        let (mut streams, mut leading_ops) = (Self::default(), Vec::new());
        for (index, &(op, role)) in ops.iter().enumerate() {
            let descriptor = match (*op, role) {
                (Op::Load { ty, at, .. }, OpRole::StridedAccess) => {
                    AccessDescriptor::new(at, ty, Access::Read)
                }
                (Op::Store { ty, at, .. }, OpRole::StridedAccess) => {
                    AccessDescriptor::new(at, ty, Access::Write)
                }
                _ => continue,
            };
            let stride = trials.step(index, 0, U64);
            let near = leading_ops
                .iter()
                .enumerate()
                .find_map(|(stream, &leader)| {
                    let distance = trials.distance(leader, index)?;
                    let moves_along = stride.is_some() && stride == streams.strides[stream];
                    (moves_along && distance.unsigned_abs() <= LINE as u64)
                        .then_some((stream, distance as i32))
                });
            let (stream, distance) = near.unwrap_or_else(|| {
                leading_ops.push(index);
                streams.leaders.push(streams.accesses.len());
                streams.strides.push(stride);
                (streams.leaders.len() - 1, 0)
            });
            streams.accesses.push(StreamAccess {
                descriptor,
                stream,
                distance,
            });
        }
        streams
    }

    /// All accesses as bands, unless some stride is not a short constant.
    pub(super) fn bands(&self) -> Option<Vec<Band>> {
        let mut bands = Vec::<Band>::new();
        for access in &self.accesses {
            let MemoryAccess { size, kind, .. } = access.descriptor.at(0);
            let band = Band {
                stream: access.stream,
                stride: self.strides[access.stream]?,
                distances: [access.distance.into(); 2],
                size: size.into(),
                access: kind.direction(),
            };
            if !band.is_short(band.stride) {
                return None;
            } else if !bands.iter_mut().any(|known| known.absorbs(&band)) {
                bands.push(band);
            }
        }
        Some(bands)
    }
}

//! Merges the paths of a warp's lanes into the one stream of blocks that a GPU would issue.
//!
//! The engines run lanes one after another. A GPU runs those together that stand at the same
//! instruction. Where lanes part at a branch, it runs each way in turn, and the lanes meet again at
//! the branch's post-dominator. Merging by the same rule matches each access with those of the
//! neighbouring lanes, by instruction and iteration.

use super::compiled::CompiledProgram;
use super::sampler::Segment;
use crate::ptx::path::PathStep;
use crate::ptx::warp::{LANES, lanes_in};

/// A block that some lanes run together.
#[derive(Clone, Copy)]
pub(super) struct Issue {
    pub(super) step: PathStep,
    pub(super) lanes: u32,
    /// The block's PTX instructions.
    pub(super) length: u32,
}

/// All that a warp issued.
#[derive(Default)]
pub(super) struct WarpStream {
    pub(super) issues: Vec<Issue>,
    /// For each issue and each of its block's addresses, the address of each of the issue's lanes.
    pub(super) addresses: Vec<u64>,
}

/// Lanes that run together until they reach `meeting`, or return from the call in `frame`.
struct Group {
    lanes: u32,
    meeting: Option<PathStep>,
    frame: usize,
}

impl WarpStream {
    /// Merges `segments`. If the warp `is_cut`, the last segment ends where its first lane does.
    pub(super) fn merge(segments: &[Segment], is_cut: bool, program: &mut CompiledProgram) -> Self {
        let mut stream = Self::default();
        for (index, segment) in segments.iter().enumerate() {
            let ends_early = is_cut && index + 1 == segments.len();
            match &segment.paths[..] {
                [path] => stream.copy_path(path, program),
                paths => stream.merge_segment(paths, ends_early, program),
            }
        }
        stream
    }

    /// Adds the path of a first lane that runs alone.
    fn copy_path(&mut self, mut path: &[u64], program: &mut CompiledProgram) {
        self.issues.reserve(path.len());
        self.addresses.reserve(path.len());
        while let [word, rest @ ..] = path {
            let own;
            (own, path) = rest.split_at(self.push_issue(PathStep(*word), 1, program));
            // A block has too few addresses to repay a call of `memcpy`.
            own.iter().for_each(|&address| self.addresses.push(address));
        }
    }

    /// Adds an issue, and returns how many addresses each of its lanes has.
    #[inline(always)]
    fn push_issue(&mut self, step: PathStep, lanes: u32, program: &mut CompiledProgram) -> usize {
        let block = program.block(step);
        let length = block.length;
        self.issues.push(Issue {
            step,
            lanes,
            length,
        });
        block.addresses
    }

    fn merge_segment(
        &mut self,
        paths: &[Vec<u64>],
        ends_early: bool,
        program: &mut CompiledProgram,
    ) {
        let mut rests: [&[u64]; LANES] = [&[]; LANES];
        for (rest, path) in rests.iter_mut().zip(paths) {
            *rest = path;
        }
        let mut groups = vec![Group {
            lanes: u32::MAX >> (LANES - paths.len().max(1)),
            meeting: None,
            frame: 0,
        }];
        let mut last: Option<PathStep> = None;
        let mut last_lanes = 0;
        while let Some(group) = groups.last_mut() {
            // Mostly all lanes of the group go on together.
            let heads = lanes_in(group.lanes).map(|lane| rests[lane].first());
            if let Some(step) = common_step(heads)
                .filter(|&step| Some(step) != group.meeting && step.frame() >= group.frame)
            {
                self.issue(step, group.lanes, &mut rests, program);
                (last, last_lanes) = (Some(step), group.lanes);
                continue;
            }
            let mut first = None;
            let mut together = 0;
            for lane in lanes_in(group.lanes) {
                match rests[lane].first().map(|&word| PathStep(word)) {
                    Some(step) if Some(step) != group.meeting && step.frame() >= group.frame => {
                        together |= u32::from(*first.get_or_insert(step) == step) << lane;
                    }
                    None if ends_early
                        && last_lanes >> lane & 1 == 1
                        && !has_ended(last, program) =>
                    {
                        return;
                    }
                    _ => group.lanes &= !(1 << lane),
                }
            }
            let Some(step) = first else {
                groups.pop();
                continue;
            };
            if together != group.lanes {
                let others = group.lanes & !together;
                let parted_at = last.unwrap_or(step);
                let meeting = program.block(parted_at).meeting;
                groups.extend([others, together].map(|lanes| Group {
                    lanes,
                    meeting: meeting.map(|block| parted_at.with_block(block)),
                    frame: parted_at.frame(),
                }));
                // The first way starts at once, so that each pass of this loop makes progress.
                if meeting.is_some_and(|block| parted_at.with_block(block) == step) {
                    groups.pop();
                    continue;
                }
            }
            self.issue(step, together, &mut rests, program);
            (last, last_lanes) = (Some(step), together);
        }
    }

    /// Takes the block `step` off the paths of `lanes`.
    fn issue(
        &mut self,
        step: PathStep,
        lanes: u32,
        rests: &mut [&[u64]; LANES],
        program: &mut CompiledProgram,
    ) {
        let addresses = self.push_issue(step, lanes, program);
        let (start, width) = (self.addresses.len(), lanes.count_ones() as usize);
        self.addresses.resize(start + addresses * width, 0);
        for (column, lane) in lanes_in(lanes).enumerate() {
            let own;
            (own, rests[lane]) = rests[lane][1..].split_at(addresses);
            for (row, &address) in own.iter().enumerate() {
                self.addresses[start + row * width + column] = address;
            }
        }
    }
}

/// The step with which all of some paths go on, if they have the same.
#[inline]
fn common_step<'a>(mut heads: impl Iterator<Item = Option<&'a u64>>) -> Option<PathStep> {
    let first = heads.next()??;
    heads
        .all(|head| head == Some(first))
        .then_some(PathStep(*first))
}

/// Whether a path that stops after `step` has come to its end, as opposed to being cut.
fn has_ended(step: Option<PathStep>, program: &CompiledProgram) -> bool {
    step.is_none_or(|step| program.finishes(step))
}

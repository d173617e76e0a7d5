//! Compiles a [counted loop](super::loop_analysis) so that most of its trips have no checks.
//!
//! The loop's [usual path](super::loop_path) is compiled [a second time](super::unchecked), and the loop
//! is entered through a third piece of code:
//!
//! ```text
//!   entry:      finds n trips             checks and counts their accesses as ranges
//!   unchecked:  runs n trips              no guards, and no checks of strided accesses
//!   checked:    runs the remaining trips  the ordinary blocks
//! ```
//!
//! A loop of several blocks may come back to its path, so its checked copy goes to the entry again:
//! after one trip, and after twice as many each time that no trips could be checked at once.
//!
//! A loop with an exit may end after any trip. Its ranges are only checked beforehand, and those of the
//! trips that it has made are counted afterwards, unless all were in the cache anyway.
//!
//! This changes no count, since the order of accesses within a turn does not matter to the cache.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{self, InstBuilder};

use super::backend::BuilderExt;
use super::context::{JitContext, Stubs};
use super::loop_analysis::CountedLoop;
use super::ranges::LoopPlan;
use super::streams::Band;
use super::translate::{LoopEntry, Retry, Translator};
use super::trips::MIN_TRIPS;
use crate::memory::lines::COLD;
use crate::ptx::code::{BlockId, Register};

/// The fewest trips that repay a check in Rust.
const MIN_TRIPS_FOR_CALL: u64 = 24;

impl Translator<'_, '_> {
    /// Makes the blocks through which other code enters the loop, before any is emitted.
    pub(super) fn declare_entry(&mut self, counted: &CountedLoop) {
        // The path of a loop of one block has that block and its back edge.
        let retry = (counted.path.len() > 2).then(|| Retry {
            block: self.b.create_block(),
            wait: self.b.declare_var(I64),
            left: self.b.declare_var(I64),
        });
        let first = self.b.create_block();
        (self.loop_entries).insert(counted.head, LoopEntry { first, retry });
    }

    /// Starts another trip of the checked copy of the loop at `head`, whose registers are held.
    pub(super) fn repeat_loop(&mut self, head: BlockId) {
        let again = self.blocks[head as usize];
        let Some(retry) = self.loop_entries.get(&head).and_then(|entry| entry.retry) else {
            self.b.ins().jump(again, &[]);
            return;
        };
        let left = self.b.use_var(retry.left);
        let left = self.b.ins().iadd_imm_s(left, -1);
        self.b.def_var(retry.left, left);
        self.b.ins().brif(left, again, &[], retry.block, &[]);
    }

    /// Sets the trips that the checked copy makes before it goes back to the entry.
    pub(super) fn set_wait(&mut self, retry: Retry, trips: ir::Value) {
        self.b.def_var(retry.wait, trips);
        self.b.def_var(retry.left, trips);
    }

    /// Compiles the loop's entry and its unchecked copy.
    pub(super) fn counted_loop(&mut self, counted: &CountedLoop, plan: &LoopPlan) {
        let (head, entry) = (counted.head, self.loop_entries[&counted.head]);
        let checked = self.entrance(head);
        self.begin(entry.first, Some(head));
        if let Some(retry) = entry.retry {
            let one = self.b.word(1);
            self.b.def_var(retry.wait, one);
            self.b.ins().jump(retry.block, &[]);
            self.begin(retry.block, Some(head));
            let wait = self.b.use_var(retry.wait);
            let doubled = self.b.ins().iadd(wait, wait);
            self.set_wait(retry, doubled);
        }
        // The values in the first two trips give the start and the step of each sequence.
        let first_trips = [self.dry_trip(counted), self.dry_trip(counted)];
        let bands = (counted.streams.bands()).filter(|_| self.environment.observed.is_none());
        let least = bands.as_ref().map_or(MIN_TRIPS_FOR_CALL, |_| MIN_TRIPS);
        let trips = self.trips_on_path(counted, &first_trips, least);
        self.require_fit(counted, &first_trips);
        if (counted.path.iter()).any(|block| self.inlined.stands_for_stop(block.id)) {
            self.require_frames(0, checked);
        }
        let streams = self.streams_of(counted, &first_trips);
        self.load_check_values_of_loop();
        self.is_in_loop = true;
        let trips = match bands {
            Some(bands) if counted.trips_until_exit.is_some() => {
                self.trips_until_exit(counted, &bands, &streams, trips)
            }
            bands => {
                self.count_ranges(bands, plan, &streams, trips, checked);
                let pointers = self.host_pointers(&streams);
                self.unchecked_copy(counted, trips, &pointers)
            }
        };
        for block in counted.path.iter().filter(|block| !block.is_conditional) {
            let cost = self.cost(block.id);
            let cost = self.b.ins().imul(cost, trips);
            self.count(cost);
        }
        self.predict_registers(counted, &first_trips, trips);
        // Put the registers that have changed where the checked copy expects them.
        let mut saved = self.placement.live[head as usize].clone();
        saved.difference_with(&self.placement.dirty_at_start[head as usize]);
        let saved = saved
            .ones()
            .filter(|&it| self.values.contains_key(&(it as Register)));
        self.write_back(&saved.collect());
        self.hold_for(head);
        if let Some(retry) = entry.retry {
            let is_few =
                (self.b.ins()).icmp_imm_u(IntCC::UnsignedLessThan, trips, MIN_TRIPS as i64);
            let (longer, one) = (self.b.use_var(retry.wait), self.b.word(1));
            let wait = self.b.ins().select(is_few, longer, one);
            self.set_wait(retry, wait);
        }
        self.b.ins().jump(checked, &[]);
    }

    /// Checks and counts the accesses of so many `trips`, and goes to `invalid` if that fails. `streams`
    /// has the first address and the stride of each. What its `bands` leave open is checked in Rust.
    fn count_ranges(
        &mut self,
        bands: Option<Vec<Band>>,
        plan: &LoopPlan,
        streams: &[[ir::Value; 2]],
        trips: ir::Value,
        invalid: ir::Block,
    ) {
        let valid = self.b.create_block();
        if let Some(bands) = bands {
            let in_rust = self.b.cold_block();
            for band in bands {
                self.count_band(band, streams[band.stream][0], trips, in_rust);
            }
            self.b.ins().jump(valid, &[]);
            self.b.switch_to_block(in_rust);
        }
        let context = self.context_from_stack();
        for (index, &word) in streams.as_flattened().iter().enumerate() {
            let offset = offset_of!(JitContext, streams) + index * size_of::<u64>();
            self.b.set(context, offset, word);
        }
        let plan = self.b.word(std::ptr::from_ref(plan) as i64);
        self.call_stub_with(offset_of!(Stubs, check_ranges), [trips, plan]);
        let are_valid = self.b.get(I64, context, offset_of!(JitContext, result));
        self.b.ins().brif(are_valid, valid, &[], invalid, &[]);
        self.b.switch_to_block(valid);
    }

    /// Emits the check, the unchecked copy and the counting of a loop that has exits. Returns the trips
    /// that it has made.
    ///
    /// The check first asks for lines that are in the cache, then for valid ones, and then for those of
    /// ever fewer trips.
    fn trips_until_exit(
        &mut self,
        counted: &CountedLoop,
        bands: &[Band],
        streams: &[[ir::Value; 2]],
        trips: ir::Value,
    ) -> ir::Value {
        let [check, counted_all] = [(); 2].map(|()| self.b.create_block());
        let [ask_less, count] = [(); 2].map(|()| self.b.cold_block());
        let epoch = self.check_values().epoch;
        self.b.ins().jump(check, &[trips.into(), epoch.into()]);
        let [trips, floor] = [I64, I32].map(|ty| self.b.append_block_param(check, ty));

        self.b.switch_to_block(ask_less);
        let cold = self.b.ins().iconst(I32, i64::from(COLD));
        let is_lowest = self.b.ins().icmp(IntCC::Equal, floor, cold);
        let halved = self.b.ins().ushr_imm_u(trips, 1);
        let fewer = self.b.ins().select(is_lowest, halved, trips);
        let repays =
            (self.b.ins()).icmp_imm_u(IntCC::UnsignedGreaterThanOrEqual, fewer, MIN_TRIPS as i64);
        let checked = self.entrance(counted.head);
        (self.b.ins()).brif(repays, check, &[fewer.into(), cold.into()], checked, &[]);

        self.b.switch_to_block(check);
        for &band in bands {
            self.require_marks(band, streams[band.stream][0], trips, floor, ask_less);
        }
        let pointers = self.host_pointers(streams);
        let made = self.unchecked_copy(counted, trips, &pointers);
        let is_uncounted = self
            .b
            .ins()
            .icmp_imm_u(IntCC::Equal, floor, i64::from(COLD));
        self.b
            .ins()
            .brif(is_uncounted, count, &[], counted_all, &[]);

        self.b.switch_to_block(count);
        for &band in bands {
            // Counting cannot fail, since the lines have been checked.
            self.count_band(band, streams[band.stream][0], made, counted_all);
        }
        self.b.ins().jump(counted_all, &[]);
        self.b.switch_to_block(counted_all);
        made
    }

    /// The `streams` with host pointers in place of their addresses, which have been checked.
    fn host_pointers(&mut self, streams: &[[ir::Value; 2]]) -> Vec<[ir::Value; 2]> {
        let values = self.check_values();
        let pointer = |&[addr, stride]: &[ir::Value; 2]| {
            let offset = self.b.ins().iadd(addr, values.minus_base);
            let start = self.start_for(offset);
            [self.b.ins().iadd(start, addr), stride]
        };
        streams.iter().map(pointer).collect()
    }
}

//! Tests of a device's memory: the heap against a plain model, the line table's bulk checks against
//! single accesses, and the release of freed pages.

use std::sync::atomic::Ordering;

use micsim_sim_core::Access;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest_state_machine::{ReferenceStateMachine, StateMachineTest, prop_state_machine};

use super::strided::Strided;
use super::wave::{Expectation, Wave, WaveFailure};
use super::*;

const CAPACITY: u64 = 100_000;

fn memory(capacity: u64) -> Memory {
    Memory::new(0, Bytes(capacity), 0).unwrap()
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::with_cases(48)
    }
}

#[derive(Clone, Debug)]
enum HeapOperation {
    Alloc(u64),
    Free(usize),
    /// Zeroes so many bytes at the start of a block. The pattern has no zeros, so they stand out.
    Zero(usize, u64),
}

/// The live blocks, in the order of their allocation.
#[derive(Clone, Debug, Default)]
struct HeapModel(Vec<ModelBlock>);

#[derive(Clone, Debug)]
struct ModelBlock {
    size: u64,
    /// How many of the block's first bytes were zeroed.
    zeroed: u64,
}

impl HeapModel {
    fn used(&self) -> u64 {
        self.0.iter().map(|block| block.size).sum()
    }
}

impl ReferenceStateMachine for HeapModel {
    type State = Self;
    type Transition = HeapOperation;

    fn init_state() -> BoxedStrategy<Self> {
        Just(Self::default()).boxed()
    }

    fn transitions(model: &Self) -> BoxedStrategy<HeapOperation> {
        let alloc =
            prop_oneof![0..3_u64, 250..260_u64, 0..CAPACITY / 2].prop_map(HeapOperation::Alloc);
        match model.0.len() {
            0 => alloc.boxed(),
            live => {
                let zero =
                    (0..live, 0..300_u64).prop_map(|(block, len)| HeapOperation::Zero(block, len));
                prop_oneof![alloc, (0..live).prop_map(HeapOperation::Free), zero].boxed()
            }
        }
    }

    fn preconditions(model: &Self, operation: &HeapOperation) -> bool {
        match *operation {
            HeapOperation::Alloc(_) => true,
            HeapOperation::Free(block) | HeapOperation::Zero(block, _) => block < model.0.len(),
        }
    }

    fn apply(mut model: Self, operation: &HeapOperation) -> Self {
        match *operation {
            HeapOperation::Alloc(size) if model.used() + size <= CAPACITY => {
                model.0.push(ModelBlock { size, zeroed: 0 })
            }
            HeapOperation::Free(block) => drop(model.0.remove(block)),
            HeapOperation::Zero(block, len) if len <= model.0[block].size => {
                model.0[block].zeroed = model.0[block].zeroed.max(len)
            }
            _ => {}
        }
        model
    }
}

struct Heap;

impl StateMachineTest for Heap {
    type SystemUnderTest = (Memory, Vec<DeviceAddr>);
    type Reference = HeapModel;

    fn init_test(_: &HeapModel) -> Self::SystemUnderTest {
        (memory(CAPACITY), Vec::new())
    }

    fn apply(
        (mut memory, mut live): Self::SystemUnderTest,
        model: &HeapModel,
        operation: HeapOperation,
    ) -> Self::SystemUnderTest {
        match operation {
            HeapOperation::Alloc(size) => {
                live.extend(memory.alloc(size));
                memory.map_live_blocks().unwrap();
            }
            HeapOperation::Free(block) => {
                let addr = live.remove(block);
                assert_eq!(
                    memory.free(addr.wrapping_add(1)),
                    Err(DeviceFault::InvalidFree(addr.wrapping_add(1)))
                );
                assert_eq!(
                    (memory.free(addr), memory.free(addr)),
                    (Ok(()), Err(DeviceFault::InvalidFree(addr)))
                );
                assert!(
                    memory.check(addr, 1).is_err()
                        && memory.access(addr.word(), 1, Access::Read).is_none()
                );
            }
            HeapOperation::Zero(block, len) => match memory.overwrite(live[block], len) {
                Ok(bytes) => bytes.fill(0),
                Err(_) => assert!(len > model.0[block].size),
            },
        }
        assert_eq!(
            (live.len(), memory.used as u64),
            (model.0.len(), model.used())
        );
        for (&addr, &ModelBlock { size, zeroed }) in live.iter().zip(&model.0) {
            assert!(
                addr.word() % 256 == 0 && live.iter().filter(|&&other| other == addr).count() == 1
            );
            assert!(
                memory.check(addr, size + 1).is_err()
                    && memory.check(addr.wrapping_add(u64::MAX), 2).is_err()
            );
            assert_eq!(
                memory
                    .access(addr.word() + size - 1, 1, Access::Write)
                    .is_some(),
                size > 0
            );
            assert!(
                memory
                    .access(addr.word() + size, 1, Access::Write)
                    .is_none()
            );
            let (written, fresh) = memory.bytes(addr, size).unwrap().split_at(zeroed as usize);
            assert!(written.iter().all(|&byte| byte == 0) && !fresh.contains(&0));
        }
        (memory, live)
    }

    fn teardown((mut memory, live): Self::SystemUnderTest, _: HeapModel) {
        live.into_iter().for_each(|addr| memory.free(addr).unwrap());
        let heap = &mut memory.main_zone;
        assert_eq!(
            heap.allocate(heap.span.len() - zone::ALIGNMENT),
            Some(heap.span.start)
        );
    }
}

prop_state_machine! {
    #![proptest_config(seeded())]
    #[test]
    fn the_heap_follows_the_model(sequential 1..40 => Heap);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, ..seeded() })]

    #[test]
    fn the_strided_ranges_of_a_loop_count_as_their_single_accesses(
        len in 30_000..50_000_u64,
        loops in prop::collection::vec(
            (
                0..12_000_u64,
                1..600_u64,
                prop::collection::vec((0..400_u64, -24..24_i64, any::<bool>()), 1..5),
            ),
            1..4,
        ),
    ) {
        let (mut whole, mut single) = (memory(CAPACITY), memory(CAPACITY));
        let block = whole.alloc(len).and(single.alloc(len)).unwrap().word();
        whole.map_live_blocks().and(single.map_live_blocks()).unwrap();
        for (start, count, walks) in loops {
            let ranges = walks.into_iter().map(|(distance, stride, write)| Strided {
                first: block + 4 * (start + distance),
                stride: 4 * stride,
                count,
                size: 4,
                access: if write { Access::Write } else { Access::Read },
            });
            let passed = ranges.clone().all(|range| {
                let address = |index| range.first.wrapping_add_signed(index * range.stride);
                (0..count as i64).all(|index| single.access(address(index), 4, range.access).is_some())
            });
            prop_assert_eq!(whole.access_strided(ranges), passed);
            if !passed {
                break;
            }
            prop_assert_eq!(whole.traffic().bytes, single.traffic().bytes);
        }
    }
}

#[test]
fn each_launch_counts_its_footprint_however_often_epochs_wrap() {
    let mut memory = memory(CAPACITY);
    let first = memory.alloc(1000).unwrap().word();
    memory.map_live_blocks().unwrap();
    for _ in 0..600 {
        memory.reset_traffic();
        for access in [Access::Read, Access::Read, Access::Write] {
            let whole_block = Strided {
                first,
                stride: 8,
                count: 125,
                size: 8,
                access,
            };
            assert!(memory.access_strided([whole_block].into_iter()));
        }
        assert_eq!(memory.traffic().bytes, [1000, 1000]);
    }
}

#[test]
fn lines_that_stay_idle_leave_the_table_and_busy_ones_stay() {
    const BYTES: u64 = 1 << 20;
    for (bytes_of_epoch, stays) in [(64, false), (BYTES / 16, true)] {
        let mut memory = memory(2 * BYTES);
        let block = memory.alloc(BYTES).unwrap().word();
        memory.map_live_blocks().unwrap();
        let read_start = |memory: &mut Memory, bytes: u64| {
            for addr in (block..block + bytes).step_by(64) {
                assert!(memory.access(addr, 8, Access::Read).is_some());
            }
            memory.next_epoch();
        };
        read_start(&mut memory, BYTES);
        for _ in 0..600 {
            read_start(&mut memory, bytes_of_epoch);
        }
        let last_line = memory.offset_of(block + BYTES - 64);
        assert_eq!(memory.lines.validated.contains(&last_line), stays);
        read_start(&mut memory, BYTES);
        assert_eq!(
            memory.traffic().bytes,
            [2 * BYTES + 600 * bytes_of_epoch, 0]
        );
    }
}

#[test]
fn the_pattern_follows_the_seed_and_not_the_order_of_reading() {
    let read = |seed, first_part| {
        let mut memory = Memory::new(0, Bytes(100), seed).unwrap();
        let addr = memory.alloc(100).unwrap();
        memory.bytes(addr.wrapping_add(3), first_part).unwrap();
        memory.bytes(addr, 100).unwrap().to_vec()
    };
    assert_eq!((read(1, 2), read(1, 30)), (read(1, 0), read(1, 0)));
    assert_ne!(read(1, 0), read(2, 0));
}

#[test]
fn ranges_are_borrowed_together_only_if_they_are_apart() {
    let mut memory = memory(CAPACITY);
    let addr = memory.alloc(6).unwrap();
    let range = |start, len| DeviceRange::new(addr.wrapping_add(start), len);
    for (bytes, value) in memory
        .bytes_many(&[range(4, 2), range(1, 0), range(0, 4)])
        .unwrap()
        .into_iter()
        .zip(1..)
    {
        bytes.fill(value);
    }
    memory.copy_within(addr, addr.wrapping_add(1), 5).unwrap();
    assert_eq!(memory.bytes(addr, 6).unwrap(), [3, 3, 3, 1, 1, 1]);
    assert_eq!(
        memory.bytes_many(&[range(3, 2), range(0, 4)]),
        Err(DeviceFault::Aliased(range(0, 4), range(3, 2)))
    );
}

#[test]
fn devices_do_not_share_addresses() {
    let (mut first, mut second) = (memory(1 << 40), Memory::new(1, Bytes(1 << 40), 0).unwrap());
    let addr = first.alloc(1 << 40).and(second.alloc(1 << 40)).unwrap();
    assert!(first.check(addr, 1).is_err() && !first.span().overlaps(second.span()));
    assert!(Memory::new(0, Bytes(2 << 40), 0).is_err());
}

#[test]
fn freed_pages_are_kept_for_reuse_unless_they_are_many() {
    let mut memory = memory(64 << 30);
    for (size, kept) in [(8 << 20, 7), (32 << 30, 0)] {
        let addr = memory.alloc(size).unwrap();
        memory.overwrite(addr, 1).unwrap()[0] = 7;
        memory.free(addr).unwrap();
        assert_eq!(memory.region[memory.offset(addr)], kept);
    }
}

#[test]
fn only_what_is_used_is_mapped_and_growing_keeps_the_bytes() {
    let mut memory = memory(64 << 30);
    let [first, second, unused] = [1 << 30, 1 << 30, 60 << 30].map(|size| memory.alloc(size));
    memory.check(unused.unwrap(), 60 << 30).unwrap();
    let mapped = |memory: &Memory| (memory.region.len() + memory.table.len()) >> 20;
    assert_eq!(mapped(&memory), 84);
    memory.overwrite(first.unwrap(), 2).unwrap().fill(7);
    memory.overwrite(second.unwrap(), 2).unwrap().fill(9);
    assert_eq!(mapped(&memory), 1120 + 64);
    assert_eq!(memory.bytes(first.unwrap(), 2).unwrap(), [7, 7]);
}

#[test]
fn freed_pages_that_another_pool_has_taken_are_not_released() {
    let mut memory = memory(1 << 30);
    let [small, large] = [1 << 20, 512 << 20].map(|size| memory.alloc(size).unwrap());
    let _above = memory.alloc(1).unwrap();
    memory.free(small).unwrap();
    let variable = memory.alloc_in(Pool::Variables, 1 << 20).unwrap().unwrap();
    assert_eq!(variable, small);
    memory.overwrite(variable, 1 << 20).unwrap().fill(7);
    memory.free(large).unwrap();
    assert!(!memory.bytes(variable, 1 << 20).unwrap().contains(&0));
    let invalid = Err(DeviceFault::InvalidFree(variable));
    assert_eq!(memory.free(variable), invalid);
}

#[test]
fn a_wave_without_room_for_a_copy_writes_nothing() {
    let mut memory = memory(CAPACITY);
    let block = memory.alloc(4096).unwrap().word();
    memory.map_live_blocks().unwrap();
    let start = memory.offset_of(block);
    let expected = Expectation {
        ordered: start..start + 8,
        buffered: std::iter::once(start..start + 64).collect(),
        ..Expectation::default()
    };
    let mut replica = memory.replica(32).unwrap();
    replica.refresh(&memory);
    let end = Wave::run(
        &mut memory,
        &mut [&mut replica],
        1,
        expected,
        |wave, replicas| {
            wave.room_for_copies.store(0, Ordering::Relaxed);
            replicas[0].begin_stint(0);
            for addr in [block, block + 1024] {
                assert!(replicas[0].access(addr, 8, Access::Read).is_some());
                assert!(replicas[0].access(addr, 8, Access::Write).is_none());
            }
            true
        },
    );
    assert!(matches!(end, Err(WaveFailure::Abandoned)));
}

#[test]
fn later_teams_are_expected_to_write_a_written_block_but_not_amid_what_was_only_read() {
    use super::lines::CHUNK;

    let mut memory = memory(64 * CHUNK as u64);
    let [mixed, input] = [(); 2].map(|()| memory.alloc(16 * CHUNK as u64).unwrap().word());
    memory.map_live_blocks().unwrap();
    memory.reset_traffic();
    memory.begin_working_set(None);
    let chunk_of = |block: u64, chunk: usize| block + (chunk * CHUNK) as u64;
    for chunk in 0..8 {
        for block in [mixed, input] {
            assert!(
                memory
                    .access(chunk_of(block, chunk), 8, Access::Read)
                    .is_some()
            );
        }
    }
    assert!(
        memory
            .access(chunk_of(mixed, 10), 8, Access::Write)
            .is_some()
    );

    let likely = memory.likely_writes();
    let is_likely = |block, chunk| likely.contains(&memory.offset_of(chunk_of(block, chunk)));
    assert!(is_likely(mixed, 10) && is_likely(mixed, 15));
    assert!(!is_likely(mixed, 4));
    assert!((0..16).all(|chunk| !is_likely(input, chunk)));
}

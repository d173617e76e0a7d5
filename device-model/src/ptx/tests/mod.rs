//! Tests of the executor. Each runs a small hand-written or generated kernel as a [`KernelCase`],
//! on every engine, and fails unless all engines give the same result.

mod agreement;
mod clang;
mod control;
mod counted_loops;
mod faults;
mod generators;
mod growth;
mod inlining;
mod instructions;
mod lanes;
mod probes;
mod profiles;
mod replays;
mod stack;
mod teams;
mod whole_words;

use micsim_sim_core::{
    Bytes, DeviceAddr, DeviceFault, Duration, Engine, Geometry, Model, PtxSource, Work,
};

use proptest::test_runner::{Config, RngSeed};

use super::access::{AccessKind, MemoryAccess};
use super::probe::{AccessBatch, AccessScope, Arrival, Probe, Subscription};
use super::{PtxImage, Services, Settings};
use crate::memory::Memory;

/// The configuration of a property test that runs the same cases each time. `PROPTEST_CASES` asks
/// for another number of them.
pub(super) fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// The subscription of the checker's footprint tracker, which leaves the JIT all its fast paths.
const HOST_DATA: Subscription = super::FootprintTracker::SUBSCRIPTION;

/// A subscription to all that a probe can hear.
const EVERYTHING: Subscription = Subscription {
    scope: AccessScope::All,
    silent_stores: true,
    program_order: true,
    synchronisation: true,
};

/// The registers that every test's function has, and its argument in `%data`.
const PROLOGUE: &str = ".reg .pred %p<8>; .reg .u16 %h<8>; .reg .u32 %r<16>; .reg .u64 %R<16>; \
    .reg .f32 %f<8>; .reg .f64 %F<8>; .reg .u64 %data; ld.param.u64 %data,[%in];";

/// A function of one pointer. `head` is such as `.entry kernel`.
fn function(head: &str, body: &str) -> String {
    format!("{head} (.param .u64 %in) {{ {PROLOGUE}\n{body}\nret; }}\n")
}

/// A call of such a function.
fn call(name: &str) -> String {
    format!("{{ .param .u64 %out; st.param.u64 [%out],%data; call {name},(%out); }}")
}

/// What a launch left behind.
#[derive(Debug, Default, PartialEq)]
struct LaunchResult {
    data: Vec<u64>,
    printed: String,
    work: Work,
    /// Each byte of each observed access: its offset from the data, its line, the kind of access,
    /// its lane, and whether it is silent. They are sorted by offset, and each byte's writes keep
    /// their order with its reads.
    observed_bytes: Vec<(u64, u32, AccessKind, u8, bool)>,
    /// All that the probe heard, in order, if it subscribed to program order.
    events: Vec<ProbeEvent>,
}

/// One thing that a probe heard.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ProbeEvent {
    /// The team and the warp, and their access.
    Access((u32, usize), MemoryAccess),
    Arrival(Arrival),
    BarrierReleased {
        team: u32,
        barrier: usize,
    },
    TeamFinished(u32),
}

/// A probe that keeps all that it hears.
#[derive(Default)]
struct RecordingProbe {
    subscription: Subscription,
    events: Vec<ProbeEvent>,
}

impl Probe for RecordingProbe {
    fn subscription(&self) -> Subscription {
        self.subscription
    }

    fn accesses(&mut self, batch: &AccessBatch) {
        let accesses = match self.subscription.scope {
            AccessScope::All => Vec::from_iter(batch.accesses),
            _ => Vec::from_iter(batch.to_host_data()),
        };
        let events = accesses
            .into_iter()
            .map(|&access| ProbeEvent::Access((batch.team, batch.warp), access));
        self.events.extend(events);
    }

    fn arrived(&mut self, arrival: Arrival) {
        self.events.push(ProbeEvent::Arrival(arrival));
    }

    fn barrier_released(&mut self, team: u32, barrier: usize) {
        self.events
            .push(ProbeEvent::BarrierReleased { team, barrier });
    }

    fn team_finished(&mut self, team: u32) {
        self.events.push(ProbeEvent::TeamFinished(team));
    }
}

/// A device without a host, which keeps what is printed.
struct TestServices<'a> {
    printed: Vec<u8>,
    probe: &'a mut dyn Probe,
}

impl Services for TestServices<'_> {
    fn print(&mut self, text: &[u8]) {
        self.printed.extend(text);
    }

    /// A nanosecond, which is a tick, for each issue.
    fn clock(&mut self, work: &Work) -> Duration {
        Duration::from_picos(1000 * work.issues)
    }

    fn call_host(&mut self, _: u64, _: &[u8], _: &mut Memory) -> Result<u64, DeviceFault> {
        Err(DeviceFault::Host("there is none".into()))
    }

    fn interrupted(&mut self) -> bool {
        false
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        Some(self.probe)
    }
}

/// A launch of `kernel`, whose argument points to `data`.
#[derive(Clone, Debug)]
struct KernelCase {
    objects: Vec<String>,
    geometry: Geometry,
    data: Vec<u64>,
    cache: u64,
    jobs: usize,
    subscription: Subscription,
}

impl KernelCase {
    /// A kernel with this body, for one thread of one lane, on eight words of zero.
    fn new(body: &str) -> Self {
        let geometry = Geometry {
            model: Model::OpenAcc,
            teams: 1,
            threads: 1,
            lanes: 1,
        };
        let objects = vec![function(".entry kernel", body)];
        Self {
            objects,
            geometry,
            data: vec![0; 8],
            cache: 1 << 20,
            jobs: 1,
            subscription: Subscription::default(),
        }
    }

    fn with_geometry(self, model: Model, [teams, threads, lanes]: [u32; 3]) -> Self {
        Self {
            geometry: Geometry {
                model,
                teams,
                threads,
                lanes,
            },
            ..self
        }
    }

    fn with_data(self, data: impl IntoIterator<Item = u64>) -> Self {
        Self {
            data: data.into_iter().collect(),
            ..self
        }
    }

    /// Adds text to the kernel's own object.
    fn with_text(mut self, text: &str) -> Self {
        self.objects[0] += text;
        self
    }

    fn with_library(mut self, text: &str) -> Self {
        self.objects.push(text.into());
        self
    }

    /// Runs the case on every engine, and returns the result on which they agree.
    fn run(&self) -> Result<LaunchResult, DeviceFault> {
        let reference = self.run_on(Engine::Interpreter);
        for engine in [Engine::EagerJit, Engine::Jit] {
            assert_eq!(
                self.run_on(engine),
                reference,
                "{engine:?} differs on {}",
                self.objects[0]
            );
        }
        reference
    }

    /// Attaches a probe with this subscription.
    fn observed(self, subscription: Subscription) -> Self {
        Self {
            subscription,
            ..self
        }
    }

    /// Loads the image into a new memory, and copies the data there.
    fn load(&self, engine: Engine) -> Result<LoadedCase, DeviceFault> {
        let mut memory = Memory::new(0, Bytes(1 << 24), 0).unwrap();
        let source = PtxSource {
            objects: self.objects.clone(),
            kernels: vec!["kernel".into()],
            ..Default::default()
        };
        let settings = Settings {
            engine,
            cache: Bytes(self.cache),
            tick: 1e-9,
            jobs: self.jobs,
        };
        let image = PtxImage::load(&source, &mut memory, &settings)?;
        let bytes: &[u8] = bytemuck::cast_slice(&self.data);
        let data = memory.alloc(bytes.len() as u64).unwrap();
        memory
            .overwrite(data, bytes.len() as u64)?
            .copy_from_slice(bytes);
        Ok(LoadedCase {
            image,
            memory,
            data,
            geometry: self.geometry,
        })
    }

    fn run_on(&self, engine: Engine) -> Result<LaunchResult, DeviceFault> {
        let mut loaded = self.load(engine)?;
        let mut recorder = RecordingProbe {
            subscription: self.subscription,
            events: Vec::new(),
        };
        let (work, printed) = loaded.launch(&mut recorder)?;
        let observed_bytes = loaded.observed_bytes(&recorder.events);
        if !self.subscription.program_order {
            recorder.events.clear();
        }
        let data = loaded
            .memory
            .bytes(loaded.data, 8 * self.data.len() as u64)?;
        Ok(LaunchResult {
            data: bytemuck::pod_collect_to_vec(data),
            printed,
            work,
            observed_bytes,
            events: recorder.events,
        })
    }
}

/// A case that is ready to launch.
struct LoadedCase {
    image: PtxImage,
    memory: Memory,
    data: DeviceAddr,
    geometry: Geometry,
}

impl LoadedCase {
    /// Returns the kernel's work, and what it printed.
    fn launch(&mut self, probe: &mut dyn Probe) -> Result<(Work, String), DeviceFault> {
        let mut services = TestServices {
            printed: Vec::new(),
            probe,
        };
        let work =
            self.image
                .launch(0, self.data, self.geometry, &mut self.memory, &mut services)?;
        Ok((work, String::from_utf8_lossy(&services.printed).into()))
    }

    /// The accesses among `events`, as [`LaunchResult::observed_bytes`] has them.
    fn observed_bytes(&self, events: &[ProbeEvent]) -> Vec<(u64, u32, AccessKind, u8, bool)> {
        let mut bytes = Vec::new();
        for event in events {
            let ProbeEvent::Access(_, access) = event else {
                continue;
            };
            let line = self
                .image
                .program
                .place(access.site)
                .map_or(0, |place| place.line);
            for access in access.parts() {
                let first = access.addr.wrapping_sub(self.data.word());
                for byte in 0..u64::from(access.size) {
                    let offset = first.wrapping_add(byte);
                    bytes.push((offset, line, access.kind, access.lane, access.is_silent));
                }
            }
        }
        // Only the order of a byte's writes with its other accesses is defined.
        bytes.sort_by_key(|&(byte, ..)| byte);
        for reads in bytes.chunk_by_mut(|a, b| a.0 == b.0 && !a.2.writes() && !b.2.writes()) {
            reads.sort();
        }
        bytes
    }
}

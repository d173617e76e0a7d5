//! The PTX executor: loads an image, runs its kernels, and counts their work.
//!
//! [`PtxImage`] is the way in. A launch passes through these parts:
//!
//! 1. The [loader] has given the image's variables and functions their addresses.
//! 2. When a function is first called, it is [decoded](decode) to [basic blocks](code).
//! 3. The [scheduler](schedule) decides which lane of which [warp] runs next.
//! 4. An engine runs that lane to its next *stop*: a call, a barrier, the end of its turn, or the
//!    like. The [interpreter] is the reference engine, and the [JIT](jit) takes over hot functions.
//!    Where many lanes of a warp stand together, the [SIMT engine](simt) runs them all at once.
//!    A short team that has run often may be [replayed](replay) instead.
//!
//! All decisions of order are the scheduler's, so results do not depend on the engine. What is
//! particular to one compiler is behind the [kernel ABI](abi), and whatever observes a running
//! kernel is a [probe], as the [profiler] is, whose counts give a launch its time.

mod abi;
mod access;
mod arithmetic;
#[cfg_attr(
    not(feature = "jit"),
    expect(dead_code, reason = "only the JIT uses all of it")
)]
mod code;
mod decode;
#[cfg_attr(
    not(feature = "jit"),
    expect(dead_code, reason = "only the JIT uses all of it")
)]
mod engine;
mod footprint;
mod inspector;
mod instructions;
mod interpreter;
#[cfg_attr(not(feature = "jit"), path = "no_jit.rs")]
mod jit;
mod loader;
mod maths;
mod path;
mod printf;
mod probe;
mod profiler;
mod program;
mod races;
mod replay;
mod schedule;
#[cfg_attr(
    not(feature = "jit"),
    expect(dead_code, reason = "only the JIT uses all of it")
)]
mod simt;
mod sites;
#[cfg(test)]
mod tests;
mod warp;

use std::collections::BTreeMap;
use std::sync::Arc;

use micsim_ptx::{FunctionId, Image, Symbol};
use micsim_sim_core::profile::KernelProfile;
use micsim_sim_core::{
    Bytes, DeviceAddr, DeviceFault, DeviceRange, Duration, Engine, Footprint, Geometry, PtxSource,
    SourcePlace, Work,
};

use crate::memory::Memory;

pub(crate) use footprint::FootprintTracker;
use footprint::PointerOrigins;
use inspector::Inspector;
use jit::Jit;
use loader::ImageLayout;
pub(crate) use probe::Probe;
use probe::Subscription;
use profiler::Profiler;
use profiler::Sampler;
use program::Program;
use replay::Replays;
use schedule::{Launch, LaunchBuffers, Workers};

/// The lanes of the largest team of OpenMP. Larger teams get their local memory at their launch.
const USUAL_LANES: usize = 8 * warp::LANES;

/// How the kernels of an image are run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// Without the `jit` feature, every engine is the interpreter.
    pub(crate) engine: Engine,
    /// The cache that a team has. Only accesses that miss the cache count as memory traffic.
    pub(crate) cache: Bytes,
    /// The seconds in one step of `%clock64`.
    pub(crate) tick: f64,
    /// The most threads that run the teams of a launch.
    pub(crate) jobs: usize,
}

/// What a running kernel needs from the rest of the device.
pub(crate) trait Services {
    /// Passes on what the kernel printed.
    fn print(&mut self, text: &[u8]);

    /// The device's clock once the launch has done `work`.
    fn clock(&mut self, work: &Work) -> Duration;

    /// Has the host run the region whose address on the device is `function`. `items` is four
    /// words: the number of mapped items, and where their addresses, sizes and kinds lie. The host
    /// may use `memory` meanwhile.
    fn call_host(
        &mut self,
        function: u64,
        items: &[u8],
        memory: &mut Memory,
    ) -> Result<u64, DeviceFault>;

    /// Whether to abandon the launch. The scheduler asks after each round of turns.
    fn interrupted(&mut self) -> bool;

    /// The probe that observes the launch, if any does. It must be the same throughout.
    fn probe(&mut self) -> Option<&mut dyn Probe>;
}

/// The PTX part of an image, loaded into the memory of one device.
pub(crate) struct PtxImage {
    program: Program,
    /// The kernels, in the order by which the host numbers them.
    kernels: Vec<FunctionId>,
    variables: Vec<DeviceRange>,
    settings: Settings,
    buffers: LaunchBuffers,
    workers: Workers,
    replays: Replays,
    /// Absent if all code is interpreted.
    jit: Option<Jit>,
    /// What the JIT instruments its code for.
    subscription: Subscription,
    /// The pointer analysis of each kernel whose footprint has been asked for.
    origins: BTreeMap<FunctionId, PointerOrigins>,
    /// Kept from launch to launch, once one has been checked.
    inspector: Option<Box<Inspector>>,
    profiler: Profiler,
}

impl PtxImage {
    /// Links `source`, and gives its variables their memory and their initial values.
    pub(crate) fn load(
        source: &PtxSource,
        memory: &mut Memory,
        settings: &Settings,
    ) -> Result<Self, DeviceFault> {
        let objects = source.objects.iter().map(String::as_str);
        let mut image = Image::link(objects).map_err(program::bad_image)?;
        let abi = abi::for_image(&image);
        if let Some(library) = abi.supplied_library() {
            image.add(library.into()).map_err(program::bad_image)?;
        }
        let kernels = find_kernels(&image, source)?;
        // Local memory comes before the host's blocks, so that it leaves no gap among them.
        memory.allocate_locals(USUAL_LANES)?;
        let names = source.variables.iter();
        let declared: Vec<Symbol> = names.filter_map(|name| image.find(name)).collect();
        let layout = ImageLayout::new(&image, abi, &declared, memory)?;
        let mut program = Program::new(image, abi, layout, &kernels);
        let prepared = Self::prepare(&program, source, memory, settings);
        let (variables, buffers) = prepared.inspect_err(|_| program.layout.free(memory))?;
        let subscription = Subscription::default();
        Ok(Self {
            jit: Jit::new(&program, settings.engine, subscription),
            subscription,
            program,
            kernels,
            variables,
            settings: *settings,
            buffers,
            workers: Workers::default(),
            replays: Replays::new(settings.engine),
            origins: BTreeMap::new(),
            inspector: None,
            profiler: Profiler::default(),
        })
    }

    /// The steps of loading that can fail after the image has been given memory.
    fn prepare(
        program: &Program,
        source: &PtxSource,
        memory: &mut Memory,
        settings: &Settings,
    ) -> Result<(Vec<DeviceRange>, LaunchBuffers), DeviceFault> {
        if let Some(name) = program.abi.clock_tick_variable()
            && let Some(tick) = program.variable(name)
        {
            let bytes = memory.overwrite(tick.start, 8)?;
            bytes.copy_from_slice(&settings.tick.to_le_bytes());
        }
        let mut variables = Vec::new();
        for name in &source.variables {
            let missing = || DeviceFault::BadImage(format!("its PTX has no variable `{name}`"));
            variables.push(program.variable(name).ok_or_else(missing)?);
        }
        for name in &source.optional_variables {
            variables.push(program.variable(name).unwrap_or_default());
        }
        let buffers = LaunchBuffers::new(program, settings.engine)?;
        Ok((variables, buffers))
    }

    /// Has kernels use the host's own `variables` in place of those with the same names. The address
    /// table keeps the device's. No kernel of the image may have run yet.
    pub(crate) fn use_host_variables(&mut self, variables: &[(String, micsim_sim_core::HostAddr)]) {
        let Program { layout, image, .. } = &mut self.program;
        for (name, addr) in variables {
            layout.move_to_host(image, name, *addr);
        }
    }

    /// The variables of the image's address table, the optional ones last.
    pub(crate) fn variables(&self) -> &[DeviceRange] {
        &self.variables
    }

    /// Where any variable is, even a private one.
    pub(crate) fn lookup_variable(&self, name: &str) -> Option<DeviceRange> {
        self.program.variable(name)
    }

    /// The line of a kernel's construct, if the program was built with `-g`.
    pub(crate) fn kernel_place(&self, index: usize) -> Option<SourcePlace> {
        let kernel = *self.kernels.get(index)?;
        self.program.abi.kernel_place(&self.program.image, kernel)
    }

    /// Runs a kernel to its end. `memory` is the one that the image was loaded into.
    pub(crate) fn launch(
        &mut self,
        index: usize,
        args: DeviceAddr,
        geometry: Geometry,
        memory: &mut Memory,
        services: &mut dyn Services,
    ) -> Result<Work, DeviceFault> {
        let unknown = || DeviceFault::Malformed(format!("the image has no kernel number {index}"));
        let kernel = *self.kernels.get(index).ok_or_else(unknown)?;

        let subscription = services.probe().map(|probe| probe.subscription());
        self.subscribe(subscription.unwrap_or_default());
        let launch = Launch {
            program: &self.program,
            jit: self.jit.as_mut(),
            settings: &self.settings,
            subscription: self.subscription,
            memory,
            services,
            geometry,
        };
        let result = launch.run(
            &mut self.buffers,
            (&mut self.workers, &mut self.replays),
            kernel,
            args,
        );
        result.map_err(|fault| DeviceFault::InKernel {
            kernel: self.program.image.functions()[kernel].name.clone(),
            place: self
                .program
                .place(fault.site)
                .or_else(|| self.kernel_place(index)),
            cause: Box::new(fault.cause),
        })
    }

    /// Discards compiled code that was instrumented for another subscription.
    fn subscribe(&mut self, subscription: Subscription) {
        if subscription != self.subscription {
            self.subscription = subscription;
            self.jit = Jit::new(&self.program, self.settings.engine, subscription);
        }
    }

    /// What `tracker` has seen of a launch of this kernel. The tracker is then ready for the next.
    pub(crate) fn footprint(&mut self, index: usize, tracker: &mut FootprintTracker) -> Footprint {
        let program = &self.program;
        let origins = self.kernels.get(index).map(|&kernel| {
            let analyse = || PointerOrigins::of(&program.image, program.abi, kernel);
            &*self.origins.entry(kernel).or_insert_with(analyse)
        });
        footprint::summarise(tracker, program, origins)
    }

    /// Lends out what inspects the next launch for the checker.
    pub(crate) fn inspector(&mut self, memory: &Memory) -> Box<Inspector> {
        let new = || Box::new(Inspector::new(&self.program, memory));
        self.inspector.take().unwrap_or_else(new)
    }

    /// Takes `inspector` back after a launch of this kernel, and adds what it saw to `footprint`.
    pub(crate) fn inspected(
        &mut self,
        index: usize,
        geometry: Geometry,
        inspector: Box<Inspector>,
        footprint: &mut Footprint,
    ) {
        let inspector = self.inspector.insert(inspector);
        if let Some(&kernel) = self.kernels.get(index) {
            inspector.finish(&self.program, kernel, geometry, footprint);
        }
    }

    /// The probe that profiles the next launch of this kernel.
    pub(crate) fn sampler(&self, index: usize, geometry: Geometry) -> Sampler {
        self.profiler.sampler(index, geometry)
    }

    /// The profile of the launch that `sampler` has observed, and that did `work`.
    pub(crate) fn profile(
        &mut self,
        index: usize,
        geometry: Geometry,
        sampler: &Sampler,
        work: &Work,
        memory: &Memory,
    ) -> Option<Arc<KernelProfile>> {
        self.profiler
            .profile(index, geometry, sampler, work, &self.program, memory)
    }

    /// Frees the image's variables.
    pub(crate) fn unload(mut self, memory: &mut Memory) {
        self.program.layout.free(memory);
    }
}

fn find_kernels(image: &Image, source: &PtxSource) -> Result<Vec<FunctionId>, DeviceFault> {
    let mut kernels = Vec::new();
    for name in &source.kernels {
        let Some(Symbol::Function(kernel)) = image.find(name) else {
            return Err(DeviceFault::BadImage(format!(
                "its PTX has no kernel `{name}`"
            )));
        };
        kernels.push(kernel);
    }
    Ok(kernels)
}

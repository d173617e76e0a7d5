//! A linked and loaded image, whose functions are decoded when they are first called.
//!
//! An image holds all of the device's runtime and C libraries, and a program calls little of them,
//! so decoding on demand keeps loading quick. The scheduler asks [`Program::variant`] for the
//! number of a function's decoded code, and frames and engines then refer to the code by that
//! number. The threads that run a launch's teams share one program.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard};

use micsim_ptx::{FunctionId, Image, Symbol, Variable};
use micsim_sim_core::{DeviceFault, DeviceRange, SourcePlace};

use super::abi::{KernelAbi, SyncRoutine};
use super::code::{BasicBlock, FunctionCode, LaneMode, Position};
use super::decode;
use super::loader::ImageLayout;
use super::sites::{Site, Sites};

pub(super) struct Program {
    pub(super) image: Image,
    pub(super) abi: &'static dyn KernelAbi,
    pub(super) layout: ImageLayout,
    /// The PTX objects that hold kernels. All others are libraries.
    user_objects: Vec<usize>,
    /// Whether any of `user_objects` creates tasks.
    pub(super) has_tasks: bool,
    /// How each function synchronises threads, if it is the runtime library's and does.
    pub(super) sync_routines: Vec<Option<SyncRoutine>>,
    /// The lock is held while a function is decoded.
    sites: RwLock<Sites>,
    /// The code of each variant that has been decoded.
    codes: Vec<OnceLock<Box<FunctionCode>>>,
    /// Whether each function has a `simd` region. False until the function is first decoded.
    has_simd: Vec<AtomicBool>,
}

/// The fault for PTX that does not parse or link.
pub(super) fn bad_image(error: micsim_ptx::Error) -> DeviceFault {
    DeviceFault::BadImage(format!("PTX object {}, {error}", error.object + 1))
}

impl Program {
    pub(super) fn new(
        image: Image,
        abi: &'static dyn KernelAbi,
        layout: ImageLayout,
        kernels: &[FunctionId],
    ) -> Self {
        let functions = image.functions();
        let mut user_objects =
            Vec::from_iter(kernels.iter().map(|&kernel| functions[kernel].object));
        user_objects.dedup();
        let sync_routines = functions.iter().map(|function| {
            let is_library = !user_objects.contains(&function.object);
            abi.sync_routine(&function.name).filter(|_| is_library)
        });
        Self {
            sync_routines: sync_routines.collect(),
            has_tasks: user_objects
                .iter()
                .any(|&object| abi.creates_tasks(&image, object)),
            user_objects,
            codes: std::iter::repeat_with(OnceLock::new)
                .take(functions.len() * LaneMode::COUNT)
                .collect(),
            has_simd: functions.iter().map(|_| AtomicBool::new(false)).collect(),
            sites: RwLock::default(),
            image,
            abi,
            layout,
        }
    }

    /// The variant of `function` that a caller in `mode` runs, decoded if it was not yet.
    #[inline]
    pub(super) fn variant(
        &self,
        function: FunctionId,
        mode: LaneMode,
    ) -> Result<usize, DeviceFault> {
        let variant = self.mode_of(function, mode).variant(function);
        if self.codes[variant].get().is_some() {
            Ok(variant)
        } else {
            self.decode(function, mode)
        }
    }

    /// How the function of a variant synchronises threads, if it is the runtime library's and does.
    pub(super) fn sync_routine(&self, variant: usize) -> Option<SyncRoutine> {
        self.sync_routines[variant / LaneMode::COUNT]
    }

    pub(super) fn is_library(&self, function: FunctionId) -> bool {
        !self.is_user_object(self.image.functions()[function].object)
    }

    pub(super) fn is_user_object(&self, object: usize) -> bool {
        self.user_objects.contains(&object)
    }

    /// A function runs in its caller's mode, except that a `simd` region needs all lanes.
    fn mode_of(&self, function: FunctionId, caller: LaneMode) -> LaneMode {
        if caller == LaneMode::Uniform && self.has_simd[function].load(Ordering::Relaxed) {
            LaneMode::Lockstep
        } else {
            caller
        }
    }

    #[cold]
    fn decode(&self, function: FunctionId, caller: LaneMode) -> Result<usize, DeviceFault> {
        let body = self.image.body(function).map_err(bad_image)?;
        let mut instructions = body.instructions.iter();
        let has_simd = instructions.any(|instruction| self.abi.opens_simd(&body, instruction));
        self.has_simd[function].store(has_simd, Ordering::Relaxed);
        let mode = self.mode_of(function, caller);
        let mut sites = self.sites.write().unwrap_or_else(PoisonError::into_inner);
        let sites = (!self.is_library(function)).then_some(&mut *sites);
        let code = decode::decode(
            &self.image,
            self.abi,
            &self.layout,
            sites,
            function,
            &body,
            mode,
        )?;
        self.codes[mode.variant(function)].get_or_init(|| Box::new(code));
        Ok(mode.variant(function))
    }

    /// The code of a variant that [`variant`](Self::variant) has returned.
    #[inline]
    pub(super) fn code(&self, variant: usize) -> &FunctionCode {
        self.codes[variant]
            .get()
            .expect("a variant is decoded before it is named")
    }

    #[inline]
    pub(super) fn block(&self, position: Position) -> &BasicBlock {
        &self.code(position.variant).blocks[position.block as usize]
    }

    /// Where a variable is, even a private one.
    pub(super) fn variable(&self, name: &str) -> Option<DeviceRange> {
        self.layout.find(&self.image, name)
    }

    /// Each variable that has memory, and where it is.
    pub(super) fn variables(&self) -> impl Iterator<Item = (&Variable, DeviceRange)> {
        let variables = self.image.variables().iter().enumerate();
        variables.filter_map(|(index, variable)| {
            let start = self.layout.address(Symbol::Variable(index))?;
            Some((variable, DeviceRange::new(start, variable.size)))
        })
    }

    /// The file and line of a site.
    pub(super) fn place(&self, site: Site) -> Option<SourcePlace> {
        self.sites().place(&self.image, site)
    }

    /// The sites of the functions that have been decoded.
    pub(super) fn sites(&self) -> RwLockReadGuard<'_, Sites> {
        self.sites.read().unwrap_or_else(PoisonError::into_inner)
    }
}

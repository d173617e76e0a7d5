//! Serves `__tgt_register_lib`, with which a program or shared library brings its device code.
//!
//! The call comes before `main`, and libomptarget looks for a driver while it handles the first.
//! The server compiles the code and tells the shim what to register in its place. If the code
//! cannot run here, the server notes the [`Obstacle`], and the shim lets the call go on as it is.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use micsim_shim::{STAND_IN_DRIVER, ShimCommand, Substitution};
use micsim_sim_core::{Event, HostAddr};

use super::handler::{Handler, Result};
use super::image::descriptor::{self, Descriptor, Entry};
use super::obstacle::Obstacle;
use super::state::RegisteredImage;
use super::versions::Llvm;
use crate::mirror::{Construct, MapCall, MapItem};
use crate::private_file::private_file;
use crate::procfs;

/// The largest block that libomptarget pools, unless its environment says otherwise.
const POOLED_BYTES: u64 = 8 << 10;

impl Handler<'_, '_> {
    /// The shim passes the descriptor, the address of libomptarget's own function, the value of
    /// `LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD` or null, and where it wants the [`Substitution`].
    pub(super) fn register(&mut self) -> Result<u64> {
        if self.thread.session.host.is_host_only {
            return Ok(0);
        }
        let [address, function, threshold, substitution_out, ..] = self.request.arguments;
        let (runtime, _offset) =
            procfs::mapped_file(self.thread.process.pid, function).unwrap_or_default();
        let Some(llvm) = Llvm::of_runtime(&runtime) else {
            return self.refuse(Obstacle::UnknownRuntime(runtime));
        };
        let address = HostAddr::new(address);
        let descriptor = Descriptor::read(&mut self.thread.connection.lock(), address, llvm.entry)?;
        let code = match self.run.compiled.get(&descriptor.images, llvm, &runtime) {
            Ok(code) => code,
            Err(obstacle) => return self.refuse(obstacle),
        };

        let (indirect, others): (Vec<_>, Vec<_>) = descriptor
            .entries
            .iter()
            .cloned()
            .partition(|entry| entry.is_indirect);
        let image = RegisteredImage {
            descriptor: address,
            last_entry: others
                .last()
                .or(indirect.last())
                .map(|entry| entry.name.clone()),
            declared: others
                .into_iter()
                .filter(|entry| code.defines(entry))
                .collect(),
            indirect,
            code,
        };
        self.report_declared_variables(address, &image.declared);
        let stub = image.code.stub(self.run.images.len() as u64);
        self.run.images.push(Arc::new(image));

        let substitute = descriptor.with_image(&mut self.thread.connection.lock(), &stub)?;
        let substitution = Substitution {
            descriptor: substitute.word(),
            requirements: self.choose_unified_memory(&descriptor, llvm)?.word(),
            driver: self.stand_in_driver()?,
            turns_off_pool: self.take_over_pool(threshold)?.into(),
        };
        self.store(substitution_out, substitution.to_words())?;
        Ok(0)
    }

    fn refuse(&mut self, obstacle: Obstacle) -> Result<u64> {
        self.run.obstacles.insert(obstacle);
        Ok(0)
    }

    /// Shares the process's memory if the image or the user asks for that. If only the user does,
    /// returns a descriptor that tells libomptarget so, and otherwise null.
    fn choose_unified_memory(&mut self, image: &Descriptor, llvm: &Llvm) -> Result<HostAddr> {
        if !image.requires_unified_memory && !self.thread.session.is_unified {
            return Ok(HostAddr::NULL);
        }
        self.thread.process.unified.share_all();
        let mut program = self.thread.connection.lock();
        // The directives show what the program calls its memory.
        program.ask(ShimCommand::ObserveCalls)?;
        if image.requires_unified_memory {
            return Ok(HostAddr::NULL);
        }
        Ok(descriptor::requiring_unified_memory(
            &mut program,
            llvm.entry,
        )?)
    }

    /// The descriptor of the server's file with the library `libcuda.so`.
    fn stand_in_driver(&mut self) -> Result<u64> {
        let file = match self.run.stand_in_driver.take() {
            Some(file) => file,
            None => {
                let mut file = private_file("micsim-driver")?;
                file.write_all(STAND_IN_DRIVER)?;
                file
            }
        };
        Ok(self.run.stand_in_driver.insert(file).as_raw_fd() as u64)
    }

    /// libomptarget keeps small blocks that it has unmapped, and the driver hears of neither their
    /// ends nor their next uses. The mirror must, so a run that has one pools them in the server
    /// instead, which takes the same time. Returns whether it does.
    fn take_over_pool(&mut self, threshold: u64) -> Result<bool> {
        if self.thread.session.mirror.is_some() {
            let chosen = match threshold {
                0 => None,
                text => self.load_string(text)?.trim().parse().ok(),
            };
            let pooled_bytes = chosen.unwrap_or(POOLED_BYTES);
            self.state.pooled_bytes = Some(pooled_bytes);
            self.thread
                .session
                .emit(Event::UsesLibomptarget { pooled_bytes });
        }
        Ok(self.state.pooled_bytes.is_some())
    }

    fn report_declared_variables(&mut self, image: HostAddr, declared: &[Entry]) {
        if !self.thread.session.observes_calls {
            return;
        }
        let items = declared.iter().map(|entry| MapItem {
            address: entry.host.start,
            size: entry.host.len,
            kind: MapItem::DECLARED,
        });
        let construct = Construct::Register {
            image,
            functions: Vec::new(),
        };
        let call = MapCall::new(self.request, construct, items.collect());
        self.thread.map_call_begins(&call);
        self.thread.map_call_ends(&call, 0);
    }
}

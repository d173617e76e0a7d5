//! How requests get from the host to a device inside the simulator's process.
//!
//! The host holds a [`Connection`] and calls `exchange` with one request at a time. The device is
//! an [`Endpoint`], which serves the request. While it does so, the device can call back through
//! [`HostEnd`] to stream a payload, to print, or to run a host function, and that host function can
//! in turn reach the device's memory through [`CallerMemory`].
//!
//! A transport only delivers messages. Their simulated time comes from [`link`](crate::link), and a
//! device reacts to nothing but messages, so every [`Transport`] gives the same results.

mod backoff;
mod inbox;
mod threads;

use std::io;

pub use self::backoff::Backoff;
use crate::address::{DeviceAddr, HostAddr};
use crate::fault::DeviceFault;
use crate::wire::{Reply, Request};

/// Where a device's code runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// On a thread of its own, joined to the host by channels.
    #[default]
    Threads,
    /// On the caller's thread, by plain calls. This suits sweeps and property tests, which make
    /// many short runs.
    Inline,
}

/// The device's end of a link.
pub trait Endpoint: Send {
    /// Executes one request.
    fn serve(&mut self, request: &Request, host: &mut dyn HostEnd) -> Reply;
}

/// What a device can ask of the host while it serves a request.
pub trait HostEnd {
    /// Fills `into` with the next bytes of the request's payload.
    fn read_payload(&mut self, into: &mut [u8]) -> Result<(), DeviceFault>;
    /// Sends the next bytes of the reply's payload.
    fn write_payload(&mut self, from: &[u8]) -> Result<(), DeviceFault>;
    /// Runs a host function on a copy of `argument`. The function may copy to and from `device`.
    fn call(
        &mut self,
        function: HostAddr,
        argument: &[u8],
        device: &mut dyn CallerMemory,
    ) -> Result<u64, DeviceFault>;
    /// Passes on what a kernel printed.
    fn print(&mut self, text: &[u8]);
}

/// The memory of a device whose kernel is waiting for a host call.
pub trait CallerMemory {
    /// Copies from the device.
    fn read(&mut self, from: DeviceAddr, into: &mut [u8]) -> Result<(), DeviceFault>;
    /// Copies to the device.
    fn write(&mut self, to: DeviceAddr, from: &[u8]) -> Result<(), DeviceFault>;
}

/// The other side of a connection has ended, or has panicked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the other side of the link has gone")]
pub struct Disconnected;

impl From<Disconnected> for DeviceFault {
    fn from(gone: Disconnected) -> Self {
        Self::Host(gone.to_string())
    }
}

/// The host's handle on a device. Dropping the connection ends the device.
pub trait Connection: Send {
    /// Sends a request, serves the device's callbacks through `host`, and returns the reply.
    fn exchange(&mut self, request: Request, host: &mut dyn HostEnd)
    -> Result<Reply, Disconnected>;
}

impl Transport {
    /// Starts `device` on this transport, and returns the host's connection to it.
    #[doc(hidden)]
    pub fn connect(self, device: Box<dyn Endpoint>) -> io::Result<Box<dyn Connection>> {
        Ok(match self {
            Self::Threads => Box::new(threads::DeviceThread::spawn(device)?),
            Self::Inline => Box::new(InlineConnection(Some(device))),
        })
    }
}

/// Calls the device directly. The device is `None` once it has panicked.
struct InlineConnection(Option<Box<dyn Endpoint>>);

impl Connection for InlineConnection {
    fn exchange(
        &mut self,
        request: Request,
        host: &mut dyn HostEnd,
    ) -> Result<Reply, Disconnected> {
        // A panic ends only the device, as it would if the device had a thread of its own.
        let mut device = self.0.take().ok_or(Disconnected)?;
        let serve = std::panic::AssertUnwindSafe(|| device.serve(&request, host));
        let reply = std::panic::catch_unwind(serve).map_err(|_| Disconnected)?;
        self.0 = Some(device);
        Ok(reply)
    }
}

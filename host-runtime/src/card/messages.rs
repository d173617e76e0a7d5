//! Sending one message to a card, and charging its time.
//!
//! There are three kinds. An *offload* calls one of the device's entries with a list of variables.
//! A *control* message manages the device's process and images. A *bare* request stands for what
//! the hardware does by itself, such as a DMA, and its caller charges the time.

use std::sync::Arc;

use micsim_sim_core::wire::{
    Control, Descriptor, Entry, OffloadLayout, Passing, Reply, Request, Service, WireReader,
    encode_offload,
};
use micsim_sim_core::{Direction, Event};

use super::handler::{HostCallTraffic, RequestHandler};
use super::{Card, OperationContext};
use crate::device::{HostServices, ProgramMemory};
use crate::error::Result;
use crate::span::HostSpan;

/// A variable of `size` bytes that the host sends to an entry.
pub(super) const fn input(size: u64) -> Descriptor {
    Descriptor {
        passing: Passing::In,
        size,
    }
}

/// A variable of `size` bytes that an entry sends back.
pub(super) const fn output(size: u64) -> Descriptor {
    Descriptor {
        passing: Passing::Out,
        size,
    }
}

/// A call of one of the device's entries.
#[derive(Clone, Copy)]
pub(super) struct EntryCall<'a> {
    entry: Entry,
    variables: &'a [Descriptor],
    /// The bytes of each input variable, apart from the payload.
    input: &'a [&'a [u8]],
    /// If the last variable is the user's data, its direction and its place on the host.
    pub(super) payload: Option<(Direction, &'a HostSpan)>,
    /// What answers a kernel's host calls, if not the runtime's own host functions.
    pub(super) services: Option<&'a dyn HostServices>,
    /// The host's memory, if a kernel may follow the host's pointers.
    pub(super) shared_memory: Option<&'a Arc<dyn ProgramMemory>>,
    /// Tells an entry that has no payload, such as a copy within the card, to move no data.
    pub(super) elided: bool,
}

impl<'a> EntryCall<'a> {
    pub(super) fn new(entry: Entry, variables: &'a [Descriptor], input: &'a [&'a [u8]]) -> Self {
        Self {
            entry,
            variables,
            input,
            payload: None,
            services: None,
            shared_memory: None,
            elided: false,
        }
    }
}

impl Card {
    /// Calls an entry, and returns its reply.
    pub(super) fn offload(
        &mut self,
        context: &mut OperationContext<'_>,
        call: EntryCall<'_>,
    ) -> Result<Reply> {
        self.ensure_not_lost(context.operation)?;
        let EntryCall {
            entry, variables, ..
        } = call;
        let direction = call.payload.map(|(direction, _)| direction);
        let payload = call.payload.map(|(_, span)| span);
        let layout = OffloadLayout::of(entry.name(), variables);
        let elided = call.elided || payload.is_some_and(HostSpan::is_elided);
        // A payload that is too small to need a buffer travels inside the request or the reply.
        let inline_payload = call.payload.filter(|_| layout.buffer == 0 && !elided);

        let (mut misc, buffer) = encode_offload(entry.name(), self.offloads, variables, call.input);
        if let Some((Direction::H2d, span)) = inline_payload {
            let start = misc.len();
            misc.resize(layout.misc as usize, 0);
            span.read(0, &mut misc[start..])?;
        }
        self.offloads = self.offloads.wrapping_add(1);
        context.observers.emit(Event::Offload {
            card: self.number,
            entry,
            variables,
            layout,
        });

        let service = Service::Compute {
            pipeline: context.pipeline,
            issued: context.issued,
        };
        let mut request = Request::new(service, misc, buffer, elided);
        request.shared_memory = call.shared_memory.map(|memory| memory.clone() as _);
        let mut handler = RequestHandler::new(payload, call.services.unwrap_or(context.modules));
        let reply = self.exchange(context, request, &mut handler)?;
        if entry == Entry::Run {
            self.footprint = reply.footprint.clone();
            self.page_accesses.clone_from(&reply.page_accesses);
        }

        // An entry that fails has taken its time all the same.
        self.stages(context).request(layout, direction);
        self.charge_entry(context, entry, &reply, handler.traffic);
        self.stages(context).reply(layout, direction);
        let reply = self.check_reply(context, reply, handler)?;
        if let Some((Direction::D2h, span)) = inline_payload {
            span.write(0, &reply.data)?;
        }
        Ok(reply)
    }

    /// Charges the time that an entry takes on the device, between its request and its reply.
    fn charge_entry(
        &mut self,
        context: &mut OperationContext<'_>,
        entry: Entry,
        reply: &Reply,
        host_calls: HostCallTraffic,
    ) {
        let device = &self.machine.device;
        match (entry, &reply.work) {
            (Entry::Alloc, _) => self.stages(context).delay(device.alloc),
            (Entry::Free, _) => self.stages(context).delay(device.free),
            (Entry::Tgt2Tgt, _) if reply.fault.is_none() => {
                let time = device.copy_bandwidth.time_for(context.job.operation.bytes);
                self.stages(context).on_cores(time);
            }
            (Entry::Run, Some(work)) => {
                // A kernel keeps the cores while it waits for the answer to each host call.
                let waiting = self.stages(context).round_trips_time(
                    host_calls.round_trips,
                    host_calls.to_device,
                    host_calls.to_host,
                );
                let estimate = *self.estimator.estimate(work, reply.profile.as_ref());
                let time = estimate.time + waiting;
                self.stages(context).on_cores(time);
                context.observers.emit(Event::Launched {
                    operation: &context.job.operation,
                    work,
                    profile: reply.profile.as_ref(),
                    estimate: Some(&estimate),
                    time,
                });
            }
            _ => {}
        }
    }

    /// Sends a control message, which calls no entry and costs one round trip.
    pub(super) fn control(
        &mut self,
        context: &mut OperationContext<'_>,
        control: Control,
        request: Request,
    ) -> Result<Reply> {
        let misc = request.misc.len() as u64;
        let mut handler = RequestHandler::new(None, context.modules);
        let reply = self.exchange(context, request, &mut handler)?;
        let returned = reply.data.len() as u64;
        context.observers.emit(Event::Control {
            card: self.number,
            control,
            misc,
            returned,
        });
        self.stages(context).round_trip(misc, returned);
        self.check_reply(context, reply, handler)
    }

    /// Sends a request that is no part of the offload protocol. It is not charged or reported here.
    pub(super) fn bare_request(
        &mut self,
        context: &mut OperationContext<'_>,
        request: Request,
        payload: Option<&HostSpan>,
    ) -> Result<Reply> {
        let mut handler = RequestHandler::new(payload, context.modules);
        let reply = self.exchange(context, request, &mut handler)?;
        self.check_reply(context, reply, handler)
    }

    /// The 64-bit word at the start of a reply's data.
    pub(super) fn returned_word(
        &self,
        context: &OperationContext<'_>,
        reply: &Reply,
    ) -> Result<u64> {
        let word = WireReader(&reply.data).u64();
        word.map_err(|fault| self.device_error(context, fault))
    }

    /// Turns a reply's fault into an error. If the cause was that the host could not reach the
    /// payload, the error is the host's own.
    fn check_reply(
        &self,
        context: &OperationContext<'_>,
        mut reply: Reply,
        handler: RequestHandler<'_>,
    ) -> Result<Reply> {
        if let Some(error) = handler.failure {
            return Err(error);
        }
        match reply.fault.take() {
            Some(fault) => Err(self.device_error(context, fault)),
            None => Ok(reply),
        }
    }
}

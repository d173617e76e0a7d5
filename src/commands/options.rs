//! The options that the simulating commands share, and the machines and experiments built from
//! them.

use clap::{Args, ValueEnum};
use micsim::{Experiment, Limits, Machine, Options, Scenario, Transport};

use super::failure::Failure;
use super::output::{Destination, Files};
use super::visuals::VisualOptions;

#[derive(Args)]
#[command(next_help_heading = "Shared options")]
pub(super) struct SharedOptions {
    /// A preset (see `micsim machines`) or a machine file [default: knc-7120p, or a recording's
    /// own machine]
    #[arg(long, value_name = "NAME|FILE")]
    pub(super) machine: Option<String>,

    /// Changes a machine figure (link.h2d.bandwidth=8GB/s), a strategy's knob (strategy.chunks=8)
    /// or a parameter (n=512)
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub(super) settings: Vec<(String, String)>,

    /// Decides the contents of memory, the order of queued work, and random faults
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(super) seed: u64,

    /// Where the device's code runs. The results are the same [default: threads, but inline in
    /// exec and in studies]
    #[arg(long, value_enum)]
    transport: Option<TransportName>,

    /// Writes the report as JSON; `-` is standard output
    #[arg(long, value_name = "FILE", value_parser = Destination::parse)]
    pub(super) json: Option<Destination>,

    #[command(flatten)]
    pub(super) visuals: VisualOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum TransportName {
    /// A thread for each device
    Threads,
    /// The caller's thread
    Inline,
}

impl From<TransportName> for Transport {
    fn from(name: TransportName) -> Self {
        match name {
            TransportName::Threads => Self::Threads,
            TransportName::Inline => Self::Inline,
        }
    }
}

/// Parses `KEY=VALUE`, for clap.
pub(super) fn key_and_value(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}

/// Loads a preset or a machine file, and applies the `--set` options to it.
pub(super) fn load_machine(name: &str, settings: &[(String, String)]) -> Result<Machine, Failure> {
    let mut machine = Machine::load(name)?;
    for (key, value) in settings {
        machine.set(key, value)?;
    }
    Ok(machine)
}

impl SharedOptions {
    /// The machine with every `--set` applied, for a command that has no scenario.
    pub(super) fn machine(&self) -> Result<Machine, Failure> {
        let name = self.machine.as_deref().unwrap_or(Machine::DEFAULT);
        load_machine(name, &self.settings)
    }

    /// A scenario on the machine, with every `--set` applied, and the seed and the transport.
    pub(super) fn experiment(
        &self,
        scenario: &str,
        default_transport: Transport,
    ) -> Result<Experiment, Failure> {
        // The limits are set first, because some of them apply while the scenario is loaded.
        let mut limits = Limits::default();
        for (key, value) in &self.settings {
            if key.starts_with("limits.") {
                limits.set(key, value)?;
            }
        }
        let scenario = Scenario::load_within(scenario, limits)?;
        let mut experiment = match &self.machine {
            Some(name) => Experiment::new(scenario, Machine::load(name)?)?,
            None => Experiment::of(scenario)?,
        };
        for (key, value) in &self.settings {
            experiment.set(key, value)?;
        }
        let options = experiment.options_mut();
        options.seed = self.seed;
        options.transport = self.transport.map_or(default_transport, Transport::from);
        Ok(experiment)
    }

    /// The files that these options name, for the command to add its own to.
    pub(super) fn files(&self) -> Files<'_> {
        let set_machines = self.settings.iter().filter(|(key, _)| key == "machine");
        Files::default()
            .output("--json", &self.json)
            .output("--trace", &self.visuals.trace)
            .output("--html", &self.visuals.html)
            .machines(self.machine.as_deref())
            .machines(set_machines.map(|(_, name)| name.as_str()))
    }

    /// The seed and the transport, which is `default_transport` unless the user chose one.
    pub(super) fn options(&self, default_transport: Transport) -> Options {
        let transport = self.transport.map_or(default_transport, Transport::from);
        Options::default()
            .with_seed(self.seed)
            .with_transport(transport)
    }
}

//! The points of a sweep of a user's program.
//!
//! A point runs the program itself, and once more with no device. Points share what they can:
//!
//! - Those with one command and one host share the run with no device.
//! - Those that would execute alike share a recording, which each prices on its own machine and
//!   under its own strategy. They have one command, and machines that differ in no figure that a
//!   program or a launch depends on. The recording is made at the first of them, whichever shard
//!   asks for it, so a row is the same however the sweep is divided.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use micsim_sim_core::{InputError, Machine};
use xxhash_rust::xxh3::xxh3_64;

use super::{PointRun, ProgramPoints, Sweep};
use crate::command_line::{ENVIRONMENT, FilledCommand};
use crate::experiment::Experiment;
use crate::program_study::{HostBaseline, ProgramStudy, RecordedProgram, StudyError};

/// How the keys start that change only what a run costs, and not what it executes.
const PRICE_KEYS: [&str; 16] = [
    "strategy",
    "link.",
    "host.code.",
    "host.peak_",
    "host.memory_bandwidth",
    "device.peak_",
    "device.memory_bandwidth",
    "device.core_bandwidth",
    "device.copy_bandwidth",
    "device.clock",
    "device.launch",
    "device.wait",
    "device.alloc",
    "device.free",
    "device.startup",
    "device.image_load",
];

/// Values that are worked out once, by the first thread that needs each.
struct Shared<K, V>(Mutex<BTreeMap<K, Arc<OnceLock<V>>>>);

impl<K: Ord, V: Clone> Shared<K, V> {
    fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn get(&self, key: K, work_out: impl FnOnce() -> V) -> V {
        let mut values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let value = values.entry(key).or_default().clone();
        drop(values);
        value.get_or_init(work_out).clone()
    }
}

struct Points {
    study: ProgramStudy,
    /// By the command, and the host's figures as text.
    baselines: Shared<(FilledCommand, String), HostBaseline>,
    /// By the point at which each was made.
    recordings: Shared<usize, Result<RecordedProgram, StudyError>>,
}

impl Sweep {
    /// Varies a program's `study`. Each item of `vary` is a key of [`ProgramStudy::set`] and its
    /// values. If the sweep is to `tune`, each strategy runs with its best knobs.
    pub fn of_program(
        mut study: ProgramStudy,
        vary: &[(&str, &str)],
        tune: bool,
    ) -> Result<Self, InputError> {
        // The points of a sweep have the cores already.
        study.options_mut().jobs.get_or_insert(NonZeroUsize::MIN);
        let base = study.template.clone();
        let points = Points {
            study,
            baselines: Shared::new(),
            recordings: Shared::new(),
        };
        Self::build(base, Some(Box::new(points)), vary, tune)
    }
}

impl Points {
    fn study_at(&self, sweep: &Sweep, point: usize) -> Result<ProgramStudy, InputError> {
        let mut study = self.study.clone();
        // A variable of the environment may be what uses another key.
        let (variables, others): (Vec<_>, Vec<_>) = sweep
            .settings(point)
            .partition(|(key, _)| key.starts_with(ENVIRONMENT));
        for (key, value) in variables.into_iter().chain(others) {
            study.set(key, value)?;
        }
        Ok(study)
    }

    fn baseline(&self, study: &ProgramStudy) -> Result<HostBaseline, InputError> {
        let Machine { host, .. } = study.template.machine();
        let key = (study.command_line.fill()?, format!("{host:?}"));
        Ok(self.baselines.get(key, || study.baseline()))
    }

    /// The axes along which the program executes alike.
    fn price_axes(&self, sweep: &Sweep) -> Vec<usize> {
        let only_prices = |axis: &usize| {
            let key = &sweep.axes[*axis].key;
            PRICE_KEYS.iter().any(|start| key.starts_with(start))
                && (key.contains('.') || key == "strategy")
                && !self.study.command_line.uses(key)
        };
        (0..sweep.axes.len()).filter(only_prices).collect()
    }

    /// The recording that serves `point`, on that point's machine and with its strategy.
    fn recording(&self, sweep: &Sweep, point: usize) -> Result<RecordedProgram, InputError> {
        let offsets = self.price_axes(sweep).into_iter();
        let offset: usize = offsets
            .map(|axis| sweep.value_index(point, axis) * sweep.stride(axis))
            .sum();
        let first = point - offset;
        let recorded = self.recordings.get(first, || {
            let study = self.study_at(sweep, first)?;
            study.record(&self.baseline(&study)?)
        });
        let mut recorded = recorded.map_err(as_input_error)?;
        let scenario = recorded.experiment.scenario().clone();
        recorded.experiment = self
            .study_at(sweep, point)?
            .template
            .with_scenario(scenario)?;
        Ok(recorded)
    }
}

impl ProgramPoints for Points {
    fn fingerprint_text(&self) -> String {
        let is_program = |word: &&std::ffi::OsString| {
            fs::metadata(word)
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let programs = self.study.command_line.words.iter().filter(is_program);
        let hashes = programs.map(|path| xxh3_64(&fs::read(path).unwrap_or_default()));
        let ProgramStudy {
            command_line,
            host_time,
            ..
        } = &self.study;
        format!(
            "{command_line:?} {host_time:?} {:?}",
            Vec::from_iter(hashes)
        )
    }

    fn check(&self, sweep: &Sweep) -> Result<(), InputError> {
        self.study_at(sweep, 0)?.command_line.fill().map(drop)
    }

    fn experiment(&self, sweep: &Sweep, point: usize) -> Result<Experiment, InputError> {
        Ok(self.recording(sweep, point)?.experiment)
    }

    fn run(&self, sweep: &Sweep, point: usize) -> Result<PointRun, InputError> {
        let study = self.study_at(sweep, point)?;
        let has_strategy = study.template.has_chosen_strategy();
        let mut price_axes = self.price_axes(sweep).into_iter();
        let recorded = if has_strategy {
            Some(self.recording(sweep, point)?)
        } else if price_axes.any(|axis| sweep.axes[axis].values.len() > 1) {
            let recorded = self.recording(sweep, point).ok();
            recorded.filter(|recorded| recorded.is_faithful)
        } else {
            None
        };
        let (mut report, notes) = match recorded {
            Some(recorded) => (sweep.run_experiment(&recorded.experiment)?, recorded.notes),
            None => (study.run().map_err(as_input_error)?, Vec::new()),
        };
        let baseline = self.baseline(&study)?;
        for note in notes.into_iter().chain(baseline.notes) {
            if !report.notes.contains(&note) {
                report.notes.push(note);
            }
        }
        let host_only_s = baseline.time_s;
        Ok(PointRun {
            report,
            host_only_s,
        })
    }
}

fn as_input_error(error: StudyError) -> InputError {
    match error {
        StudyError::Input(error) => error,
        StudyError::Failed(cause) => InputError::new("the program", cause),
    }
}

//! Builds and starts micsim's Valgrind tool, which counts the work of a program's host code.
//!
//! The tool's C source is in the shim's crate, and explains how it counts. `installation` finds the
//! user's Valgrind, and `build` links the tool with it. `obstacle` tells whether a program can run
//! under Valgrind at all, and `reading` reads the counts that the shim takes from the tool.

mod build;
mod error;
mod installation;
mod obstacle;
mod reading;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

pub use self::error::ToolError;
use self::installation::Installation;
pub use self::obstacle::{Obstacle, obstacle};
pub use self::reading::Reading;

/// The main thread's stack where the user has set no limit, or a higher one.
const MAX_STACK_BYTES: u64 = 8 << 30;
/// What the tool takes of the main thread's stack, to give it the same address in every run.
const STACK_PADDING_BYTES: u64 = 128 << 10;

/// The built tool: an executable that is a whole Valgrind, and runs a program under the tool.
#[derive(Clone, Debug)]
pub struct Tool {
    path: PathBuf,
    valgrind: Installation,
}

impl Tool {
    /// Finds the tool in the user's cache folder, and builds it first if it is not there.
    pub fn find_or_build() -> Result<Self, ToolError> {
        let valgrind = Installation::find(&env::var_os("PATH").unwrap_or_default())?;
        let folder = crate::cache::folder().ok_or(ToolError::NoCacheFolder)?;
        let path = build::find_or_build(&valgrind, &folder)?;
        Ok(Self { path, valgrind })
    }

    /// The executable.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The options that come before any others, and before the program's own command line.
    pub fn arguments(&self) -> Vec<OsString> {
        // Valgrind's own choice would be at most 16 MiB, which Fortran programs often exceed.
        let limit = getrlimit(Resource::Stack).current.unwrap_or(u64::MAX);
        let stack_bytes = limit.min(MAX_STACK_BYTES) + STACK_PADDING_BYTES;
        let options = [
            "--tool=micsim",
            "--quiet",
            // Without this, the user's options for other tools would be read too.
            "--command-line-only=yes",
            "--vgdb=no",
            "--demangle=no",
            "--show-below-main=yes",
            "--max-threads=2048",
            &format!("--main-stacksize={stack_bytes}"),
        ];
        options.map(OsString::from).into()
    }

    /// The variables that Valgrind's launcher would set for the executable.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        vec![
            ("VALGRIND_LAUNCHER", self.valgrind.launcher.clone().into()),
            ("VALGRIND_LIB", self.valgrind.support_files.clone().into()),
        ]
    }
}

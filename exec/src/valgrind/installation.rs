//! Finds the user's Valgrind, and the headers and libraries that a tool is built with.
//!
//! They are looked for beside the `valgrind` command, so a module system's or conda's Valgrind
//! serves as well as the distribution's.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::ToolError;
use crate::search_path::find_command;

/// The folders, under an installation's prefix, in which distributions keep Valgrind's own files.
const LIBRARY_FOLDERS: [&str; 4] = [
    "libexec/valgrind",
    "lib/x86_64-linux-gnu/valgrind",
    "lib64/valgrind",
    "lib/valgrind",
];

/// The static library that holds Valgrind's core.
pub(super) const CORE_LIBRARY: &str = "libcoregrind-amd64-linux.a";

/// One installation of Valgrind.
#[derive(Clone, Debug)]
pub(super) struct Installation {
    /// The `valgrind` command.
    pub(super) launcher: PathBuf,
    pub(super) version: String,
    pub(super) headers: PathBuf,
    pub(super) libraries: PathBuf,
    /// The folder of the files that Valgrind loads as it starts.
    pub(super) support_files: PathBuf,
}

impl Installation {
    /// The first Valgrind in `search_path`, which is like `PATH`.
    pub(super) fn find(search_path: &OsStr) -> Result<Self, ToolError> {
        let launcher = find_command("valgrind", search_path).ok_or(ToolError::NoValgrind)?;
        let launcher = fs::canonicalize(&launcher).unwrap_or(launcher);
        let prefix = launcher.ancestors().nth(2).unwrap_or(Path::new("/"));
        let folder_with = |missing: &'static str, folders: &[&str]| {
            let mut folders = folders.iter().map(|folder| prefix.join(folder));
            let launcher = launcher.clone();
            folders
                .find(|folder| folder.join(missing).is_file())
                .ok_or(ToolError::NoHeaders { launcher, missing })
        };
        let headers = folder_with("pub_tool_tooliface.h", &["include/valgrind"])?;
        Ok(Self {
            version: version_in(&headers).unwrap_or_else(|| "unknown".into()),
            libraries: folder_with(CORE_LIBRARY, &LIBRARY_FOLDERS)?,
            support_files: folder_with("vgpreload_core-amd64-linux.so", &LIBRARY_FOLDERS)?,
            headers,
            launcher,
        })
    }
}

/// Valgrind's version as its `headers` give it, such as `3.19`.
fn version_in(headers: &Path) -> Option<String> {
    let text = fs::read_to_string(headers.join("valgrind.h")).ok()?;
    let number = |name: &str| {
        let (_, rest) = text.split_once(&format!("#define __VALGRIND_{name}__"))?;
        rest.split_whitespace().next()
    };
    Some(format!("{}.{}", number("MAJOR")?, number("MINOR")?))
}

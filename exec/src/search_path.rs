//! Finds the commands that micsim itself runs.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;

/// The first file called `name` in the folders of `search_path`.
pub(crate) fn find_command(name: &str, search_path: &OsStr) -> Option<PathBuf> {
    let mut candidates = env::split_paths(search_path).map(|folder| folder.join(name));
    candidates.find(|path| path.is_file())
}

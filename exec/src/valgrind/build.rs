//! Compiles the Valgrind tool into the user's cache folder.
//!
//! The file's name holds a hash of all that it was built from, so versions of micsim and of
//! Valgrind can share the folder. It is built in a temporary folder and then renamed, so a run
//! never sees half a tool. A lock only saves runs that start together from each building it.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use micsim_shim::TOOL_SOURCE;
use xxhash_rust::xxh3::Xxh3;

use super::ToolError;
use super::installation::{CORE_LIBRARY, Installation};
use crate::search_path::find_command;

/// How Valgrind builds its own tools: static, without libc, and at an address that leaves room for
/// the program. `speed.c` explains the wrapped functions.
const OPTIONS: &str = "-std=gnu11 -O2 -Wall -Wextra -fno-stack-protector -fno-builtin \
    -fno-strict-aliasing -fno-pie -DVGA_amd64=1 -DVGO_linux=1 -DVGP_amd64_linux=1 \
    -DVGPV_amd64_linux_vanilla=1 -static -no-pie -nodefaultlibs -nostartfiles -u _start \
    -Wl,-Ttext-segment=0x58000000,--strip-debug \
    -Wl,--wrap=h_generic_calc_MAddF64,--wrap=h_generic_calc_MAddF32,--wrap=vgPlain_open \
    -Wl,--wrap=vgModuleLocal_read_debuginfo_dwarf3 \
    -lcoregrind-amd64-linux -lvex-amd64-linux -lgcc -lgcc-sup-amd64-linux";

/// How many lines of the compiler's messages an error shows.
const LINES_SHOWN: usize = 10;

/// The tool for `valgrind` in the folder `cache`, which is built if it is not there.
pub(super) fn find_or_build(valgrind: &Installation, cache: &Path) -> Result<PathBuf, ToolError> {
    let name = format!("valgrind-{}-{:016x}", valgrind.version, hash(valgrind));
    let tool = cache.join(name);
    if tool.is_file() {
        return Ok(tool);
    }
    let compiler = find_compiler()?;
    let cache_error = |cause| ToolError::Cache {
        folder: cache.to_owned(),
        cause,
    };
    let _lock = lock(cache).map_err(cache_error)?;
    if !tool.is_file() {
        let folder = tempfile::tempdir_in(cache).map_err(cache_error)?;
        write_source(folder.path()).map_err(cache_error)?;
        let built = compile(Command::new(compiler), valgrind, folder.path())?;
        fs::rename(built, &tool).map_err(cache_error)?;
    }
    Ok(tool)
}

/// A hash of the source, the options and the installed Valgrind, which changes when it is upgraded.
fn hash(valgrind: &Installation) -> u64 {
    let mut hash = Xxh3::new();
    for (_, text) in TOOL_SOURCE {
        hash.update(text.as_bytes());
    }
    hash.update(OPTIONS.as_bytes());
    let core = valgrind.libraries.join(CORE_LIBRARY);
    hash.update(core.as_os_str().as_bytes());
    if let Ok(metadata) = core.metadata() {
        hash.update(&metadata.size().to_le_bytes());
        hash.update(&metadata.mtime().to_le_bytes());
    }
    hash.digest()
}

fn find_compiler() -> Result<PathBuf, ToolError> {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let find = |name| find_command(name, &search_path);
    let found = ["cc", "gcc", "clang"].into_iter().find_map(find);
    found.ok_or(ToolError::NoCompiler)
}

/// Creates `cache`, and waits until no other run is building there.
fn lock(cache: &Path) -> io::Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join("valgrind.lock"))?;
    // Some clusters' file systems have no locks, and the build is correct without one.
    let _ = file.lock();
    Ok(file)
}

fn write_source(folder: &Path) -> io::Result<()> {
    for (name, text) in TOOL_SOURCE {
        fs::write(folder.join(name), text)?;
    }
    Ok(())
}

/// Compiles the source in `folder`, and gives the executable.
fn compile(
    mut compiler: Command,
    valgrind: &Installation,
    folder: &Path,
) -> Result<PathBuf, ToolError> {
    let names = TOOL_SOURCE.iter().map(|(name, _)| name);
    compiler.current_dir(folder).args(["-o", "tool"]);
    compiler.args(names.filter(|name| name.ends_with(".c")));
    compiler.arg("-isystem").arg(&valgrind.headers);
    compiler.arg("-L").arg(&valgrind.libraries);
    let messages = match compiler.args(OPTIONS.split_whitespace()).output() {
        Ok(output) if output.status.success() => return Ok(folder.join("tool")),
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(error) => error.to_string(),
    };
    let first_lines: Vec<_> = messages.lines().take(LINES_SHOWN).collect();
    Err(ToolError::BuildFailed {
        compiler: compiler.get_program().into(),
        version: valgrind.version.clone(),
        output: first_lines.join("\n"),
    })
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn valgrind() -> Installation {
        Installation::find(&env::var_os("PATH").unwrap()).unwrap()
    }

    /// Users' builds go on after a warning, since their compiler may know more of them than ours.
    #[test]
    fn the_source_compiles_without_a_warning() {
        let folder = tempfile::tempdir().unwrap();
        write_source(folder.path()).unwrap();
        let mut compiler = Command::new(find_compiler().unwrap());
        compiler.arg("-Werror");
        if let Err(error) = compile(compiler, &valgrind(), folder.path()) {
            panic!("{error}");
        }
    }

    #[test]
    fn runs_that_start_together_get_one_whole_tool() {
        let cache = tempfile::tempdir().unwrap();
        let build = || {
            let tool = find_or_build(&valgrind(), cache.path()).unwrap();
            tool.metadata().unwrap().ino()
        };
        let files = thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(build))
                .map(|run| run.join().unwrap())
        });
        assert_eq!(files, [files[0]; 4]);
        // Only the tool and the lock are left.
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 2);
    }

    #[test]
    fn what_is_missing_is_named() {
        let prefix = tempfile::tempdir().unwrap();
        let commands = prefix.path().join("bin");
        let error = || Installation::find(commands.as_os_str()).unwrap_err();
        assert!(matches!(error(), ToolError::NoValgrind));

        fs::create_dir(&commands).unwrap();
        fs::write(commands.join("valgrind"), "").unwrap();
        let expected = "valgrind is installed without pub_tool_tooliface.h: install";
        assert!(error().to_string().contains(expected), "{}", error());

        let error = find_or_build(&valgrind(), &commands.join("valgrind/cache")).unwrap_err();
        assert!(matches!(error, ToolError::Cache { .. }), "{error}");
    }
}

//! Has Clang turn an image's bitcode into PTX, as libomptarget's own JIT would before `ptxas`.
//!
//! The bitcode is linked but not yet optimised as a whole. One run of Clang optimises it to LLVM's
//! text form, and a second generates the code. The compiler is a process of its own, so an error
//! inside LLVM ends neither the program nor the simulator, and its time is never the program's.
//! The PTX is kept in the user's cache for later runs.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::debug_locations;
use crate::cache::{self, Entry};
use crate::llvm::obstacle::Obstacle;
use crate::llvm::versions::Llvm;
use crate::search_path::find_command;

/// The intrinsics that the code generator has no instructions for, and stops at. They come from
/// builtins such as the `__builtin_sin` of C++'s `sin(int)`, and libdevice has each as a function.
const LIBRARY_INTRINSICS: [&str; 22] = [
    "acos",
    "asin",
    "atan",
    "atan2",
    "cos",
    "cosh",
    "exp",
    "exp10",
    "exp2",
    "ldexp",
    "llrint",
    "llround",
    "log",
    "log10",
    "log2",
    "pow",
    "powi",
    "sin",
    "sinh",
    "tan",
    "tanh",
    "nearbyint",
];

/// The PTX for `bitcode`. `runtime` is the file of the program's libomptarget.
pub(super) fn to_ptx(bitcode: &[u8], llvm: &Llvm, runtime: &Path) -> Result<String, Obstacle> {
    let compiler = Compiler {
        program: find_clang(llvm, runtime),
        llvm,
    };
    let entry = cache_entry(&compiler.program, bitcode);
    if let Some(ptx) = entry.as_ref().and_then(Entry::read) {
        return Ok(ptx);
    }
    let ptx = compile(bitcode, &compiler)?;
    // A cache that cannot be written only costs the next run its time.
    _ = entry.map(|entry| entry.write(&ptx));
    Ok(ptx)
}

/// Where the PTX is kept. It depends on this module too, and so on the running executable.
fn cache_entry(clang: &Path, bitcode: &[u8]) -> Option<Entry> {
    let programs = [clang, Path::new("/proc/self/exe")];
    Entry::new(cache::folder()?.join("ptx"), &programs, bitcode).ok()
}

fn compile(bitcode: &[u8], compiler: &Compiler) -> Result<String, Obstacle> {
    // Half of a run is the loading of Clang's libraries, so both start at once.
    let optimiser = compiler.start(&["-emit-llvm", "-disable-llvm-verifier"])?;
    // The executor has no branch through a table.
    let no_tables = "-min-jump-table-entries=4000000000";
    let generator = compiler.start(&["-S", "-disable-llvm-passes", "-mllvm", no_tables])?;
    let optimised = optimiser.finish(bitcode)?;
    if declared_functions(&optimised).any(|name| name == "__kmpc_target_init") {
        return Err(Obstacle::NoDeviceRuntime(compiler.llvm.major));
    }
    let optimised = with_library_calls(debug_locations::repaired(&optimised));
    let ptx = generator.finish(optimised.as_bytes())?;
    Ok(with_file_names_as_given(&ptx, &optimised))
}

/// The Clang that was installed with `runtime`, or else the one of that version in `PATH`.
fn find_clang(llvm: &Llvm, runtime: &Path) -> PathBuf {
    let name = format!("clang-{}", llvm.major);
    // The library lies in `lib`, or in a folder for its target below that.
    let prefixes = runtime.ancestors().skip(2).take(2);
    let mut candidates = prefixes.map(|prefix| prefix.join("bin").join(&name));
    candidates
        .find(|path| path.is_file())
        .or_else(|| find_command(&name, &env::var_os("PATH")?))
        .unwrap_or(name.into())
}

struct Compiler<'a> {
    program: PathBuf,
    llvm: &'a Llvm,
}

impl Compiler<'_> {
    fn start(&self, options: &[&str]) -> Result<Run<'_>, Obstacle> {
        let child = Command::new(&self.program)
            .args([
                "-cc1",
                "-triple",
                "nvptx64-nvidia-cuda",
                "-target-cpu",
                "sm_80",
            ])
            .args(["-target-feature", self.llvm.ptx_feature, "-O3", "-w"])
            .args(options)
            .args(["-o", "-", "-x", "ir", "-"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| self.cannot_run(&error))?;
        Ok(Run {
            compiler: self,
            child: Some(child),
        })
    }

    fn cannot_run(&self, error: &io::Error) -> Obstacle {
        match error.kind() {
            io::ErrorKind::NotFound => Obstacle::NoCompiler(self.llvm.major),
            _ => {
                Obstacle::DoesNotCompile(format!("cannot run {}: {error}", self.program.display()))
            }
        }
    }
}

/// A process of Clang that waits for its input. Dropping it ends the process.
struct Run<'a> {
    compiler: &'a Compiler<'a>,
    child: Option<Child>,
}

impl Run<'_> {
    /// What Clang makes of `input`.
    fn finish(mut self, input: &[u8]) -> Result<String, Obstacle> {
        let mut child = self
            .child
            .take()
            .expect("only a finished run has no process");
        // Clang reads all its input before it writes. If it ends first, its status says why.
        if let Some(mut stdin) = child.stdin.take() {
            let _ = stdin.write_all(input);
        }
        let output =
            (child.wait_with_output()).map_err(|error| self.compiler.cannot_run(&error))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let messages = String::from_utf8_lossy(&output.stderr);
        let error = messages.lines().find(|line| line.contains("error"));
        // LLVM names the nodes of its graphs by their addresses, which would not repeat.
        let words = error.unwrap_or("Clang has crashed").split(' ');
        let words = Vec::from_iter(words.filter(|word| !word.starts_with("0x")));
        Err(Obstacle::DoesNotCompile(words.join(" ")))
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// The functions that a module in LLVM's text form calls and does not define.
fn declared_functions(module: &str) -> impl Iterator<Item = &str> {
    module.lines().filter_map(declared_function)
}

fn declared_function(line: &str) -> Option<&str> {
    let (_, rest) = line.strip_prefix("declare ")?.split_once('@')?;
    rest.split('(').next()
}

/// libdevice's function for an intrinsic such as `llvm.sin.f64` or `llvm.powi.f32.i32`.
fn library_function(intrinsic: &str) -> Option<String> {
    let (name, types) = intrinsic.strip_prefix("llvm.")?.split_once('.')?;
    let suffix = match types {
        "f64" | "f64.i32" | "i64.f64" => "",
        "f32" | "f32.i32" | "i64.f32" => "f",
        _ => return None,
    };
    LIBRARY_INTRINSICS
        .contains(&name)
        .then(|| format!("__nv_{name}{suffix}"))
}

/// Turns each use of one of the [`LIBRARY_INTRINSICS`] into a call of libdevice.
fn with_library_calls(mut module: String) -> String {
    let declared = Vec::from_iter(declared_functions(&module).map(str::to_owned));
    for intrinsic in &declared {
        let Some(function) = library_function(intrinsic) else {
            continue;
        };
        if module.contains(&format!("@{function}(")) {
            let lines = module.lines();
            let others = lines.filter(|line| declared_function(line) != Some(intrinsic));
            module = Vec::from_iter(others).join("\n");
        }
        module = module.replace(&format!("@{intrinsic}("), &format!("@{function}("));
    }
    module
}

/// Drops the folder from each `.file 1 "folder" "name"` whose file the compiler was given by that
/// name alone. The lines of kernels then have the names that the lines of directives have, which
/// `module` holds as strings such as `;name;function;line;column;;`.
fn with_file_names_as_given(ptx: &str, module: &str) -> String {
    let mut text = String::with_capacity(ptx.len());
    for line in ptx.lines() {
        let is_file = line.trim_start().starts_with(".file");
        match line.split('"').collect::<Vec<_>>()[..] {
            [head, _folder, _, name, _] if is_file && module.contains(&format!("\";{name};")) => {
                text += &format!("{head}\"{name}\"");
            }
            _ => text += line,
        }
        text.push('\n');
    }
    text
}

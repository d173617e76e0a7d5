//! What micsim keeps on disk between runs, because making it again takes long.

use std::fs::{self, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, str};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

/// The files in a folder of [entries](Entry). A new entry replaces the one in its file, so the folder needs no cleaning.
const FILES: u128 = 64;
const MAX_TEXT_BYTES: usize = 16 << 20;

/// micsim's folder in the user's cache, by the XDG convention.
pub(crate) fn folder() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let usual = || Some(env::home_dir()?.join(".cache"));
    let cache = chosen.filter(|path| path.is_absolute()).or_else(usual);
    Some(cache?.join("micsim"))
}

/// The place of the text that some programs make of one input. Its file has the key, a checksum and the text.
pub(crate) struct Entry {
    folder: PathBuf,
    key: u128,
}

impl Entry {
    /// The entry in `folder` for `input`, as long as the files of the `programs` do not change.
    pub(crate) fn new(folder: PathBuf, programs: &[&Path], input: &[u8]) -> io::Result<Self> {
        let mut key = Xxh3::new();
        for program in programs {
            key.update(bytemuck::cast_slice(&identity(&fs::metadata(program)?)));
        }
        key.update(input);
        let key = key.digest128();
        Ok(Self { folder, key })
    }

    fn file(&self) -> PathBuf {
        self.folder.join((self.key % FILES).to_string())
    }

    fn header(&self, text: &[u8]) -> [u8; 32] {
        bytemuck::cast([self.key, xxh3_128(text)])
    }

    /// The text, unless the file is missing, damaged or another entry's.
    pub(crate) fn read(&self) -> Option<String> {
        let bytes = fs::read(self.file()).ok()?;
        let (header, text) = bytes.split_first_chunk()?;
        let text = Some(text).filter(|text| *header == self.header(text))?;
        Some(str::from_utf8(text).ok()?.to_owned())
    }

    /// Keeps `text` unless it is huge. Other runs see the old file or the new one.
    pub(crate) fn write(&self, text: &str) -> io::Result<()> {
        if text.len() <= MAX_TEXT_BYTES {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&self.header(text.as_bytes()))?;
            file.write_all(text.as_bytes())?;
            file.persist(self.file())?;
        }
        Ok(())
    }
}

/// Numbers of which one changes whenever a file is written or replaced.
fn identity(file: &Metadata) -> [u64; 5] {
    let changed = [file.ctime(), file.ctime_nsec()].map(i64::cast_unsigned);
    [file.dev(), file.ino(), file.len(), changed[0], changed[1]]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_only_whole_and_for_the_same_input_and_programs() {
        let scratch = tempfile::tempdir().unwrap();
        let program = scratch.path().join("compiler");
        fs::write(&program, "one").unwrap();
        let entry = |input| Entry::new(scratch.path().join("ptx"), &[&program], input).unwrap();
        assert_eq!(entry(b"a").read(), None);
        entry(b"a").write("text").unwrap();
        assert_eq!(entry(b"a").read().as_deref(), Some("text"));

        let (file, whole) = (entry(b"a").file(), fs::read(entry(b"a").file()).unwrap());
        fs::write(entry(b"b").file(), &whole).unwrap();
        assert_eq!(entry(b"b").read(), None);
        for length in 0..whole.len() {
            fs::write(&file, &whole[..length]).unwrap();
            assert_eq!(entry(b"a").read(), None);
        }

        entry(b"a").write("text").unwrap();
        fs::write(&program, "another").unwrap();
        assert_eq!(entry(b"a").read(), None);
    }

    #[test]
    fn a_folder_does_not_grow_without_end() {
        let scratch = tempfile::tempdir().unwrap();
        for input in 0..=u8::MAX {
            let entry = Entry::new(scratch.path().into(), &[], &[input]).unwrap();
            entry.write("text").unwrap();
        }
        assert!(fs::read_dir(scratch.path()).unwrap().count() as u128 <= FILES);
    }
}

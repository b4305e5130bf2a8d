//! Reads the files that a flag or a kubeconfig names.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

/// Enough for a kubeconfig with a few thousand clusters.
const LARGEST_FILE: u64 = 16 << 20;

/// The text of a file or a pipe. A byte order mark is followed, such as that of the UTF-16 which PowerShell writes.
pub(crate) fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    text_from(File::open(path)?)
}

pub(crate) fn text_from(input: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    input.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::other("it is not text in UTF-8 or UTF-16")),
    }
}

//! A thread for work that would otherwise starve the watches.

use std::{future::pending, io, thread};

use tokio::runtime::{Builder, Handle};

/// The thread lasts as long as the process.
pub fn start(name: &str) -> io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let thread = thread::Builder::new().name(name.into());
    thread.spawn(move || runtime.block_on(pending::<()>()))?;
    Ok(handle)
}

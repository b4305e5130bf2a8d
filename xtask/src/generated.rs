//! Files that are generated and committed.

use std::fs;

use anyhow::ensure;
use trimtab_lab::tools;

#[derive(clap::Args)]
pub struct Args {
    /// Write nothing, and fail if a committed file is stale
    #[arg(long)]
    check: bool,
}

/// A path from the workspace's root, and what belongs there.
pub type File = (String, String);

impl Args {
    /// Writes or checks `files`, which `cargo xtask <task>` generates.
    pub fn emit(&self, task: &str, files: &[File]) -> anyhow::Result<()> {
        for (name, content) in files {
            let path = tools::workspace().join(name);
            if fs::read_to_string(&path).is_ok_and(|committed| committed == *content) {
                continue;
            }
            ensure!(!self.check, "{name} is stale: run `cargo xtask {task}`");
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&path, content)?;
            println!("wrote {name}");
        }
        Ok(())
    }
}

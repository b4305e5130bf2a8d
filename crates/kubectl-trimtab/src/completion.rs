//! Completion as kubectl asks a plugin for it, through the script `kubectl_complete-trimtab`.

use std::ffi::OsString;

use clap::Command;

/// The first argument that the script gives.
pub const WORD: &str = "__complete";

/// One candidate to a line, and last kubectl's directive. The last of `words` is the one that is being typed.
pub fn answer(mut tree: Command, words: &[OsString]) -> String {
    tree.build();
    let words: Vec<_> = words.iter().map(|it| it.to_string_lossy()).collect();
    let (typed, before) = words
        .split_last()
        .map_or(("", &[][..]), |(last, rest)| (last, rest));
    let command = before.iter().fold(&tree, |command, word| {
        command.find_subcommand(&**word).unwrap_or(command)
    });
    let mut candidates: Vec<_> = if typed.starts_with('-') {
        let flags = command.get_arguments().filter(|it| !it.is_hide_set());
        flags
            .filter_map(|it| Some(format!("--{}", it.get_long()?)))
            .collect()
    } else {
        command
            .get_subcommands()
            .map(|it| it.get_name().to_owned())
            .collect()
    };
    candidates.retain(|it| it.starts_with(typed));
    // 0 lets the shell offer files, and 4 does not.
    let directive = if candidates.is_empty() { ":0" } else { ":4" };
    candidates.push(directive.into());
    candidates.join("\n")
}

//! `kubectl trimtab`: every controller's subcommands in one program. It never runs a controller.

mod cli;
mod completion;
mod controllers;
mod status;

use std::{env, process::ExitCode};

use trimtab_common::cli::{print, run};

use crate::controllers::Controller;

fn main() -> ExitCode {
    let args: Vec<_> = env::args_os().collect();
    if args.get(1).is_some_and(|it| it == completion::WORD) {
        print(completion::answer(cli::tree(), &args[2..]));
        return ExitCode::SUCCESS;
    }
    let mut args = cli::put_words_first(args);
    let word = args.get(1).and_then(|it| it.to_str()).unwrap_or_default();
    if word == cli::ROLLOUT {
        return Controller::MachineDeployment.run(cli::NAME, args);
    }
    let Some(controller) = Controller::named(word) else {
        return run::<cli::Cli>(cli::tree(), args);
    };
    args.remove(1);
    controller.run(&format!("{} {}", cli::NAME, controller.word()), args)
}

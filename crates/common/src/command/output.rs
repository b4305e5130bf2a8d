//! `-o text|json|yaml`.

use std::fmt;

use clap::{Args, ValueEnum};
use serde::Serialize;

use crate::{Key, cli, text::one_line};

/// The flag that chooses the form of a result.
#[derive(Args, Clone, Copy)]
#[command(about = None, long_about = None)]
pub struct Output {
    /// The form of the result
    #[arg(
        long = "output",
        short = 'o',
        value_name = "FORMAT",
        default_value = "text"
    )]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
}

impl Output {
    /// Whether a person is the reader. Otherwise standard output must hold one document and nothing else.
    pub fn is_text(self) -> bool {
        self.format == Format::Text
    }

    /// Prints `report` on standard output.
    pub fn print(self, report: &(impl Serialize + fmt::Display)) -> anyhow::Result<()> {
        let text = match self.format {
            Format::Text => report.to_string(),
            Format::Json => serde_json::to_string_pretty(report)?,
            Format::Yaml => serde_saphyr::to_string(report)?,
        };
        if !text.is_empty() {
            cli::print(text.trim_end());
        }
        Ok(())
    }
}

/// What a command has done to one object.
#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    object: Key,
    message: String,
}

impl Outcome {
    /// `message` is the whole of the text form.
    pub fn new(object: &Key, message: impl Into<String>) -> Self {
        Self {
            object: object.clone(),
            message: message.into(),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&one_line(&self.message))
    }
}

/// What a command has done to several objects.
#[derive(Serialize)]
pub struct Outcomes(pub Vec<Outcome>);

impl fmt::Display for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|it| writeln!(f, "{it}"))
    }
}

//! PromQL that must return nothing: the query for a subject, and what an answer means to a soak.

use jiff::Timestamp;
use trimtab_common::text::one_line;

use super::subject::{Stage, Subject};
use crate::model::{
    policy::CheckSpec,
    record::{Phase, Turn},
};

pub struct Check {
    pub name: String,
    pieces: Vec<Piece>,
}

enum Piece {
    Text(String),
    Variable { name: Variable, is_in_pattern: bool },
}

#[derive(Clone, Copy)]
enum Variable {
    Cluster,
    Namespace,
    Name,
}

/// Where in a query a character stands.
#[derive(Clone, Copy)]
enum Within {
    Code,
    Comment,
    String { quote: char, is_pattern: bool },
}

impl Check {
    /// A mistyped variable would match no series, so the check would always pass. It is refused.
    pub fn parse(spec: &CheckSpec) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut text = String::new();
        let mut within = Within::Code;
        let mut rest = spec.query.trim_start_matches('\u{feff}').chars();
        while let Some(next) = rest.next() {
            if let Some((word, after)) = word_at(rest.as_str()).filter(|_| next == '$') {
                match within {
                    Within::Comment => {}
                    Within::Code => return Err(format!("query: ${word} must be inside a string")),
                    Within::String { is_pattern, .. } => {
                        pieces.push(Piece::Text(std::mem::take(&mut text)));
                        pieces.push(Piece::Variable {
                            name: Variable::named(word)?,
                            is_in_pattern: is_pattern,
                        });
                        rest = after.chars();
                        continue;
                    }
                }
            }
            within = match (within, next) {
                (Within::Code, '#') => Within::Comment,
                (Within::Code, quote @ ('"' | '\'' | '`')) => Within::String {
                    quote,
                    is_pattern: text.trim_end().ends_with('~'),
                },
                (Within::Comment, '\n') => Within::Code,
                (Within::String { quote, .. }, _) if next == quote => Within::Code,
                _ => within,
            };
            text.push(next);
            if next == '\\' && matches!(within, Within::String { quote, .. } if quote != '`') {
                text.extend(rest.next());
            }
        }
        if matches!(within, Within::String { .. }) {
            return Err("query: a string has no end".into());
        }
        pieces.push(Piece::Text(text));
        Ok(Self {
            name: one_line(&spec.name),
            pieces,
        })
    }

    /// Fails for a name that could mean more than itself. Only a deployment's `clusterName` can be such.
    pub fn query_for(&self, subject: &Subject) -> Result<String, String> {
        let mut query = String::new();
        for piece in &self.pieces {
            let (name, is_in_pattern) = match piece {
                Piece::Text(text) => {
                    query.push_str(text);
                    continue;
                }
                Piece::Variable {
                    name,
                    is_in_pattern,
                } => (name, *is_in_pattern),
            };
            let value: &str = match name {
                Variable::Cluster => &subject.overview.cluster_name,
                Variable::Namespace => &subject.key.object.namespace,
                Variable::Name => &subject.key.object.name,
            };
            if !(value.chars()).all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it)) {
                return Err(format!("{value:?} is not a name"));
            }
            query.push_str(&value.replace('.', if is_in_pattern { "[.]" } else { "." }));
        }
        Ok(query)
    }
}

/// The word that follows a `$`, with or without braces, and the text after it. `$1` is PromQL's own.
fn word_at(text: &str) -> Option<(&str, &str)> {
    let (word, after) = match text.strip_prefix('{') {
        Some(inner) => inner.split_once('}')?,
        None => text.split_at(
            text.find(|it: char| !it.is_ascii_alphanumeric() && it != '_')
                .unwrap_or(text.len()),
        ),
    };
    word.starts_with(|it: char| it.is_ascii_alphabetic())
        .then_some((word, after))
}

impl Variable {
    fn named(word: &str) -> Result<Self, String> {
        match word {
            "cluster" => Ok(Self::Cluster),
            "namespace" => Ok(Self::Namespace),
            "name" => Ok(Self::Name),
            _ => Err(format!(
                "query: {word:?} is no variable: there are $cluster, $namespace and $name"
            )),
        }
    }
}

/// Takes the last answer into a soaking `turn`, and says whether its soak may end. One that has failed starts again.
pub(super) fn follow_soak(turn: &mut Turn, subject: &Subject, now: Timestamp) -> bool {
    let Phase::Soaking { finished } = &mut turn.phase else {
        return false;
    };
    match subject.checked_at(Stage::Soak) {
        None => false,
        Some(Err(why)) => {
            turn.failed_check = Some(why.clone());
            false
        }
        Some(Ok(())) => {
            if turn.failed_check.take().is_some() {
                *finished = now;
            }
            true
        }
    }
}

/// From when on a query has to look, if that is not just now: nobody may have watched a soak that is met for the first time.
pub fn unwatched_since(subject: &Subject) -> Option<Timestamp> {
    let turn = subject.record.turn.as_ref()?;
    match turn.phase {
        Phase::Soaking { finished } if turn.failed_check.is_none() => {
            Some(finished).filter(|_| subject.checked_at(Stage::Soak).is_none())
        }
        _ => None,
    }
}

//! Label selectors, in kubectl's syntax.

use std::fmt;

use trimtab_common::{
    Text,
    names::{is_label_key, is_label_value},
};

use super::{
    Labels,
    policy_resource::{Operator, SelectorSpec},
};

/// The longest selector that is parsed, in bytes.
const LONGEST: usize = 4096;

/// Requirements that must all hold. Never empty, so it never matches everything by accident.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(Vec<Requirement>);

/// A test of one label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    /// The label's key.
    pub key: Text,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    In(Vec<Text>),
    NotIn(Vec<Text>),
    Present,
    Absent,
    Above(i64),
    Below(i64),
}

/// Why a selector does not parse, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectorError(String);

impl Requirement {
    /// Whether `labels` meet it.
    pub fn matches(&self, labels: &Labels) -> bool {
        let value = labels.value_of(&self.key);
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match &self.test {
            Test::In(values) => value.is_some_and(|value| values.contains(value)),
            Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Test::Present => value.is_some(),
            Test::Absent => value.is_none(),
            Test::Above(bound) => number().is_some_and(|number| number > *bound),
            Test::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }

    /// The only values that can meet it, if they can be listed. These are what an index can look up.
    pub fn values(&self) -> Option<&[Text]> {
        if let Test::In(values) = &self.test {
            Some(values)
        } else {
            None
        }
    }
}

impl Selector {
    /// A Service's `spec.selector`; none if it is empty.
    pub fn equal_to(labels: &Labels) -> Option<Self> {
        let equal = |(key, value): &(Text, Text)| Requirement {
            key: key.clone(),
            test: Test::In(vec![value.clone()]),
        };
        Some(Self(labels.iter().map(equal).collect())).filter(|selector| !selector.0.is_empty())
    }

    /// A policy's selector.
    pub(super) fn from_spec(spec: &SelectorSpec) -> Result<Self, SelectorError> {
        let labels = spec
            .match_labels
            .iter()
            .map(|(key, value)| (key, Operator::In, std::slice::from_ref(value)));
        let expressions = spec
            .match_expressions
            .iter()
            .map(|it| (&it.key, it.operator, &it.values[..]));
        let mut requirements = Vec::new();
        for (key, operator, values) in labels.chain(expressions) {
            if !is_label_key(key) {
                return Err(SelectorError(format!("{key:?} cannot be a label's key")));
            }
            if let Some(value) = values.iter().find(|value| !is_label_value(value)) {
                return Err(SelectorError(format!(
                    "{value:?} cannot be a label's value"
                )));
            }
            let mut values: Vec<Text> = values.iter().map(|value| value.as_str().into()).collect();
            values.sort();
            values.dedup();
            let test = match (operator, values.is_empty()) {
                (Operator::In, false) => Test::In(values),
                (Operator::NotIn, false) => Test::NotIn(values),
                (Operator::Exists, true) => Test::Present,
                (Operator::DoesNotExist, true) => Test::Absent,
                _ => {
                    return Err(SelectorError(format!(
                        "the values for {key} do not suit {operator:?}"
                    )));
                }
            };
            requirements.push(Requirement {
                key: key.as_str().into(),
                test,
            });
        }
        if requirements.is_empty() {
            return Err(SelectorError(
                "it is empty, and would select every Pod".into(),
            ));
        }
        requirements.shrink_to_fit();
        Ok(Self(requirements))
    }

    /// Parses what `kubectl get -l` takes.
    pub fn parse(text: &str) -> Result<Self, SelectorError> {
        if text.len() > LONGEST {
            return Err(SelectorError(format!(
                "the selector is longer than {LONGEST} bytes"
            )));
        }
        if text.trim().is_empty() {
            return Err(SelectorError(
                "the selector is empty, and would select every Pod".into(),
            ));
        }
        let mut parser = Parser {
            whole: text,
            rest: text,
        };
        let mut requirements = vec![parser.requirement()?];
        while parser.eat(",") {
            requirements.push(parser.requirement()?);
        }
        if parser.rest.trim().is_empty() {
            Ok(Self(requirements))
        } else {
            Err(parser.expected("a comma or the end"))
        }
    }

    /// Whether `labels` meet every requirement.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    /// The requirements.
    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    /// The same selector as a Service can hold it, or the requirement that prevents that.
    pub fn as_labels(&self) -> Result<Labels, &Requirement> {
        let pair = |requirement| match Requirement::values(requirement) {
            Some([value]) => Ok((requirement.key.clone(), value.clone())),
            _ => Err(requirement),
        };
        let labels: Labels = self.0.iter().map(pair).collect::<Result<_, _>>()?;
        self.0
            .iter()
            .find(|requirement| !requirement.matches(&labels))
            .map_or(Ok(labels), Err)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |values: &[Text]| {
            values
                .iter()
                .map(|value| &**value)
                .collect::<Vec<_>>()
                .join(",")
        };
        let key = &self.key;
        match &self.test {
            Test::In(values) if values.len() == 1 => write!(f, "{key}={}", list(values)),
            Test::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", list(values)),
            Test::In(values) => write!(f, "{key} in ({})", list(values)),
            Test::NotIn(values) => write!(f, "{key} notin ({})", list(values)),
            Test::Present => write!(f, "{key}"),
            Test::Absent => write!(f, "!{key}"),
            Test::Above(bound) => write!(f, "{key}>{bound}"),
            Test::Below(bound) => write!(f, "{key}<{bound}"),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .0
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(","),
        )
    }
}

struct Parser<'a> {
    whole: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn requirement(&mut self) -> Result<Requirement, SelectorError> {
        let negated = self.eat("!");
        let key = self.word("a label key", is_label_key)?.into();
        let test = if negated {
            Test::Absent
        } else if self.eat("!=") {
            Test::NotIn(vec![self.value()?])
        } else if self.eat("==") || self.eat("=") {
            Test::In(vec![self.value()?])
        } else if self.eat(">") {
            Test::Above(self.number()?)
        } else if self.eat("<") {
            Test::Below(self.number()?)
        } else {
            let ends = self
                .rest
                .trim_start()
                .chars()
                .next()
                .is_none_or(|next| next == ',');
            match self.word("=, !=, in, notin or a comma", |word| {
                ends || matches!(word, "in" | "notin")
            })? {
                "in" => Test::In(self.set()?),
                "notin" => Test::NotIn(self.set()?),
                _ => Test::Present,
            }
        };
        Ok(Requirement { key, test })
    }

    fn set(&mut self) -> Result<Vec<Text>, SelectorError> {
        if !self.eat("(") {
            return Err(self.expected("\"(\""));
        }
        let mut values = vec![self.value()?];
        while self.eat(",") {
            values.push(self.value()?);
        }
        values.sort();
        values.dedup();
        if self.eat(")") {
            Ok(values)
        } else {
            Err(self.expected("a comma or \")\""))
        }
    }

    fn value(&mut self) -> Result<Text, SelectorError> {
        self.word("a label value", is_label_value).map(Text::from)
    }

    fn number(&mut self) -> Result<i64, SelectorError> {
        self.word("a whole number", |word| {
            is_label_value(word) && word.parse::<i64>().is_ok()
        })
        .map(|word| word.parse().unwrap_or(0))
    }

    fn word(
        &mut self,
        what: &str,
        is_valid: impl Fn(&str) -> bool,
    ) -> Result<&'a str, SelectorError> {
        self.rest = self.rest.trim_start();
        let end = self
            .rest
            .find(|c: char| c.is_whitespace() || "=!(),<>".contains(c))
            .unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        if !is_valid(word) {
            return Err(self.expected(what));
        }
        self.rest = rest;
        Ok(word)
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.rest
            .trim_start()
            .strip_prefix(symbol)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn expected(&self, what: &str) -> SelectorError {
        let rest = self.rest.trim_start();
        let column = self.whole[..self.whole.len() - rest.len()].chars().count() + 1;
        SelectorError(match rest.trim_end().chars().take(30).collect::<String>() {
            found if found.is_empty() => format!("expected {what} at the end"),
            found => format!("expected {what} at character {column}, found {found:?}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn selectors_as_people_type_them() {
        for (typed, meant) in [
            (
                "app in (web, web-canary), !quarantined\n",
                "app in (web,web-canary),!quarantined",
            ),
            (" app == web ,\r\n  tier != db", "app=web,tier!=db"),
            (
                "example.com/a notin(x,y),b,c=,n>3,n<9",
                "example.com/a notin (x,y),b,c=,n>3,n<9",
            ),
            ("in in (in)", "in=in"),
        ] {
            assert_eq!(Selector::parse(typed).unwrap().to_string(), meant);
        }
    }

    #[test]
    fn a_fault_is_pointed_at() {
        for (typed, message) in [
            (" \n", "the selector is empty, and would select every Pod"),
            ("app in (web", "expected a comma or \")\" at the end"),
            ("app=web,", "expected a label key at the end"),
            (
                "app: web",
                "expected a label key at character 1, found \"app: web\"",
            ),
            (
                "app web",
                "expected =, !=, in, notin or a comma at character 5, found \"web\"",
            ),
            (
                "app=“web”",
                "expected a label value at character 5, found \"“web”\"",
            ),
            (
                "app=web\ntier=db",
                "expected a comma or the end at character 9, found \"tier=db\"",
            ),
            (&"a,".repeat(3000), "the selector is longer than 4096 bytes"),
        ] {
            assert_eq!(Selector::parse(typed).unwrap_err().to_string(), message);
        }
    }

    #[test]
    fn only_equalities_fit_a_service() {
        let fit = |text| {
            Selector::parse(text)
                .unwrap()
                .as_labels()
                .map_err(ToString::to_string)
        };
        assert_eq!(
            fit("a=1,b in (2)"),
            Ok([("a", "1"), ("b", "2")].into_iter().collect())
        );
        assert_eq!(fit("a=1,!b"), Err("!b".into()));
        assert_eq!(fit("a=1,a=2"), Err("a=2".into()));
    }

    proptest! {
        #![proptest_config(trimtab_lab::seeded(2000))]

        #[test]
        fn whatever_parses_prints_as_the_same_selector(text in "(a|b1|in|notin|é|[ ,=!()<>/]){0,9}") {
            if let Ok(selector) = Selector::parse(&text) {
                prop_assert_eq!(Selector::parse(&selector.to_string()), Ok(selector));
            }
        }
    }
}

//! `-n`, `-A`, and the ways to name one object.

use std::str::FromStr;

use clap::Args;

use crate::{Key, cli};

/// kubectl's two flags.
#[derive(Args, Clone, Default)]
#[command(about = None, long_about = None)]
pub struct Namespaces {
    /// Look only at this namespace
    #[arg(long, short, value_name = "NAME", value_parser = cli::namespace)]
    pub namespace: Option<String>,

    /// Look at every namespace, whatever --namespace says
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
}

impl Namespaces {
    /// The namespace to look at, where "" stands for all.
    pub fn or<'a>(&'a self, default: &'a str) -> &'a str {
        if self.all_namespaces {
            ""
        } else {
            self.namespace.as_deref().unwrap_or(default)
        }
    }

    /// The one object that `name` means, given the spellings of its kind and the context's namespace.
    pub fn key(&self, name: &ObjectName, kinds: &[&str], default: &str) -> anyhow::Result<Key> {
        anyhow::ensure!(
            !self.all_namespaces,
            "a name belongs to one namespace: use -n in place of -A"
        );
        Ok(name.key(kinds, self.or(default)))
    }
}

/// `NAME`, `NAMESPACE/NAME` or `KIND/NAME`, as it was typed.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectName {
    prefix: Option<String>,
    name: String,
}

impl FromStr for ObjectName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Vec<_> = text.trim().split('/').collect();
        let (prefix, name) = match parts[..] {
            [name] if !name.is_empty() => (None, name),
            [prefix, name] if !prefix.is_empty() && !name.is_empty() => (Some(prefix), name),
            _ => return Err("expected NAME, NAMESPACE/NAME or KIND/NAME"),
        };
        Ok(Self {
            prefix: prefix.map(String::from),
            name: name.into(),
        })
    }
}

impl ObjectName {
    fn key(&self, kinds: &[&str], namespace: &str) -> Key {
        match &self.prefix {
            Some(prefix) if !kinds.iter().any(|kind| kind.eq_ignore_ascii_case(prefix)) => {
                Key::new(prefix, &self.name)
            }
            _ => Key::new(namespace, &self.name),
        }
    }

    /// The object that is meant if the prefix is a namespace, even one that is spelt like a kind.
    pub fn in_prefixed_namespace(&self) -> Option<Key> {
        Some(Key::new(self.prefix.as_ref()?, &self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_is_a_namespace_unless_it_spells_the_kind() {
        for (typed, meant) in [
            ("web", "own/web"),
            (" shop/web\n", "shop/web"),
            ("svc/web", "own/web"),
            ("Service/web", "own/web"),
        ] {
            let name: ObjectName = typed.parse().unwrap();
            assert_eq!(name.key(&["svc", "service"], "own").to_string(), meant);
        }
    }

    #[test]
    fn a_name_is_not_looked_for_in_all_namespaces() {
        let flags = Namespaces {
            namespace: None,
            all_namespaces: true,
        };
        assert!(flags.key(&"web".parse().unwrap(), &["svc"], "own").is_err());
    }

    #[test]
    fn a_name_has_at_most_two_parts_and_none_is_empty() {
        for typed in ["", "/web", "shop/", "shop/svc/web"] {
            assert!(typed.parse::<ObjectName>().is_err(), "{typed:?}");
        }
    }
}

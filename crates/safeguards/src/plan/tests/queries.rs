//! The variables in a check's query.

use trimtab_common::Key;

use super::fleet::Fleet;
use crate::{model::policy::CheckSpec, plan::checks::Check};

fn fill(query: &str, cluster: &str) -> Result<String, String> {
    let mut subject = Fleet::new(1, serde_json::json!({})).subject(0);
    subject.key.object = Key::new("ns", "a.b");
    subject.overview.cluster_name = cluster.into();
    let spec = CheckSpec {
        name: "n".into(),
        query: query.into(),
    };
    Check::parse(&spec)?.query_for(&subject)
}

#[test]
fn a_name_stays_text() {
    for (query, expected) in [
        (
            r#"up{c="$cluster", n='$namespace/${name}x'}"#,
            r#"up{c="c", n='ns/a.bx'}"#,
        ),
        (
            r#"up{a=~ "$name-.*$", b!~`$name`, c="$name"}"#,
            r#"up{a=~ "a[.]b-.*$", b!~`a[.]b`, c="a.b"}"#,
        ),
        (
            r#"label_replace(up, "a", "$1${2}", "b", "\"$name")"#,
            r#"label_replace(up, "a", "$1${2}", "b", "\"a.b")"#,
        ),
        (
            "\u{feff}up # it's $5, or $other\r\n== 0",
            "up # it's $5, or $other\r\n== 0",
        ),
    ] {
        assert_eq!(fill(query, "c").as_deref(), Ok(expected));
    }
}

#[test]
fn what_would_always_pass_or_mean_something_else_is_refused() {
    for (query, cluster, cause) in [
        (r#"up{c="$Cluster"}"#, "c", "is no variable"),
        (r#"up{c="${names}"}"#, "c", "is no variable"),
        ("up{c=$cluster}", "c", "inside a string"),
        (r#"up{c="$cluster}"#, "c", "has no end"),
        (
            r#"up{c="$cluster"}"#,
            r#"c"} or vector(1) #"#,
            "is not a name",
        ),
    ] {
        assert!(fill(query, cluster).unwrap_err().contains(cause), "{query}");
    }
}

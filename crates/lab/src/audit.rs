//! The API servers' audit logs, which say what each user has asked for.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::text;

/// The lab's own requests and the servers' are many, and no test asks about them.
const UNAUDITED: [&str; 2] = ["admin", "system:apiserver"];

/// One request from the audit log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the fields are the audit log's")]
pub struct Request {
    pub verb: String,
    pub group: String,
    /// With its subresource, as RBAC writes it; or the URL of a request that has no resource.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub code: u64,
}

impl Request {
    /// Whether it only reads.
    pub fn is_read(&self) -> bool {
        ["get", "list", "watch"].contains(&&*self.verb)
    }

    /// Whether it tries to change something other than a Lease or an Event.
    pub fn is_write(&self) -> bool {
        !self.is_read()
            && !["leases", "events", "selfsubjectaccessreviews"].contains(&&*self.resource)
    }

    fn from_entry(entry: &Value) -> Option<Self> {
        // A watch is logged when it starts, and again when it ends.
        if (entry["verb"] == "watch") != (entry["stage"] == "ResponseStarted") {
            return None;
        }
        let field = |name: &str| text(&entry["objectRef"][name]).to_owned();
        let resource = match (field("resource"), field("subresource")) {
            (resource, _) if resource.is_empty() => text(&entry["requestURI"]).to_owned(),
            (resource, part) if part.is_empty() => resource,
            (resource, part) => format!("{resource}/{part}"),
        };
        Some(Self {
            verb: text(&entry["verb"]).to_owned(),
            group: field("apiGroup"),
            resource,
            namespace: field("namespace"),
            name: field("name"),
            code: entry["responseStatus"]["code"].as_u64().unwrap_or(0),
        })
    }
}

/// The content of `--audit-policy-file`.
pub(crate) fn policy() -> Value {
    json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [
        { "level": "None", "users": UNAUDITED },
        { "level": "Metadata" },
    ]})
}

/// Reads each log once for each user, since tests poll logs that grow to many megabytes.
#[derive(Default)]
pub(crate) struct Reader(Mutex<HashMap<(PathBuf, String), Progress>>);

#[derive(Default)]
struct Progress {
    offset: u64,
    requests: Vec<Request>,
}

impl Reader {
    /// Every request of `user` in `log`.
    pub fn requests(&self, log: &Path, user: &str) -> Vec<Request> {
        assert!(!UNAUDITED.contains(&user), "{user} is not audited");
        let mut all = self.0.lock();
        let progress = all.entry((log.into(), user.into())).or_default();
        let mut file = BufReader::new(File::open(log).expect("an audit log"));
        file.seek(SeekFrom::Start(progress.offset))
            .expect("an audit log");
        let needle = format!(r#""username":"{user}""#);
        let mut line = String::new();
        // A line without its end is still being written.
        while file.read_line(&mut line).is_ok() && line.ends_with('\n') {
            progress.offset += line.len() as u64;
            // A server that is killed may leave half a line.
            if line.contains(&needle)
                && let Ok(entry) = serde_json::from_str(&line)
            {
                progress.requests.extend(Request::from_entry(&entry));
            }
            line.clear();
        }
        progress.requests.clone()
    }
}

//! Keeps `kube-system/extension-apiserver-authentication`, and follows the CA files.

use std::{collections::BTreeMap, fs, path::PathBuf, time::Duration};

use anyhow::{Context as _, ensure};
use serde_json::{Value, json};
use tracing::warn;
use trimtab_common::{Write, Writer, write::Body};

use super::{context::Context, key::ReconcileKey};
use crate::{
    model::collections::{AUTHENTICATION, CONFIG_MAPS},
    plan::{
        authentication,
        authentication::{Certificate, Trust},
    },
};

/// Reading beats watching here: a mounted Secret changes by a swap of symbolic links.
const FILE_PERIOD: Duration = Duration::from_secs(1);
/// A ConfigMap holds no more.
const LARGEST_FILE: u64 = 1 << 20;

/// What to publish, by the ConfigMap's keys. Each key is also the name of the flag that gives its value.
pub struct TrustSettings {
    pub files: Vec<(&'static str, PathBuf)>,
    pub lists: BTreeMap<&'static str, Vec<String>>,
}

/// The settings, with the last good content of their files.
pub struct TrustFiles {
    files: Vec<CaFile>,
    lists: BTreeMap<&'static str, Vec<String>>,
}

struct CaFile {
    /// Both the flag's name and the ConfigMap's key.
    key: &'static str,
    path: PathBuf,
    /// The last text or error, so that each is reported once.
    last_read: Result<String, String>,
    certificates: Vec<Certificate>,
}

impl TrustFiles {
    /// None if the settings give no CA.
    pub fn load(settings: TrustSettings) -> anyhow::Result<Option<Self>> {
        let mut files = Vec::new();
        for (key, path) in settings.files {
            let mut file = CaFile {
                key,
                path,
                last_read: Err(String::new()),
                certificates: Vec::new(),
            };
            file.refresh()?;
            files.push(file);
        }
        if files.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self {
            files,
            lists: settings.lists,
        }))
    }

    pub(super) fn current(&self) -> Trust {
        Trust {
            bundles: self
                .files
                .iter()
                .map(|file| (file.key, file.certificates.clone()))
                .collect(),
            lists: self.lists.clone(),
        }
    }
}

impl CaFile {
    /// Reads the file again, and says whether it has changed. On an error the last certificates stay.
    fn refresh(&mut self) -> anyhow::Result<bool> {
        let read = self.read().map_err(|error| error.to_string());
        if read == self.last_read {
            return Ok(false);
        }
        self.last_read.clone_from(&read);
        let source = format!("--{} {}", self.key, self.path.display());
        let blocks = authentication::blocks(
            &read
                .map_err(anyhow::Error::msg)
                .with_context(|| source.clone())?,
        );
        let valid: Vec<_> = blocks
            .iter()
            .flatten()
            .filter(|it| authentication::expiry(it).is_some())
            .cloned()
            .collect();
        ensure!(!valid.is_empty(), "{source}: it holds no PEM certificate");
        if valid.len() < blocks.len() {
            warn!(
                "{source}: skipping {} malformed certificates",
                blocks.len() - valid.len()
            );
        }
        self.certificates = valid;
        Ok(true)
    }

    fn read(&self) -> anyhow::Result<String> {
        let metadata = fs::metadata(&self.path)?;
        ensure!(
            metadata.is_file() && metadata.len() <= LARGEST_FILE,
            "it is not a file of at most 1 MiB"
        );
        Ok(String::from_utf8_lossy(&fs::read(&self.path)?).into_owned())
    }
}

pub(super) async fn follow_files(context: Context, mut trust: TrustFiles) {
    loop {
        tokio::time::sleep(FILE_PERIOD).await;
        let refresh = |file: &mut CaFile| {
            file.refresh()
                .inspect_err(|error| warn!("{error:#}; keeping its last certificates"))
        };
        if trust
            .files
            .iter_mut()
            .map(refresh)
            .filter(|changed| matches!(changed, Ok(true)))
            .count()
            > 0
        {
            context.state.lock().trust = trust.current();
            context.queue.add(ReconcileKey::Authentication);
        }
    }
}

pub(super) async fn reconcile_authentication(
    context: &Context,
    writer: &Writer,
) -> anyhow::Result<()> {
    let (stored, trust) = {
        let state = context.state.lock();
        (
            state.config_map.0.get(&AUTHENTICATION).cloned(),
            state.trust.clone(),
        )
    };
    let data = stored
        .as_ref()
        .and_then(|it| serde_json::from_value(it["data"].clone()).ok())
        .unwrap_or_default();
    let merge = authentication::merge(&data, &trust, jiff::Timestamp::now());
    merge
        .warnings
        .iter()
        .for_each(|warning| warn!("ConfigMap {}: {warning}", *AUTHENTICATION));
    if merge.changes.is_empty() {
        return Ok(());
    }
    let write = if let Some(stored) = stored {
        let mut object = Value::clone(&stored);
        let keys = merge.changes.keys().copied().collect::<Vec<_>>();
        merge
            .changes
            .into_iter()
            .for_each(|(key, value)| object["data"][key] = value.into());
        Write::update(
            &CONFIG_MAPS,
            &AUTHENTICATION,
            Body::Json(object),
            format!("merging {}", keys.join(", ")),
        )
    } else {
        let object = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": *AUTHENTICATION, "data": merge.changes });
        Write::create(
            &CONFIG_MAPS,
            &AUTHENTICATION,
            Body::Json(object),
            "it is missing",
        )
    };
    Ok(writer.write(write).await?)
}

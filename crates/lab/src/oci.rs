//! Packs files into a container image, with no container engine.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// An image for one kind of machine.
pub struct Platform {
    /// Its configuration, less `rootfs`.
    pub config: Value,
    /// Its one layer, as a tar.
    pub layer: Vec<u8>,
}

/// The blobs of a layout, each with its path.
#[derive(Default)]
struct Blobs(Vec<(String, Vec<u8>)>);

impl Blobs {
    /// Returns its descriptor.
    fn add(&mut self, kind: &str, blob: Vec<u8>) -> Value {
        let entry =
            json!({ "mediaType": media_type(kind), "digest": digest(&blob), "size": blob.len() });
        self.0.push((blob_path(&entry), blob));
        entry
    }
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

fn digest(blob: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(blob))
}

fn blob_path(descriptor: &Value) -> String {
    format!(
        "blobs/{}",
        crate::text(&descriptor["digest"]).replace(':', "/")
    )
}

fn index_of(manifests: &[Value]) -> Vec<u8> {
    let index = json!({ "schemaVersion": 2, "mediaType": media_type("index.v1+json"), "manifests": manifests });
    index.to_string().into_bytes()
}

/// An OCI layout whose tag names the one platform, or an index of several. Docker's `manifest.json` is beside it, as
/// `docker save` writes, and has the first.
pub fn image(tag: &str, platforms: &[Platform]) -> anyhow::Result<Vec<u8>> {
    let mut blobs = Blobs::default();
    let mut manifests = Vec::new();
    let mut for_docker = None;
    for Platform { config, layer } in platforms {
        let mut config = config.clone();
        config["rootfs"] = json!({ "type": "layers", "diff_ids": [digest(layer)] });
        let platform = json!({ "os": config["os"], "architecture": config["architecture"] });
        let layer = blobs.add("layer.v1.tar+gzip", gzip(layer)?);
        let config = blobs.add("config.v1+json", serde_json::to_vec(&config)?);
        for_docker.get_or_insert_with(|| {
            json!([{ "Config": blob_path(&config), "RepoTags": [tag], "Layers": [blob_path(&layer)] }]).to_string()
        });
        let manifest = json!({ "schemaVersion": 2, "mediaType": media_type("manifest.v1+json"), "config": config, "layers": [layer] });
        let mut entry = blobs.add("manifest.v1+json", serde_json::to_vec(&manifest)?);
        entry["platform"] = platform;
        manifests.push(entry);
    }
    let mut tagged = match &manifests[..] {
        [only] => only.clone(),
        several => blobs.add("index.v1+json", index_of(several)),
    };
    let version = tag.rsplit(':').next();
    tagged["annotations"] =
        json!({ "io.containerd.image.name": tag, "org.opencontainers.image.ref.name": version });
    let index = index_of(&[tagged]);
    let for_docker = for_docker.unwrap_or_default();
    let mut entries = vec![("blobs/", &[][..], 0o755), ("blobs/sha256/", &[], 0o755)];
    entries.extend(blobs.0.iter().map(|(path, blob)| (&**path, &**blob, 0o644)));
    entries.extend([
        ("index.json", &index[..], 0o644),
        ("manifest.json", for_docker.as_bytes(), 0o644),
        ("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#, 0o644),
    ]);
    archive(&entries)
}

/// It holds no time and no name, so the same bytes always give the same.
pub fn gzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    encoder.finish()
}

/// A tar of paths, contents and modes, all root's and from 1970. A path that ends in `/` is a folder.
pub fn archive(entries: &[(&str, &[u8], u32)]) -> anyhow::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(path, content, mode) in entries {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(if path.ends_with('/') {
            tar::EntryType::Directory
        } else {
            tar::EntryType::Regular
        });
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        builder.append_data(&mut header, path, content)?;
    }
    Ok(builder.into_inner()?)
}

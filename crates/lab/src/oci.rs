//! Packs files into a container image, with no container engine.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// An OCI layout with Docker's `manifest.json` beside it, as `docker save` writes, so both kinds of tool load it.
pub fn image(tag: &str, mut config: Value, layer: &[u8]) -> anyhow::Result<Vec<u8>> {
    let hash = |blob: &[u8]| format!("{:x}", Sha256::digest(blob));
    let path = |blob: &[u8]| format!("blobs/sha256/{}", hash(blob));
    let media_type = |kind: &str| format!("application/vnd.oci.image.{kind}");
    let descriptor = |kind: &str, blob: &[u8]| json!({ "mediaType": media_type(kind), "digest": format!("sha256:{}", hash(blob)), "size": blob.len() });

    let layer_entry = descriptor("layer.v1.tar", layer);
    config["rootfs"] = json!({ "type": "layers", "diff_ids": [layer_entry["digest"]] });
    let platform = json!({ "os": config["os"], "architecture": config["architecture"] });
    let config = serde_json::to_vec(&config)?;
    let manifest = serde_json::to_vec(&json!({
        "schemaVersion": 2,
        "mediaType": media_type("manifest.v1+json"),
        "config": descriptor("config.v1+json", &config),
        "layers": [layer_entry],
    }))?;
    let version = tag.rsplit(':').next();
    let mut entry = descriptor("manifest.v1+json", &manifest);
    entry["platform"] = platform;
    entry["annotations"] =
        json!({ "io.containerd.image.name": tag, "org.opencontainers.image.ref.name": version });
    let index = json!({ "schemaVersion": 2, "mediaType": media_type("index.v1+json"), "manifests": [entry] });
    let for_docker =
        json!([{ "Config": path(&config), "RepoTags": [tag], "Layers": [path(layer)] }]);
    archive(&[
        ("blobs/", &[], 0o755),
        ("blobs/sha256/", &[], 0o755),
        (&path(layer), layer, 0o644),
        (&path(&config), &config, 0o644),
        (&path(&manifest), &manifest, 0o644),
        ("index.json", index.to_string().as_bytes(), 0o644),
        ("manifest.json", for_docker.to_string().as_bytes(), 0o644),
        ("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#, 0o644),
    ])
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

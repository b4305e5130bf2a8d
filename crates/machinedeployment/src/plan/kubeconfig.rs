//! Which kubeconfigs of workload clusters are used, and which are renewed.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::config::{AuthInfo, Kubeconfig};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

use trimtab_common::manifests;

use crate::model::owners;

pub const SECRET_TYPE: &str = "cluster.x-k8s.io/secret";
pub const ADMIN_USER: &str = "kubernetes-admin";
pub const ADMIN_GROUP: &str = "system:masters";

/// A kubeconfig that was made from a Cluster's authority, by Trimtab or by Cluster API's manager.
pub struct Generated {
    pub kubeconfig: Value,
    pub certificate: CertificateDer<'static>,
    /// Half way through the certificate's life, which leaves months to mend a renewal that fails.
    pub renew_at: Timestamp,
}

impl Generated {
    /// None for a Secret that a user has supplied. Theirs is not owned by the Cluster, or is for somebody else.
    pub fn read(secret: &Secret) -> Option<Self> {
        let is_owned = owners::all(&secret.metadata).any(|owner| owner.kind == "Cluster");
        if !is_owned || secret.type_.as_deref() != Some(SECRET_TYPE) {
            return None;
        }
        let text = str::from_utf8(&secret.data.as_ref()?.get("value")?.0).ok()?;
        let kubeconfig = manifests::parse(text).ok()?.pop()?;
        let [only] = &kubeconfig["users"].as_array()?[..] else {
            return None;
        };
        let encoded = only["user"]["client-certificate-data"].as_str()?;
        let certificate =
            CertificateDer::from_pem_slice(&BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&certificate).ok()?;
        let user = parsed.subject().iter_common_name().next()?.as_str().ok()?;
        let group = parsed.subject().iter_organization().next()?.as_str().ok()?;
        if user != ADMIN_USER || group != ADMIN_GROUP {
            return None;
        }
        let from = parsed.validity().not_before.timestamp();
        let until = parsed.validity().not_after.timestamp();
        Some(Self {
            renew_at: Timestamp::from_second(from.midpoint(until)).ok()?,
            kubeconfig,
            certificate,
        })
    }
}

/// Whoever can write the Secret must not get to run a program, or read a file, as this process.
pub fn is_inline(kubeconfig: &Kubeconfig) -> bool {
    let reaches_out = |user: &AuthInfo| {
        let paths = [&user.token_file, &user.client_certificate, &user.client_key];
        user.exec.is_some()
            || user.auth_provider.is_some()
            || paths.iter().any(|path| path.is_some())
    };
    let mut users = kubeconfig
        .auth_infos
        .iter()
        .filter_map(|it| it.auth_info.as_ref());
    let mut clusters = kubeconfig
        .clusters
        .iter()
        .filter_map(|it| it.cluster.as_ref());
    !users.any(reaches_out) && clusters.all(|it| it.certificate_authority.is_none())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;
    use trimtab_lab::{merged, pki::Authority, provider::kubeconfig_secret};

    use super::*;
    use crate::plan::tests::parse;

    #[test]
    fn only_the_clusters_own_administrator_is_renewed_and_at_half_life() {
        let authority = Authority::new("kubernetes");
        let read = |user, group, patch| {
            let identity = authority.issue_for(user, group, Duration::ZERO);
            let data = BASE64_STANDARD.encode(identity.certificate);
            let kubeconfig = format!("users: [{{user: {{client-certificate-data: {data}}}}}]");
            let owner = json!({ "apiVersion": "v", "kind": "Cluster", "name": "c", "uid": "1" });
            let marks = json!({ "type": SECRET_TYPE, "metadata": { "ownerReferences": [owner] } });
            let secret = merged(kubeconfig_secret(kubeconfig.as_bytes()), marks);
            Generated::read(&parse(merged(secret, patch))).map(|it| it.renew_at)
        };
        // The lab's certificates begin in 1975.
        let start: Timestamp = "1975-01-01T00:00:00Z".parse().unwrap();
        let middle = start.as_second().midpoint(Timestamp::now().as_second());
        let renew_at = read(ADMIN_USER, ADMIN_GROUP, json!({})).unwrap();
        assert!((renew_at.as_second() - middle).abs() < 600, "{renew_at}");

        let unowned = json!({ "metadata": { "ownerReferences": null } });
        for (user, group, patch) in [
            ("trimtab", ADMIN_GROUP, json!({})),
            (ADMIN_USER, "kubeadm:cluster-admins", json!({})),
            (ADMIN_USER, ADMIN_GROUP, json!({ "type": "Opaque" })),
            (ADMIN_USER, ADMIN_GROUP, unowned),
            (
                ADMIN_USER,
                ADMIN_GROUP,
                json!({ "data": { "value": "AAEC" } }),
            ),
        ] {
            assert_eq!(
                read(user, group, patch.clone()),
                None,
                "{user} {group} {patch}"
            );
        }
    }

    #[test]
    fn a_kubeconfig_that_names_a_program_or_a_file_is_refused() {
        for (yaml, expected) in [
            ("users: [{name: u, user: {token: t}}]", true),
            ("users: [{name: u, user: {tokenFile: /t}}]", false),
            ("users: [{name: u, user: {client-key: /k}}]", false),
            ("users: [{name: u, user: {exec: {command: sh}}}]", false),
            (
                "clusters: [{name: c, cluster: {certificate-authority: /ca}}]",
                false,
            ),
        ] {
            assert_eq!(
                is_inline(&Kubeconfig::from_yaml(yaml).unwrap()),
                expected,
                "{yaml}"
            );
        }
    }
}

//! Which kubeconfigs of workload clusters are used.

use kube::config::{AuthInfo, Kubeconfig};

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
    use super::*;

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

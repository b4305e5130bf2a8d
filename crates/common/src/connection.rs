//! Which API servers to talk to, and with whose credentials.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use crate::{
    cli::SharedArgs,
    client::{Api, ServerUrl},
};

/// The outcome of weighing flags, variables, the kubeconfig and the Pod's service account.
pub struct Connection {
    /// In order of preference; never empty.
    pub servers: Vec<ServerUrl>,
    /// What named the servers.
    pub named_by: String,
    /// What supplied the credentials.
    pub credentials_from: String,
    /// The credentials, the CA and the client's namespace.
    pub config: Config,
}

impl Connection {
    /// Applies the precedence: flag, variable, kubeconfig, service account.
    pub async fn resolve(args: &SharedArgs) -> anyhow::Result<Self> {
        let paths = kubeconfig_paths(args);
        let (config, credentials_from) = if paths.is_empty() {
            (
                service_account(args)?,
                "the Pod's service account".to_owned(),
            )
        } else {
            let names: Vec<_> = paths
                .iter()
                .map(|path| path.display().to_string())
                .collect();
            let origin = format!("kubeconfig {}", names.join(":"));
            (
                load(&paths, args.context.clone())
                    .await
                    .with_context(|| origin.clone())?,
                origin,
            )
        };
        let (servers, named_by) = if args.api_server.is_empty() {
            let server = config
                .cluster_url
                .to_string()
                .parse()
                .map_err(|why| anyhow!("server: {why}"));
            (
                vec![server.with_context(|| credentials_from.clone())?],
                credentials_from.clone(),
            )
        } else if env::args_os().any(|arg| arg.as_encoded_bytes().starts_with(b"--api-server")) {
            (args.api_server.clone(), "--api-server".to_owned())
        } else {
            (args.api_server.clone(), "TRIMTAB_API_SERVER".to_owned())
        };
        Ok(Self {
            servers,
            named_by,
            credentials_from,
            config,
        })
    }

    /// A client that has sent nothing yet.
    pub fn client(&self, agent: &str) -> anyhow::Result<Api> {
        Api::new(self.config.clone(), &self.servers, agent)
            .with_context(|| self.credentials_from.clone())
    }
}

/// A client for a subcommand, which fails at once where a controller would wait.
pub async fn connect(args: &SharedArgs, agent: &str) -> anyhow::Result<Api> {
    let connection = Connection::resolve(args).await?;
    let api = connection.client(agent)?;
    if let Err(failures) = api.find_ready_server().await {
        let failures: Vec<_> = failures
            .iter()
            .map(|(server, why)| format!("{server}: {why}"))
            .collect();
        bail!(
            "no API server named by {} is ready: {}",
            connection.named_by,
            failures.join("; ")
        );
    }
    Ok(api)
}

fn kubeconfig_paths(args: &SharedArgs) -> Vec<PathBuf> {
    if let Some(path) = &args.kubeconfig {
        return vec![path.clone()];
    }
    if let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        let listed: Vec<_> = env::split_paths(&list)
            .filter(|path| path != Path::new(""))
            .collect();
        // As kubectl, pass over missing files. If all are missing, reading them gives the error.
        let present: Vec<_> = listed
            .iter()
            .filter(|path| path.exists())
            .cloned()
            .collect();
        return if present.is_empty() { listed } else { present };
    }
    env::home_dir()
        .map(|home| home.join(".kube/config"))
        .filter(|path| path.exists())
        .into_iter()
        .collect()
}

fn service_account(args: &SharedArgs) -> anyhow::Result<Config> {
    if let Some(context) = &args.context {
        bail!("--context {context:?} needs a kubeconfig, and none was found");
    }
    // The second form needs no KUBERNETES_SERVICE_HOST; its address is replaced anyway.
    let config = if args.api_server.is_empty() {
        Config::incluster()
    } else {
        Config::incluster_dns()
    };
    config.map_err(|error| {
        anyhow!(
            "no --kubeconfig, KUBECONFIG or ~/.kube/config, and no Pod service account: {error}"
        )
    })
}

async fn load(paths: &[PathBuf], context: Option<String>) -> anyhow::Result<Config> {
    let mut merged = Kubeconfig::default();
    for path in paths {
        let next = Kubeconfig::read_from(path).map_err(|error| redacted(&error))?;
        merged = merged.merge(next).map_err(|error| redacted(&error))?;
    }
    from_kubeconfig(merged, context).await
}

/// The settings of one context of `kubeconfig`.
pub async fn from_kubeconfig(
    kubeconfig: Kubeconfig,
    context: Option<String>,
) -> anyhow::Result<Config> {
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(|error| redacted(&error))?;
    if config.accept_invalid_certs {
        bail!("insecure-skip-tls-verify is not supported: give certificate-authority instead");
    }
    Ok(config)
}

/// A kubeconfig error without the lines of the file that the parser quotes: they may hold credentials.
pub fn redacted(error: &kube::config::KubeconfigError) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

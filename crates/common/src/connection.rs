//! Which API servers to talk to, and with whose credentials.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::{
    cli::SharedArgs,
    client::{Api, ServerUrl},
};

/// How often a running controller reads its kubeconfig again.
const RELOAD_PERIOD: Duration = Duration::from_secs(5);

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

/// Gives `api` the credentials and the CA of the kubeconfig whenever they differ from `in_use`. For ever.
pub(crate) async fn follow_kubeconfig(args: SharedArgs, api: Api, in_use: Config) {
    let paths = kubeconfig_paths(&args);
    if paths.is_empty() {
        return;
    }
    let secrets = |config: &Config| (json!(config.auth_info), config.root_cert.clone());
    let mut known = secrets(&in_use);
    loop {
        tokio::time::sleep(RELOAD_PERIOD).await;
        let outcome = load(&paths, args.context.clone()).await.and_then(|config| {
            // A person's `kubectl config use-context` must not send this server another cluster's credentials.
            anyhow::ensure!(
                config.cluster_url == in_use.cluster_url || !args.api_server.is_empty(),
                "it names another server now, which takes a restart"
            );
            if secrets(&config) != known {
                api.replace_credentials(&config)
                    .map_err(anyhow::Error::msg)?;
                known = secrets(&config);
                info!("the kubeconfig has changed: using its new credentials");
            }
            Ok(())
        });
        if let Err(error) = outcome
            && let Some(count) = crate::log::admit("kubeconfig")
        {
            warn!("keeping the credentials in use, and not the kubeconfig's: {error:#}{count}");
        }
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
        merged = merged
            .merge(tidied(&next)?)
            .map_err(|error| redacted(&error))?;
    }
    from_kubeconfig(merged, context).await
}

/// The settings of one context of `kubeconfig`.
pub async fn from_kubeconfig(
    kubeconfig: Kubeconfig,
    context: Option<String>,
) -> anyhow::Result<Config> {
    let kubeconfig = tidied(&kubeconfig)?;
    let name = context.as_ref().or(kubeconfig.current_context.as_ref());
    let cluster = kubeconfig
        .contexts
        .iter()
        .find(|it| Some(&it.name) == name)
        .and_then(|it| Some(&it.context.as_ref()?.cluster));
    let proxy = kubeconfig
        .clusters
        .iter()
        .find(|it| Some(&it.name) == cluster)
        .and_then(|it| it.cluster.as_ref()?.proxy_url.clone());
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(|error| redacted(&error))?;
    // kube lets `NO_PROXY` overrule a `proxy-url`, and kubectl does not.
    if let Some(proxy) = proxy {
        let url: http::Uri = proxy.parse().context("proxy-url")?;
        anyhow::ensure!(
            matches!(
                url.scheme_str(),
                Some("http" | "https" | "socks5" | "socks5h")
            ),
            "proxy-url must be http, https or socks5"
        );
        config.proxy_url = Some(url);
    }
    if config.accept_invalid_certs {
        bail!("insecure-skip-tls-verify is not supported: give certificate-authority instead");
    }
    Ok(config)
}

/// `kubeconfig` as kubectl reads it: an empty field is unset, and base64 may be wrapped over lines.
fn tidied(kubeconfig: &Kubeconfig) -> anyhow::Result<Kubeconfig> {
    const PATHS: [&str; 4] = [
        "certificate-authority",
        "client-certificate",
        "client-key",
        "tokenFile",
    ];
    fn tidy(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(tidy),
            Value::Object(fields) => fields.retain(|name, field| {
                match field {
                    Value::String(text) if name.ends_with("-data") => {
                        text.retain(|it| !it.is_ascii_whitespace());
                    }
                    // kube has resolved an empty path against the kubeconfig's folder.
                    Value::String(path) if PATHS.contains(&&**name) && path.ends_with('/') => {
                        path.clear();
                    }
                    // A plugin's arguments and variables are its own.
                    _ if name == "exec" => {}
                    _ => tidy(field),
                }
                *field != "" || ["name", "cluster"].contains(&&**name)
            }),
            _ => {}
        }
    }
    let mut value = json!(kubeconfig);
    tidy(&mut value);
    serde_json::from_value(value).map_err(|_| anyhow!("a field that it needs is empty"))
}

/// A kubeconfig error without the lines of the file that the parser quotes: they may hold credentials.
pub fn redacted(error: &kube::config::KubeconfigError) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

//! Which API servers to talk to, and with whose credentials.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::{
    cli::{self, SharedArgs},
    client::{Api, ServerUrl, retry::Retries},
    files,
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
    // A pipe can be read only once.
    if paths.is_empty() || !paths.iter().all(|path| path.is_file()) {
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

/// A client for a subcommand. It fails at once where a controller would wait, and retries what kubectl retries.
pub async fn connect(args: &SharedArgs, agent: &str) -> anyhow::Result<Api> {
    let connection = Connection::resolve(args).await?;
    let api = connection.client(agent)?.retrying();
    let mut retries = Retries::as_kubectl();
    while let Err(failures) = api.find_ready_server().await {
        let mut errors = failures.iter().map(|(_, error)| error);
        // A probe that has timed out counts as interrupted too, and is not worth ten more.
        if let Some(error) = errors.find(|it| it.retry_after().is_some())
            && retries.wait(error, true).await
        {
            continue;
        }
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
    if let Some(list) = env::var_os("KUBECONFIG").filter(|list| !cli::trimmed(list).is_empty()) {
        let listed: Vec<_> = env::split_paths(&cli::trimmed(&list))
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
        merged = merged
            .merge(read(path)?)
            .map_err(|error| redacted(&error))?;
    }
    from_kubeconfig(merged, context).await
}

/// kube's own reader takes a file of any size.
fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    let parsed =
        Kubeconfig::from_yaml(&files::read_text(path)?).map_err(|error| redacted(&error))?;
    let mut kubeconfig = tidied(&parsed)?;
    // As in kubectl, a relative path starts at the kubeconfig's folder.
    let folder = path.parent().unwrap_or(path);
    let anchor = |file: &mut Option<String>| {
        if let Some(file) = file {
            *file = folder.join(&*file).display().to_string();
        }
    };
    for cluster in kubeconfig
        .clusters
        .iter_mut()
        .filter_map(|it| it.cluster.as_mut())
    {
        anchor(&mut cluster.certificate_authority);
    }
    for user in kubeconfig
        .auth_infos
        .iter_mut()
        .filter_map(|it| it.auth_info.as_mut())
    {
        anchor(&mut user.client_certificate);
        anchor(&mut user.client_key);
        anchor(&mut user.token_file);
        // A bare name is looked up in PATH.
        if let Some(plugin) = &mut user.exec
            && plugin.command.as_ref().is_some_and(|it| it.contains('/'))
        {
            anchor(&mut plugin.command);
        }
    }
    Ok(kubeconfig)
}

/// The settings of one context of `kubeconfig`.
pub async fn from_kubeconfig(
    kubeconfig: Kubeconfig,
    context: Option<String>,
) -> anyhow::Result<Config> {
    let mut kubeconfig = tidied(&kubeconfig)?;
    let name = context.as_ref().or(kubeconfig.current_context.as_ref());
    let cluster = kubeconfig
        .contexts
        .iter()
        .find(|it| Some(&it.name) == name)
        .and_then(|it| Some(&it.context.as_ref()?.cluster));
    let cluster = kubeconfig
        .clusters
        .iter_mut()
        .find(|it| Some(&it.name) == cluster)
        .and_then(|it| it.cluster.as_mut());
    let mut proxy = None;
    if let Some(cluster) = cluster {
        proxy.clone_from(&cluster.proxy_url);
        // Read here, since kube would take a file of any size.
        if let (Some(path), None) = (
            &cluster.certificate_authority,
            &cluster.certificate_authority_data,
        ) {
            let pem =
                files::read_text(path).with_context(|| format!("certificate-authority {path}"))?;
            cluster.certificate_authority_data = Some(BASE64_STANDARD.encode(pem));
        }
    }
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
    fn tidy(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(tidy),
            Value::Object(fields) => fields.retain(|name, field| {
                match field {
                    Value::String(text) if name.ends_with("-data") => {
                        text.retain(|it| !it.is_ascii_whitespace());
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

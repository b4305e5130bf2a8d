//! A client's credentials as they are now: a token that is inline, in a file or from a plugin, and the TLS settings.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::HeaderValue;
use kube::{
    Config,
    config::{AuthInfo, ExecConfig},
};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::{ApiError, exec};
use crate::files;

/// As in client-go.
const TOKEN_FILE_PERIOD: Duration = Duration::from_mins(1);
/// Neither a plugin that fails nor a server that refuses has the credentials fetched more often than this.
const RETRY_SPACING: Duration = Duration::from_secs(1);

pub(super) struct Credentials(Mutex<State>);

struct State {
    /// As the kubeconfig has it.
    user: AuthInfo,
    /// For transports. It has no token and no plugin: kube would run that on this thread, and log its output.
    config: Arc<Config>,
    token: Result<Token, String>,
    fetched: Instant,
    /// The run of the plugin that is under way. It goes on even if whoever started it gives up.
    running: Option<Shared<BoxFuture<'static, ()>>>,
}

#[derive(Default)]
struct Token {
    header: Option<HeaderValue>,
    expires: Option<Instant>,
    /// When to run the plugin ahead of time, so that no request waits for it.
    renew_at: Option<Instant>,
}

fn bearer(token: &str) -> Result<HeaderValue, String> {
    let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .map_err(|_| "the token has characters that no token has")?;
    header.set_sensitive(true);
    Ok(header)
}

/// As in kubectl, the file wins, and the inline token serves while that cannot be read.
fn read_token(user: &AuthInfo) -> Result<Token, String> {
    let inline = user.token.as_ref().map(ExposeSecret::expose_secret);
    let Some(path) = &user.token_file else {
        return Ok(Token {
            header: inline.map(bearer).transpose()?,
            ..Token::default()
        });
    };
    let header = match (files::read_text(path), inline) {
        (Ok(text), _) if !text.trim().is_empty() => bearer(&text)?,
        (_, Some(inline)) => bearer(inline)?,
        (Ok(_), None) => return Err(format!("the token file {path} is empty")),
        (Err(error), None) => return Err(format!("the token file {path}: {error}")),
    };
    Ok(Token {
        header: Some(header),
        expires: Some(Instant::now() + TOKEN_FILE_PERIOD),
        renew_at: None,
    })
}

impl State {
    fn new(mut config: Config) -> Result<Self, String> {
        let user = config.auth_info.clone();
        config.auth_info = AuthInfo {
            token: None,
            token_file: None,
            exec: None,
            ..config.auth_info
        };
        let mut state = Self {
            token: Ok(read_token(&user)?),
            user,
            config: Arc::new(config),
            fetched: Instant::now(),
            running: None,
        };
        if state.plugin().is_some() {
            state.token = Ok(Token {
                expires: Some(state.fetched),
                ..Token::default()
            });
        }
        Ok(state)
    }

    /// As in kubectl, any other credential makes the plugin needless.
    fn plugin(&self) -> Option<&ExecConfig> {
        let user = &self.user;
        let has_other = user.token.is_some()
            || user.token_file.is_some()
            || user.username.is_some()
            || user.client_key.is_some()
            || user.client_key_data.is_some();
        if has_other { None } else { user.exec.as_ref() }
    }

    fn take_in(&mut self, outcome: Result<exec::Issued, String>) {
        let now = Instant::now();
        self.running = None;
        self.fetched = now;
        let issued = match outcome {
            Ok(issued) => issued,
            // An early renewal may fail while the token still works.
            Err(_)
                if self
                    .token
                    .as_ref()
                    .is_ok_and(|it| it.expires.is_some_and(|time| now < time)) =>
            {
                return;
            }
            Err(why) => return self.token = Err(why),
        };
        if let (Some(certificate), Some(key)) =
            (&issued.client_certificate_data, &issued.client_key_data)
        {
            let user = &mut Arc::make_mut(&mut self.config).auth_info;
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        // By our clock it may have expired already, and to believe that would run the plugin for every request.
        let lifetime = issued.expiration_timestamp.map(|time| {
            Duration::try_from(time.duration_since(jiff::Timestamp::now()))
                .unwrap_or_default()
                .max(RETRY_SPACING)
        });
        self.token = issued
            .token
            .as_deref()
            .map(bearer)
            .transpose()
            .map(|header| Token {
                header,
                expires: lifetime.map(|it| now + it),
                renew_at: lifetime
                    .map(|it| now + it.saturating_sub((it / 3).min(Duration::from_mins(1)))),
            });
    }
}

impl Credentials {
    pub fn new(config: Config) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self(Mutex::new(State::new(config)?))))
    }

    /// A transport that was built from another is out of date.
    pub fn config(&self) -> Arc<Config> {
        self.0.lock().config.clone()
    }

    /// Takes the credentials and the CA of `config` in place of those in use.
    pub fn replace(&self, config: &Config) -> Result<(), String> {
        let mut state = self.0.lock();
        let mut next = Config::clone(&state.config);
        next.auth_info = config.auth_info.clone();
        next.root_cert.clone_from(&config.root_cert);
        *state = State::new(next)?;
        Ok(())
    }

    /// The server has answered 401.
    pub fn refused(&self) {
        let state = &mut *self.0.lock();
        if let Ok(token) = &mut state.token {
            let soonest = state.fetched + RETRY_SPACING;
            token.expires = Some(token.expires.map_or(soonest, |time| time.min(soonest)));
        }
    }

    /// The value of the `Authorization` header, if there is to be one.
    pub async fn authorization(self: &Arc<Self>) -> Result<Option<HeaderValue>, ApiError> {
        if let Some(running) = self.renew() {
            running.await;
        }
        match &self.0.lock().token {
            Ok(token) => Ok(token.header.clone()),
            Err(why) => Err(ApiError::Invalid(why.clone())),
        }
    }

    /// Fetches the token again if that is due. Returns the plugin's run, if there is no token until that ends.
    fn renew(self: &Arc<Self>) -> Option<Shared<BoxFuture<'static, ()>>> {
        let now = Instant::now();
        let state = &mut *self.0.lock();
        let (is_spent, is_due) = match &mut state.token {
            Ok(token) => (
                token.expires.is_some_and(|time| now >= time),
                token.renew_at.take_if(|time| now >= *time).is_some(),
            ),
            Err(_) => (now >= state.fetched + RETRY_SPACING, false),
        };
        if !is_spent && !is_due {
            return None;
        }
        let Some(plugin) = state.plugin().cloned() else {
            state.fetched = now;
            match (read_token(&state.user), &mut state.token) {
                // The file may be in the middle of being replaced.
                (Err(_), Ok(token)) => token.expires = Some(now + RETRY_SPACING),
                (read, token) => *token = read,
            }
            return None;
        };
        let credentials = self.clone();
        let running = state.running.get_or_insert_with(|| {
            let run = async move {
                let outcome = exec::run(&plugin).await;
                let mut state = credentials.0.lock();
                if state.plugin().is_some() {
                    state.take_in(outcome);
                }
            };
            tokio::spawn(run).map(drop).boxed().shared()
        });
        if is_spent {
            Some(running.clone())
        } else {
            None
        }
    }
}

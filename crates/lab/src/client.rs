//! A blocking client that speaks plain JSON.

use std::{
    path::Path,
    pin::pin,
    sync::mpsc,
    time::{Duration, Instant},
};

use futures::{AsyncBufReadExt, StreamExt};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{DEADLINE, RUNTIME, items, kinds::*, merged, text};

const MERGE_PATCH: &str = "application/merge-patch+json";

/// A client that works in one namespace, or across the cluster.
#[derive(Clone)]
pub struct Client {
    pub(crate) kube: kube::Client,
    namespace: String,
}

/// A failed request. The code is 0 if no answer came.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    /// The HTTP status.
    pub code: u16,
    /// The server's reason.
    pub message: String,
}

impl Client {
    /// A cluster-wide client of the kubeconfig's server.
    pub fn new(kubeconfig: &Path) -> Self {
        let kube = RUNTIME.block_on(async {
            let kubeconfig = Kubeconfig::read_from(kubeconfig).expect("a kubeconfig");
            let mut config =
                kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                    .await
                    .expect("a config");
            config.proxy_url = None;
            config.default_retry = false;
            config.headers.push((
                http::header::USER_AGENT,
                http::HeaderValue::from_static("lab"),
            ));
            kube::Client::try_from(config).expect("a client")
        });
        Self {
            kube,
            namespace: String::new(),
        }
    }

    /// The same client in `namespace`; cluster-wide if that is empty.
    pub fn within(&self, namespace: &str) -> Self {
        Self {
            kube: self.kube.clone(),
            namespace: namespace.to_owned(),
        }
    }

    /// Creates a namespace, and returns a client in it.
    pub fn new_namespace(&self, name: &str) -> Self {
        self.within("")
            .create(NAMESPACE, json!({ "metadata": { "name": name } }));
        self.within(name)
    }

    /// The client's namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Sends any request, and returns the bytes of the answer.
    #[expect(
        clippy::needless_pass_by_value,
        reason = "callers build the request in place"
    )]
    pub fn send(
        &self,
        request: http::Request<Vec<u8>>,
        deadline: Duration,
    ) -> Result<Vec<u8>, Failure> {
        let attempt = || match self.send_once(request.clone(), deadline) {
            // On etcd 3.6 a server refuses reads of a kind until its watch cache has filled.
            Err(failure) if failure.code == 429 && request.method() == "GET" => Err(failure),
            outcome => Ok(outcome),
        };
        crate::poll_for(deadline, attempt)?
    }

    fn send_once(
        &self,
        request: http::Request<Vec<u8>>,
        deadline: Duration,
    ) -> Result<Vec<u8>, Failure> {
        let exchange = async {
            let response = self.kube.send(request.map(Into::into)).await?;
            Ok::<_, kube::Error>((
                response.status(),
                response.into_body().collect_bytes().await?,
            ))
        };
        match RUNTIME.block_on(async { tokio::time::timeout(deadline, exchange).await }) {
            Ok(Ok((status, body))) if status.is_success() => Ok(body.into()),
            Ok(Ok((status, body))) => {
                let parsed: Value = serde_json::from_slice(&body).unwrap_or_default();
                let message = parsed["message"]
                    .as_str()
                    .map_or_else(|| String::from_utf8_lossy(&body).into(), String::from);
                Err(Failure {
                    code: status.as_u16(),
                    message,
                })
            }
            Ok(Err(error)) => Err(Failure {
                code: 0,
                message: error.to_string(),
            }),
            Err(_) => Err(Failure {
                code: 0,
                message: "timed out".into(),
            }),
        }
    }

    /// Sends JSON, and reads JSON. A PATCH is a merge patch.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, Failure> {
        self.call_within(method, path, body, DEADLINE)
    }

    /// As [`Self::call`], giving up after `deadline`.
    pub fn call_within(
        &self,
        method: &str,
        path: &str,
        body: &Value,
        deadline: Duration,
    ) -> Result<Value, Failure> {
        let content_type = if method == "PATCH" {
            MERGE_PATCH
        } else {
            "application/json"
        };
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type)
            .body(body);
        self.send(request.expect("a request"), deadline)
            .map(|body| serde_json::from_slice(&body).expect("JSON"))
    }

    /// Sends a body of any media type, and asks for protobuf, which costs the server least.
    pub fn send_bytes(
        &self,
        method: &str,
        path: &str,
        media_type: &str,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, Failure> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", media_type);
        self.send(
            request
                .header("accept", "application/vnd.kubernetes.protobuf")
                .body(body)
                .expect("a request"),
            DEADLINE,
        )
    }

    /// Reads a path in the given media type.
    pub fn read(&self, path: &str, accept: &str) -> Result<Vec<u8>, Failure> {
        self.send(
            http::Request::get(path)
                .header("accept", accept)
                .body(Vec::new())
                .expect("a request"),
            DEADLINE,
        )
    }

    /// The URL of one object. `name` may end in a subresource.
    pub fn path(&self, kind: Kind, name: &str) -> String {
        format!("{}/{name}", kind.path(&self.namespace))
    }

    /// Creates an object, and then sets its status if it has one.
    pub fn try_create(&self, kind: Kind, object: Value) -> Result<Value, Failure> {
        let object = merged(
            object,
            json!({ "apiVersion": kind.api_version, "kind": kind.name }),
        );
        let created = self.call("POST", &kind.path(&self.namespace), &object)?;
        if object["status"].is_null() || kind == NODE {
            return Ok(created);
        }
        self.try_patch(
            kind,
            &format!("{}/status", crate::name(&created)),
            json!({ "status": object["status"] }),
        )
    }

    /// As [`Self::try_create`], which must succeed.
    #[track_caller]
    pub fn create(&self, kind: Kind, object: Value) -> Value {
        self.try_create(kind, object).expect("create")
    }

    /// Merges `patch` into an object.
    #[expect(
        clippy::needless_pass_by_value,
        reason = "callers write the patch in place"
    )]
    pub fn try_patch(&self, kind: Kind, name: &str, patch: Value) -> Result<Value, Failure> {
        self.call("PATCH", &self.path(kind, name), &patch)
    }

    /// As [`Self::try_patch`], which must succeed.
    #[track_caller]
    pub fn patch(&self, kind: Kind, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch).expect("patch")
    }

    /// The object; null if there is none. Its kind must be served, or any object would seem to have gone.
    #[track_caller]
    pub fn get(&self, kind: Kind, name: &str) -> Value {
        match self.call("GET", &self.path(kind, name), &Value::Null) {
            Err(Failure { code: 404, message }) if !is_unserved(&message) => Value::Null,
            outcome => outcome.expect("get"),
        }
    }

    /// All objects of a kind.
    #[track_caller]
    pub fn list(&self, kind: Kind) -> Vec<Value> {
        self.select(kind, "")
    }

    /// The objects that match a label selector without spaces.
    #[track_caller]
    pub fn select(&self, kind: Kind, labels: &str) -> Vec<Value> {
        let path = format!("{}?labelSelector={labels}", kind.path(&self.namespace));
        items(&self.call("GET", &path, &Value::Null).expect("list")["items"])
            .cloned()
            .collect()
    }

    /// Deletes an object with no grace period. One that has gone already is no error.
    #[track_caller]
    pub fn delete(&self, kind: Kind, name: &str) {
        self.delete_with_grace(kind, name, 0);
    }

    /// Deletes an object. With no kubelet, a scheduled Pod that is given time stays terminating.
    #[track_caller]
    pub fn delete_with_grace(&self, kind: Kind, name: &str, seconds: u32) {
        let outcome = self.call(
            "DELETE",
            &self.path(kind, name),
            &json!({ "gracePeriodSeconds": seconds }),
        );
        assert!(
            matches!(outcome, Ok(_) | Err(Failure { code: 404, .. })),
            "delete: {outcome:?}"
        );
    }

    /// Waits for an Event about `object` with that reason, and returns its message.
    #[track_caller]
    pub fn wait_for_event(&self, object: &str, reason: &str) -> String {
        crate::wait_for(&format!("the Event {reason} on {object}"), || {
            self.events(object, reason).pop()
        })
    }

    /// The messages of the Events about `object` with that reason.
    pub fn events(&self, object: &str, reason: &str) -> Vec<String> {
        let about = self
            .list(EVENT)
            .into_iter()
            .filter(|it| it["involvedObject"]["name"] == object && it["reason"] == reason);
        about
            .map(|event| text(&event["message"]).to_owned())
            .collect()
    }

    /// Watches a kind: first what exists, as `ADDED`, then every change in order.
    pub fn watch(&self, kind: Kind) -> Watch {
        self.try_watch(kind).expect("list")
    }

    pub(crate) fn try_watch(&self, kind: Kind) -> Result<Watch, Failure> {
        let list = self.call("GET", &kind.path(&self.namespace), &Value::Null)?;
        let (sender, events) = mpsc::channel();
        for object in items(&list["items"]) {
            sender
                .send(Seen {
                    at: Instant::now(),
                    change: "ADDED".into(),
                    object: object.clone(),
                })
                .expect("we hold the receiver");
        }
        let kube = self.kube.clone();
        let path = kind.path(&self.namespace);
        let mut revision = text(&list["metadata"]["resourceVersion"]).to_owned();
        let task = RUNTIME.spawn(async move {
            loop {
                let url = format!("{path}?watch=true&resourceVersion={revision}");
                let Ok(stream) = kube
                    .request_stream(http::Request::get(url).body(Vec::new()).expect("a request"))
                    .await
                else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let mut lines = pin!(stream.lines());
                while let Some(Ok(line)) = lines.next().await {
                    let at = Instant::now();
                    let Ok(mut event) = serde_json::from_str::<Value>(&line) else {
                        break;
                    };
                    let seen = Seen {
                        at,
                        change: text(&event["type"]).to_owned(),
                        object: event["object"].take(),
                    };
                    text(&seen.object["metadata"]["resourceVersion"]).clone_into(&mut revision);
                    let broken = seen.change == "ERROR";
                    if sender.send(seen).is_err() || broken {
                        return;
                    }
                }
            }
        });
        Ok(Watch {
            events,
            _task: AbortOnDropHandle::new(task),
        })
    }
}

/// Whether a 404 is about the path, and not about an object.
fn is_unserved(message: &str) -> bool {
    message.starts_with("404 page not found")
        || message == "the server could not find the requested resource"
}

/// One watch event.
#[derive(Clone, Debug)]
pub struct Seen {
    /// When it arrived.
    pub at: Instant,
    /// `ADDED`, `MODIFIED` or `DELETED`.
    pub change: String,
    /// The object.
    pub object: Value,
}

/// The events of a watch, kept until they are read.
pub struct Watch {
    pub(crate) events: mpsc::Receiver<Seen>,
    _task: AbortOnDropHandle<()>,
}

impl Watch {
    /// The next event, if one comes within `patience`.
    #[track_caller]
    pub fn next(&self, patience: Duration) -> Option<Seen> {
        let seen = self.events.recv_timeout(patience).ok()?;
        assert_ne!(
            seen.change, "ERROR",
            "the lab's watch lost events: {}",
            seen.object
        );
        Some(seen)
    }

    /// The events that have arrived.
    pub fn drain(&self) -> impl Iterator<Item = Seen> {
        std::iter::from_fn(|| self.next(Duration::ZERO))
    }

    /// Reads events up to the first that `wanted` accepts.
    #[track_caller]
    pub fn until(&self, mut wanted: impl FnMut(&Seen) -> bool) -> Seen {
        let deadline = Instant::now() + DEADLINE;
        loop {
            let seen = self
                .next(deadline.saturating_duration_since(Instant::now()))
                .expect("the awaited watch event");
            if wanted(&seen) {
                return seen;
            }
        }
    }
}

//! Where objects live: from a kind, a namespace and selectors to a URL.

use std::{fmt, sync::Arc};

use kube::{
    Resource,
    core::{ApiResource, DynamicObject},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::ApiError;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The objects of one kind, perhaps narrowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collection {
    resource: Arc<ApiResource>,
    namespace: Option<String>,
    labels: Option<String>,
    name: Option<String>,
    field: Option<(&'static str, String)>,
}

impl Collection {
    /// All objects of kind `K`.
    pub fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self::dynamic(ApiResource::erase::<K>(&()))
    }

    /// All objects of a kind that is known only at run time.
    pub fn dynamic(resource: ApiResource) -> Self {
        Self {
            resource: Arc::new(resource),
            namespace: None,
            labels: None,
            name: None,
            field: None,
        }
    }

    /// Only those in `namespace`; all of them if it is empty.
    pub fn within(&self, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.to_owned()).filter(|it| !it.is_empty()),
            ..self.clone()
        }
    }

    /// Only those that match a label selector.
    pub fn labelled(&self, selector: &str) -> Self {
        Self {
            labels: Some(selector.to_owned()),
            ..self.clone()
        }
    }

    /// Only the one called `name`, which lets RBAC grant a watch by name.
    pub fn named(&self, name: &str) -> Self {
        Self {
            name: Some(name.to_owned()),
            ..self.clone()
        }
    }

    /// Only those whose `field`, one that the server can select by, has `value`.
    pub fn with_field(&self, field: &'static str, value: &str) -> Self {
        Self {
            field: Some((field, value.to_owned())),
            ..self.clone()
        }
    }

    /// The kind's names.
    pub fn resource(&self) -> &ApiResource {
        &self.resource
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether the server must look at every object to find these.
    pub(crate) fn is_filtered(&self) -> bool {
        self.name.is_none() && (self.labels.is_some() || self.field.is_some())
    }

    /// Whether a watch on this collection reports the object `name` of `other`.
    pub(crate) fn covers(&self, other: &Self, name: &str) -> bool {
        (&self.resource.group, &self.resource.plural)
            == (&other.resource.group, &other.resource.plural)
            && (self.namespace.is_none() || self.namespace == other.namespace)
            && self.name().is_none_or(|only| only == name)
    }

    /// The URL of the collection itself, or of what `segments` name below it.
    pub(crate) fn url(
        &self,
        segments: &[&str],
        query: &[(&str, &str)],
    ) -> Result<String, ApiError> {
        let namespace = self.namespace().map(segment).transpose()?;
        let mut url = DynamicObject::url_path(&self.resource, namespace.as_deref());
        for name in segments {
            url.extend(["/", &segment(name)?]);
        }
        for (position, (key, value)) in query.iter().enumerate() {
            url.extend([if position == 0 { "?" } else { "&" }, key, "="]);
            url.extend(utf8_percent_encode(value, ESCAPED));
        }
        Ok(url)
    }

    /// The URL of a list or a watch.
    pub(crate) fn selection_url(&self, query: &[(&str, &str)]) -> Result<String, ApiError> {
        let escape = |name: &str| {
            name.replace('\\', r"\\")
                .replace(',', r"\,")
                .replace('=', r"\=")
        };
        let tests = self
            .name()
            .map(|name| ("metadata.name", name))
            .into_iter()
            .chain(self.field.as_ref().map(|it| (it.0, &*it.1)));
        let fields = tests
            .map(|(field, value)| format!("{field}={}", escape(value)))
            .reduce(|all, next| format!("{all},{next}"));
        let mut query = query.to_vec();
        query.extend(
            self.labels
                .as_deref()
                .map(|labels| ("labelSelector", labels)),
        );
        query.extend(fields.as_deref().map(|fields| ("fieldSelector", fields)));
        self.url(&[], &query)
    }
}

/// The URL that lists the resources of one API version.
pub(super) fn discovery_url(api_version: &str) -> Result<String, ApiError> {
    Ok(match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group)?, segment(version)?),
        None => format!("/api/{}", segment(api_version)?),
    })
}

/// The server decodes a path before it routes it, so escaping alone would not keep a name a name.
fn segment(name: &str) -> Result<String, ApiError> {
    if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
        return Err(ApiError::Invalid(format!(
            "{name:?} cannot be the name of an object"
        )));
    }
    Ok(utf8_percent_encode(name, ESCAPED).to_string())
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.resource.group {
            "" => write!(f, "{}", self.resource.plural),
            group => write!(f, "{}.{group}", self.resource.plural),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[test]
    fn text_stays_text_in_a_url() {
        let pods = Collection::of::<Pod>().within("shop");
        assert_eq!(
            pods.url(&["a?b c"], &[]).unwrap(),
            "/api/v1/namespaces/shop/pods/a%3Fb%20c"
        );
        assert_eq!(
            pods.labelled("a=b&c")
                .named("x,y")
                .selection_url(&[])
                .unwrap(),
            "/api/v1/namespaces/shop/pods?labelSelector=a%3Db%26c&fieldSelector=metadata.name%3Dx%5C%2Cy"
        );
        for name in ["", ".", "..", "a/status", "a%2Fb"] {
            assert!(pods.url(&[name], &[]).is_err(), "{name:?}");
        }
    }
}

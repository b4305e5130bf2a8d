//! Cuts the body of a list or a watch into objects, in either encoding, without decoding them.

use std::{borrow::Cow, io};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::{
    ApiError,
    client::{JSON, Refusal},
    proto,
    proto::Malformed,
};

/// The largest object or watch event that is read. etcd stores at most 1.5 MiB by default.
const LARGEST_FRAME: u64 = 16 << 20;
/// The largest page of a JSON list, which unlike a protobuf one is held whole.
const LARGEST_PAGE: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Encoding {
    Protobuf,
    Json,
}

/// The metadata that the plumbing needs, of an object or of a list.
#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity<'a> {
    #[serde(borrow)]
    pub namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub resource_version: Cow<'a, str>,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageEnd {
    pub resource_version: String,
    pub r#continue: String,
    pub remaining_item_count: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Frame<'a> {
    /// None for a bookmark.
    pub change: Option<Change>,
    pub object: &'a [u8],
}

impl Encoding {
    pub(super) fn media_type(self) -> &'static str {
        match self {
            Self::Protobuf => proto::MEDIA_TYPE,
            Self::Json => JSON,
        }
    }

    pub fn identity(self, object: &[u8]) -> Result<Identity<'_>, ApiError> {
        #[derive(Deserialize)]
        struct Object<'a> {
            #[serde(borrow, default)]
            metadata: Identity<'a>,
        }
        if self == Self::Json {
            return Ok(serde_json::from_slice::<Object>(object)?.metadata);
        }
        let meta = proto::message_at(object, 1)?;
        let text = |number| proto::string_at(meta, number).map(Cow::Borrowed);
        Ok(Identity {
            name: text(1)?,
            namespace: text(3)?,
            uid: text(5)?,
            resource_version: text(6)?,
        })
    }

    /// The metadata of a JSON object, without its managed fields; otherwise none of it.
    pub fn metadata(self, object: &[u8]) -> ObjectMeta {
        #[derive(Deserialize)]
        struct Object {
            metadata: ObjectMeta,
        }
        match (self, serde_json::from_slice::<Object>(object)) {
            (Self::Json, Ok(object)) => ObjectMeta {
                managed_fields: None,
                ..object.metadata
            },
            _ => ObjectMeta::default(),
        }
    }

    /// Reads the next watch event into `buffer`; none when the server ends the watch.
    pub(super) async fn next_frame<'a>(
        self,
        body: &mut (impl AsyncBufRead + Unpin),
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<Frame<'a>>, ApiError> {
        #[derive(Deserialize)]
        struct WatchEvent<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        if body.fill_buf().await?.is_empty() {
            return Ok(None);
        }
        let (kind, object) = if self == Self::Protobuf {
            let length = body.read_u32().await?;
            read_exactly(body, length.into(), buffer).await?;
            let envelope = proto::message_at(proto::message_at(buffer, 2)?, 1)?;
            (
                proto::string_at(buffer, 1)?,
                proto::unwrap_envelope(envelope)?,
            )
        } else {
            if !read_json_object(body, buffer).await? {
                return Ok(None);
            }
            let event: WatchEvent = serde_json::from_slice(buffer)?;
            (event.r#type, event.object.get().as_bytes())
        };
        let frame = |change| Ok(Some(Frame { change, object }));
        match kind {
            "ADDED" => frame(Some(Change::Added)),
            "MODIFIED" => frame(Some(Change::Modified)),
            "DELETED" => frame(Some(Change::Deleted)),
            "BOOKMARK" => frame(None),
            "ERROR" if self == Self::Json => Err(ApiError::Refused(Refusal::from_json(object)?)),
            "ERROR" => Err(ApiError::Refused(Refusal::from_protobuf(object)?)),
            _ => Err(ApiError::Unreadable("unknown type of watch event".into())),
        }
    }

    /// Hands each item of a list to `each`. Protobuf items are read one at a time.
    pub(super) async fn read_page(
        self,
        body: &mut (impl AsyncBufRead + Unpin),
        mut each: impl FnMut(&[u8]),
    ) -> Result<PageEnd, ApiError> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: PageEnd,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let mut buffer = Vec::new();
        if self == Self::Json {
            body.take(LARGEST_PAGE).read_to_end(&mut buffer).await?;
            let page: Page = serde_json::from_slice(&buffer)?;
            page.items
                .iter()
                .flatten()
                .for_each(|item| each(item.get().as_bytes()));
            return Ok(page.metadata);
        }
        let length = enter_envelope(body, &mut buffer).await?;
        let mut list = (&mut *body).take(length);
        let mut end = PageEnd::default();
        while list.limit() > 0 {
            let (number, length) = read_field_head(&mut list).await?;
            read_exactly(&mut list, length, &mut buffer).await?;
            match number {
                1 => {
                    proto::string_at(&buffer, 2)?.clone_into(&mut end.resource_version);
                    proto::string_at(&buffer, 3)?.clone_into(&mut end.r#continue);
                    end.remaining_item_count = proto::find(&buffer, 4)?
                        .and_then(|count| count.int().ok()?.try_into().ok());
                }
                2 => each(&buffer),
                _ => {}
            }
        }
        // Leaving the envelope's last bytes unread would reset the stream, or close the connection.
        body.take(LARGEST_FRAME).read_to_end(&mut buffer).await?;
        Ok(end)
    }
}

/// Reads the next object of a JSON stream into `buffer`; false if only white space was left.
///
/// kube-apiserver sends one event to a line, but other servers indent them, so lines mean nothing.
async fn read_json_object(
    body: &mut (impl AsyncBufRead + Unpin),
    buffer: &mut Vec<u8>,
) -> Result<bool, ApiError> {
    let mut scanner = JsonScanner::default();
    buffer.clear();
    loop {
        let chunk = body.fill_buf().await?;
        if chunk.is_empty() && scanner.depth == 0 {
            return Ok(false);
        }
        if chunk.is_empty() {
            return Err(ApiError::Interrupted("a watch event was cut short".into()));
        }
        let end = scanner.find_end(chunk)?;
        let length = end.unwrap_or(chunk.len());
        buffer.extend_from_slice(&chunk[..length]);
        body.consume(length);
        if buffer.len() as u64 > LARGEST_FRAME {
            return Err(ApiError::Unreadable(
                "a watch event is over the limit of 16 MiB".into(),
            ));
        }
        if end.is_some() {
            return Ok(true);
        }
    }
}

/// Finds where a JSON object ends, in bytes that arrive in pieces. `serde_json` can only do that by blocking.
#[derive(Default)]
struct JsonScanner {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl JsonScanner {
    /// How much of `chunk` completes the object; none if it goes on.
    fn find_end(&mut self, chunk: &[u8]) -> Result<Option<usize>, ApiError> {
        for (position, byte) in chunk.iter().enumerate() {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.depth > 0 => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' => self.depth += 1,
                b'}' if self.depth == 1 => return Ok(Some(position + 1)),
                b'}' if self.depth > 1 => self.depth -= 1,
                _ if self.depth > 0 || byte.is_ascii_whitespace() => {}
                _ => {
                    return Err(ApiError::Unreadable(
                        "a watch event is not a JSON object".into(),
                    ));
                }
            }
        }
        Ok(None)
    }
}

/// Reads up to the start of the enclosed object, and returns its length.
async fn enter_envelope(
    body: &mut (impl AsyncBufRead + Unpin),
    buffer: &mut Vec<u8>,
) -> Result<u64, ApiError> {
    if body.read_u32().await?.to_be_bytes() != *proto::MAGIC {
        return Err(Malformed("no k8s prefix").into());
    }
    loop {
        match read_field_head(body).await? {
            (2, length) => return Ok(length),
            (_, length) => read_exactly(body, length, buffer).await?,
        }
    }
}

/// The number and the length of the next field. Envelopes and lists have only fields with a length.
async fn read_field_head(body: &mut (impl AsyncBufRead + Unpin)) -> Result<(u64, u64), ApiError> {
    let tag = read_varint(body).await?;
    if tag & 7 != 2 {
        return Err(Malformed("expected a string or a message").into());
    }
    Ok((tag >> 3, read_varint(body).await?))
}

async fn read_varint(body: &mut (impl AsyncBufRead + Unpin)) -> Result<u64, ApiError> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = body.read_u8().await?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Malformed("a number is too long").into())
}

async fn read_exactly(
    body: &mut (impl AsyncBufRead + Unpin),
    length: u64,
    buffer: &mut Vec<u8>,
) -> Result<(), ApiError> {
    let (Ok(length), ..=LARGEST_FRAME) = (usize::try_from(length), length) else {
        return Err(ApiError::Unreadable(format!(
            "a frame of {length} bytes is over the limit of 16 MiB"
        )));
    };
    buffer.resize(length, 0);
    body.read_exact(buffer).await?;
    Ok(())
}

impl From<io::Error> for ApiError {
    fn from(error: io::Error) -> Self {
        Self::interrupted(&error)
    }
}

/// Reads `body` as a watch and as a list, in each encoding, for `fuzz/`.
pub(crate) fn read_body(body: &[u8]) {
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        let mut rest = tokio::io::BufReader::with_capacity(7, body);
        let mut buffer = Vec::new();
        while let Some(Ok(Some(frame))) =
            futures::FutureExt::now_or_never(encoding.next_frame(&mut rest, &mut buffer))
        {
            let _ = encoding.identity(frame.object);
        }
        let mut rest = tokio::io::BufReader::with_capacity(7, body);
        let page = encoding.read_page(&mut rest, |item| drop(encoding.identity(item)));
        let _ = futures::FutureExt::now_or_never(page);
    }
}

/// What happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Listed,
    Added,
    Modified,
    Deleted,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::Encoder;

    #[tokio::test]
    async fn a_list_cut_anywhere_is_an_error_and_never_a_shorter_list() {
        let list = Encoder::envelope("v1", "PodList", |out| {
            out.message(1, |out| out.str(2, "42"));
            out.str(2, "first");
            out.str(2, &"x".repeat(200));
        });
        let mut lengths = Vec::new();
        let end = Encoding::Protobuf
            .read_page(&mut &list[..], |item| lengths.push(item.len()))
            .await
            .unwrap();
        assert_eq!((&*end.resource_version, lengths), ("42", vec![5, 200]));
        for cut in 0..list.len() {
            assert!(
                Encoding::Protobuf
                    .read_page(&mut &list[..cut], |_| {})
                    .await
                    .is_err(),
                "cut at {cut}"
            );
        }
    }

    #[tokio::test]
    async fn an_oversized_frame_is_refused_before_it_is_read() {
        let error = Encoding::Protobuf
            .next_frame(&mut &[0xff_u8; 4][..], &mut Vec::new())
            .await
            .unwrap_err();
        assert!(error.to_string().contains("over the limit"), "{error}");
    }

    #[tokio::test]
    async fn json_events_are_read_however_they_are_spaced_and_split() {
        let object = serde_json::json!({ "text": "}\"{\\", "nested": { "list": [{}] } });
        let event = serde_json::json!({ "type": "ADDED", "object": object });
        let stream = format!("{event}\n{event:#}{event}\r\n\n {event:#}\n\n");
        for piece in [1, 2, 7, 4096] {
            let mut body = tokio::io::BufReader::with_capacity(piece, stream.as_bytes());
            let mut buffer = Vec::new();
            let mut objects = Vec::new();
            while let Some(Frame { object: bytes, .. }) = Encoding::Json
                .next_frame(&mut body, &mut buffer)
                .await
                .unwrap()
            {
                objects.push(serde_json::from_slice::<serde_json::Value>(bytes).unwrap());
            }
            assert_eq!(objects, vec![object.clone(); 4], "pieces of {piece}");
        }
    }

    #[tokio::test]
    async fn a_json_event_cut_anywhere_is_an_error() {
        let line = br#"{"type":"DELETED","object":{"a":1}}"#;
        let mut buffer = Vec::new();
        let whole = Encoding::Json
            .next_frame(&mut &line[..], &mut buffer)
            .await
            .unwrap();
        assert_eq!(
            whole,
            Some(Frame {
                change: Some(Change::Deleted),
                object: br#"{"a":1}"#
            })
        );
        for cut in 1..line.len() {
            assert!(
                Encoding::Json
                    .next_frame(&mut &line[..cut], &mut buffer)
                    .await
                    .is_err(),
                "cut at {cut}"
            );
        }
    }
}

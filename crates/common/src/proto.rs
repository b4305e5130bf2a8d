//! Kubernetes' protobuf encoding, a field at a time.
//!
//! Generated message types would allocate every string of a Pod in order to keep a tenth of them.
//! Here the reader borrows from the frame and steps over what nobody asks for.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// The media type of this encoding.
pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

/// What every top-level object starts with.
pub(crate) const MAGIC: &[u8; 4] = b"k8s\0";

/// Bytes that are not what they should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed protobuf: {0}")]
pub struct Malformed(pub &'static str);

/// One field of a message.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// Its number in the schema.
    pub number: u32,
    /// The whole field as it was sent, for passing on one that we do not know.
    pub raw: &'a [u8],
    value: Value<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Value<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    Fixed,
}

/// The fields of `message`, in order. An error is the last item.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<Field<'_>, Malformed>> {
    std::iter::from_fn(move || {
        if message.is_empty() {
            return None;
        }
        Some(read_field(&mut message).inspect_err(|_| message = &[]))
    })
}

fn read_field<'a>(input: &mut &'a [u8]) -> Result<Field<'a>, Malformed> {
    const CUT: Malformed = Malformed("a field runs past the end of its message");
    let start = *input;
    let (number, wire_type) = decode_key(input).map_err(|_| Malformed("bad field tag"))?;
    let value = match wire_type {
        WireType::Varint => Value::Varint(decode_varint(input).map_err(|_| CUT)?),
        WireType::LengthDelimited => {
            let length = decode_varint(input)
                .ok()
                .and_then(|length| usize::try_from(length).ok());
            Value::Bytes(input.split_off(..length.ok_or(CUT)?).ok_or(CUT)?)
        }
        WireType::SixtyFourBit => input.split_off(..8).map(|_| Value::Fixed).ok_or(CUT)?,
        WireType::ThirtyTwoBit => input.split_off(..4).map(|_| Value::Fixed).ok_or(CUT)?,
        WireType::StartGroup | WireType::EndGroup => return Err(Malformed("groups are not used")),
    };
    Ok(Field {
        number,
        raw: &start[..start.len() - input.len()],
        value,
    })
}

impl<'a> Field<'a> {
    /// The value of a nested message.
    pub fn bytes(&self) -> Result<&'a [u8], Malformed> {
        match self.value {
            Value::Bytes(bytes) => Ok(bytes),
            _ => Err(Malformed("expected a string or a message")),
        }
    }

    /// The value of a string.
    pub fn str(&self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes()?).map_err(|_| Malformed("a string is not UTF-8"))
    }

    /// The value of an `int64`.
    pub fn int(&self) -> Result<i64, Malformed> {
        match self.value {
            Value::Varint(value) => Ok(value.cast_signed()),
            _ => Err(Malformed("expected a number")),
        }
    }

    /// The value of an `int32`.
    pub fn int32(&self) -> Result<i32, Malformed> {
        i32::try_from(self.int()?).map_err(|_| Malformed("a number does not fit 32 bits"))
    }

    /// The value of a `bool`.
    pub fn bool(&self) -> Result<bool, Malformed> {
        Ok(self.int()? != 0)
    }

    /// Fields 1 and 2 of a nested message, as strings: a map entry, or a condition's type and status.
    pub fn pair(&self) -> Result<(&'a str, &'a str), Malformed> {
        Ok((string_at(self.bytes()?, 1)?, string_at(self.bytes()?, 2)?))
    }

    /// The seconds of a nested `Time`; none if it is empty.
    pub fn seconds(&self) -> Result<Option<i64>, Malformed> {
        find(self.bytes()?, 1)?
            .map(|seconds| seconds.int())
            .transpose()
    }
}

/// The first field `number` of `message`.
pub fn find(message: &[u8], number: u32) -> Result<Option<Field<'_>>, Malformed> {
    fields(message)
        .find(|field| field.as_ref().map_or(true, |field| field.number == number))
        .transpose()
}

/// The nested message at `number`; empty if it is absent.
pub fn message_at(message: &[u8], number: u32) -> Result<&[u8], Malformed> {
    find(message, number)?.map_or(Ok(&[]), |field| field.bytes())
}

/// The string at `number`; empty if it is absent.
pub fn string_at(message: &[u8], number: u32) -> Result<&str, Malformed> {
    find(message, number)?.map_or(Ok(""), |field| field.str())
}

/// The object inside a top-level envelope.
pub fn unwrap_envelope(bytes: &[u8]) -> Result<&[u8], Malformed> {
    message_at(
        bytes
            .strip_prefix(MAGIC)
            .ok_or(Malformed("no k8s prefix"))?,
        2,
    )
}

/// Builds a message.
#[derive(Default)]
pub struct Encoder(Vec<u8>);

impl Encoder {
    /// A top-level object of the given type, ready to send.
    pub fn envelope(api_version: &str, kind: &str, object: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut out = Self(MAGIC.to_vec());
        out.message(1, |out| out.pair(api_version, kind));
        out.message(2, object);
        out.0
    }

    /// Adds a string.
    pub fn str(&mut self, number: u32, value: &str) {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        encode_varint(value.len() as u64, &mut self.0);
        self.0.extend_from_slice(value.as_bytes());
    }

    /// Adds a string, if there is one.
    pub fn optional(&mut self, number: u32, value: Option<&str>) {
        if let Some(value) = value {
            self.str(number, value);
        }
    }

    /// Adds strings as fields 1 and 2.
    pub fn pair(&mut self, first: &str, second: &str) {
        self.str(1, first);
        self.str(2, second);
    }

    /// Adds a number or a `bool`, if there is one.
    pub fn int(&mut self, number: u32, value: Option<impl Into<i64>>) {
        if let Some(value) = value {
            encode_key(number, WireType::Varint, &mut self.0);
            encode_varint(value.into().cast_unsigned(), &mut self.0);
        }
    }

    /// Adds a nested message.
    pub fn message(&mut self, number: u32, content: impl FnOnce(&mut Self)) {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        let start = self.0.len();
        content(self);
        // The length goes first but is known last.
        let end = self.0.len();
        encode_varint((end - start) as u64, &mut self.0);
        let prefix = self.0.len() - end;
        self.0[start..].rotate_right(prefix);
    }

    /// Adds fields that are already encoded.
    pub fn raw(&mut self, fields: &[u8]) {
        self.0.extend_from_slice(fields);
    }

    /// The finished message.
    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(trimtab_lab::seeded(256))]

        #[test]
        fn what_is_encoded_reads_back(text in ".{0,300}", number: i64) {
            let bytes = Encoder::envelope("v1", "Thing", |out| {
                out.message(7, |out| out.str(300, &text));
                out.int(2, Some(number));
            });
            let object = unwrap_envelope(&bytes)?;
            prop_assert_eq!(string_at(message_at(object, 7)?, 300)?, text);
            prop_assert_eq!(find(object, 2)?.unwrap().int()?, number);
        }

        #[test]
        fn any_bytes_are_covered_by_fields_or_end_in_one_error(bytes: Vec<u8>) {
            let read: Vec<_> = fields(&bytes).collect();
            let covered: usize = read.iter().flatten().map(|field| field.raw.len()).sum();
            prop_assert_eq!(read.iter().filter(|field| field.is_err()).count(), usize::from(covered < bytes.len()));
        }
    }
}

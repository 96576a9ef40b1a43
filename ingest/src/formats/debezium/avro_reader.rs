//! Avro's binary encoding.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lakewind_lake::text;

use super::avro_schema::Type;
use crate::decode::value::Value;

/// Values that take no bytes can't be bounded by the message's length.
const MAX_JSON_BYTES: usize = 256 << 20;

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn long(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        None
    }

    #[inline]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.long()?).ok()?;
        self.0.split_off(..length)
    }

    #[inline]
    pub fn branch<'t>(&mut self, kind: &'t Type) -> Option<&'t Type> {
        let Type::Union(branches) = kind else { return Some(kind) };
        branches.get(usize::try_from(self.long()?).ok()?).map(|branch| &**branch)
    }

    /// Reads a value of a type that is no union. One with parts is written to `json`, and given as an empty `Nested`.
    #[inline]
    pub fn value(&mut self, kind: &'a Type, json: &mut Vec<u8>) -> Option<Value<'a>> {
        Some(match kind {
            Type::Null => Value::Null,
            Type::Boolean => Value::boolean(*self.0.split_off_first()? != 0),
            Type::Long => Value::Int(self.long()?),
            Type::Float => Value::Float(f32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?).into()),
            Type::Double => Value::Float(f64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?)),
            Type::Bytes => Value::Binary(self.bytes()?),
            Type::Fixed(size) => Value::Binary(self.0.split_off(..*size)?),
            Type::String => Value::Text(self.bytes().filter(|text| text.is_ascii() || str::from_utf8(text).is_ok())?),
            Type::Enum(symbols) => Value::Text(symbols.get(usize::try_from(self.long()?).ok()?)?.as_bytes()),
            _ => self.write_parts(kind, json).map(|()| Value::Nested(b""))?,
        })
    }

    fn write_json(&mut self, kind: &'a Type, json: &mut Vec<u8>) -> Option<()> {
        let kind = self.branch(kind)?;
        match self.value(kind, json)? {
            Value::Nested(_) => {}
            Value::Null => json.extend(b"null"),
            Value::Binary(bytes) => text::json_string(&BASE64_STANDARD.encode(bytes), json),
            value @ Value::Text(_) => text::json_string(&value.to_text().ok()?, json),
            value @ Value::Float(float) if !float.is_finite() => text::json_string(&value.to_text().ok()?, json),
            value => json.extend(value.to_text().ok()?.bytes()),
        }
        (json.len() <= MAX_JSON_BYTES).then_some(())
    }

    fn write_parts(&mut self, kind: &'a Type, json: &mut Vec<u8>) -> Option<()> {
        let is_array = matches!(kind, Type::Array(_));
        json.push(if is_array { b'[' } else { b'{' });
        let start = json.len();
        let mut part = |reader: &mut Self, name: Option<&str>, kind: &'a Type| {
            json.extend((json.len() > start).then_some(b','));
            if let Some(name) = name {
                text::json_string(name, json);
                json.push(b':');
            }
            reader.write_json(kind, json)
        };
        match kind {
            Type::Record(fields) => fields.iter().try_for_each(|(name, kind)| part(self, Some(name), kind))?,
            Type::Array(kind) | Type::Map(kind) => {
                while let count @ (..=-1 | 1..) = self.long()? {
                    // A negative count is followed by the block's size.
                    if count < 0 {
                        self.long()?;
                    }
                    for _ in 0..count.unsigned_abs() {
                        let name = if is_array { None } else { Some(str::from_utf8(self.bytes()?).ok()?) };
                        part(self, name, kind)?;
                    }
                }
            }
            _ => return None,
        }
        json.push(if is_array { b']' } else { b'}' });
        Some(())
    }
}

use serde::Deserialize;

/// What is shown or stored in place of a value. A masked column is text, and its nulls stay null.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Hash)]
#[serde(try_from = "String")]
pub enum Mask {
    /// The column is left out.
    Hide,
    Redact,
    /// Under the key that is made from `mask_key`, once the settings have been read.
    Hash([u8; 16]),
    KeepLast(usize),
}

impl Mask {
    /// Any other mask would merge rows.
    pub fn allow_on_key(self, column: &str) -> Result<(), String> {
        match self {
            Self::Hash(_) => Ok(()),
            _ => Err(format!("column {column:?} is in the key, so its only mask is hash")),
        }
    }
}

impl TryFrom<String> for Mask {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let kept = text.strip_prefix("last").and_then(|count| count.trim_matches([':', '(', ')', ' ']).parse().ok());
        match text.as_str() {
            "hide" => Ok(Self::Hide),
            "redact" => Ok(Self::Redact),
            "hash" => Ok(Self::Hash([0; 16])),
            _ => kept
                .map(Self::KeepLast)
                .ok_or(format!("{text:?} is not a mask; use hide, redact, hash, or such as last4")),
        }
    }
}

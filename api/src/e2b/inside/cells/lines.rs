//! The reply to `run_code`: a line of JSON for each thing that has happened.

use std::time::SystemTime;

use serde_json::{Value, json};

/// The SDK ends a line wherever Python would, and JSON lets these stand as they are.
const LINE_ENDS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];

pub fn line(event: &Value) -> String {
    let escape = |text: String, end: char| text.replace(end, &format!("\\u{:04x}", end as u32));
    LINE_ENDS.into_iter().fold(event.to_string(), escape) + "\n"
}

/// One stream of output, whose pieces may end inside a character.
pub struct Text {
    stream: &'static str,
    held: Vec<u8>,
}

impl Text {
    pub fn new(stream: &'static str) -> Self {
        Self { stream, held: Vec::new() }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Option<String> {
        self.held.extend(bytes);
        let last = self.held.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_begun = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let len = self.held.len() - if is_begun { last.len() } else { 0 };
        let text = String::from_utf8_lossy(&self.held[..len]).into_owned();
        self.held.drain(..len);
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let event =
            json!({ "type": self.stream, "text": text, "timestamp": now.as_nanos() as u64 });
        (len > 0).then(|| line(&event))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_comes_in_two_pieces_stays_whole() {
        let (mut text, bytes) = (Text::new("stdout"), "é\u{2028}".as_bytes());

        assert_eq!(text.push(&bytes[..1]), None);
        assert!(text.push(&bytes[1..]).unwrap().contains(r#""é\u2028""#));
    }
}

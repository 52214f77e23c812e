//! The tools' results, in the shapes that forkd-mcp gives, and cut to what a model can read.

use std::io::{self, Read};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use offshoot_api::types::{EvalReply, ExecReply};
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Value, json};

/// The most bytes of one output, and of one part of a file.
const MAX_TEXT: usize = 64 << 10;
/// Its base64 stays under the 5 MB that models take.
const MAX_IMAGE: u64 = 3 << 20;
const IMAGES: [(&[u8], &str); 3] = [
    (b"\x89PNG\r\n\x1a\n", "image/png"),
    (b"\xff\xd8\xff", "image/jpeg"),
    (b"GIF89a", "image/gif"),
];

/// A list has a block of text for each item. Structured content has to be an object.
pub fn of(reply: impl Serialize) -> Result<CallToolResult> {
    Ok(match serde_json::to_value(reply)? {
        Value::Array(items) => {
            let blocks = items.iter().map(|item| ContentBlock::text(item.to_string()));
            let mut result = CallToolResult::success(blocks.collect());
            result.structured_content = Some(json!({ "result": items }));
            result
        }
        object => CallToolResult::structured(object),
    })
}

pub fn exec(mut reply: ExecReply) -> Result<CallToolResult> {
    reply.truncated |= shorten(&mut reply.stdout) | shorten(&mut reply.stderr);
    of(reply)
}

pub fn eval(mut reply: EvalReply) -> Result<CallToolResult> {
    let texts = [&mut reply.stdout, &mut reply.stderr].into_iter();
    for text in texts.chain(&mut reply.result).chain(&mut reply.error) {
        reply.truncated |= shorten(text);
    }
    // A number can be too large for a `Value`. `result` still has it.
    reply.value.take_if(|json| json.get().len() > MAX_TEXT || serde_json::to_value(json).is_err());
    of(reply)
}

/// Cuts out the middle, since a log tells most at its ends. Gives whether it did.
fn shorten(text: &mut String) -> bool {
    if text.len() <= MAX_TEXT {
        return false;
    }
    let half = MAX_TEXT / 2;
    let middle = text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half);
    let note = format!("\n[{} bytes are left out]\n", middle.len());
    text.replace_range(middle, &note);
    true
}

/// A picture whole, and of any other file the part at `offset`.
pub fn file(mut file: impl Read, size: u64, offset: u64) -> Result<CallToolResult> {
    io::copy(&mut file.by_ref().take(offset), &mut io::sink())?;
    let mut bytes = Vec::new();
    file.by_ref().take(MAX_TEXT as u64 + 1).read_to_end(&mut bytes)?;
    let image = IMAGES.iter().find(|(magic, _)| bytes.starts_with(magic));
    if let Some((_, kind)) = image.filter(|_| offset == 0 && size <= MAX_IMAGE) {
        file.take(MAX_IMAGE).read_to_end(&mut bytes)?;
        let picture = ContentBlock::image(BASE64_STANDARD.encode(bytes), *kind);
        return Ok(CallToolResult::success(vec![picture]));
    }

    let has_more = bytes.len() > MAX_TEXT;
    bytes.truncate(MAX_TEXT);
    // A character that the cut would split is left for the next part.
    if let Err(error) = str::from_utf8(&bytes)
        && has_more
        && error.error_len().is_none()
    {
        bytes.truncate(error.valid_up_to());
    }
    let next_offset = has_more.then(|| offset + bytes.len() as u64);
    let (encoding, content) = match String::from_utf8(bytes) {
        Ok(text) => ("utf-8", text),
        Err(error) => ("base64", BASE64_STANDARD.encode(error.as_bytes())),
    };
    of(
        json!({ "content": content, "encoding": encoding, "size": size, "next_offset": next_offset }),
    )
}

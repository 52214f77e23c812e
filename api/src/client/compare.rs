//! The client's diff and merge.

use std::io::Read;

use ureq::http::Method;

use super::{Client, Result, sandbox_path};
use crate::types::{ChangesFormat, ChangesQuery, FileChange, MergeReply, MergeRequest};

impl Client {
    pub fn changes(&self, id: &str, query: &ChangesQuery) -> Result<Vec<FileChange>> {
        self.get(&route(id, query, ChangesFormat::List))
    }

    pub fn patch(&self, id: &str, query: &ChangesQuery) -> Result<impl Read + use<>> {
        self.download(&route(id, query, ChangesFormat::Patch))
    }

    pub fn merge(&self, id: &str, request: &MergeRequest) -> Result<MergeReply> {
        self.exchange(Method::POST, &sandbox_path(id, "/merge"), request)
    }
}

fn route(id: &str, query: &ChangesQuery, format: ChangesFormat) -> String {
    let query = ChangesQuery { format: Some(format), ..query.clone() };
    let query = serde_urlencoded::to_string(query).expect("a query has only text");
    sandbox_path(id, &format!("/changes?{query}"))
}

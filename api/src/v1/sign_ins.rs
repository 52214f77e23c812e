//! The route by which a browser signs in.

use warp::http::StatusCode;

use super::Call;
use crate::http::reply::json;
use crate::http::{ApiError, Outcome, guard};
use crate::types::{MAX_SIGN_IN_SECS, SignIn, SignInRequest};

pub async fn sign_in(call: &mut Call) -> Outcome {
    let SignInRequest { one_time, ttl_secs } = call.request.json().await?;
    let secs = ttl_secs.unwrap_or(MAX_SIGN_IN_SECS);
    if !(1..=MAX_SIGN_IN_SECS).contains(&secs) {
        return Err(ApiError::invalid_input(format!("ttl_secs is from 1 to {MAX_SIGN_IN_SECS}")));
    }
    let (key, sign_ins) =
        (guard::bearer(&call.request.headers).unwrap_or_default(), &call.api.sign_ins);
    let (token, expires_at_unix) =
        if one_time { sign_ins.one_time(key) } else { sign_ins.lasting(key, secs) };
    let tenant = call.api.tenant.as_ref().map(|tenant| tenant.name().to_string());
    Ok(json(StatusCode::CREATED, &SignIn { token, expires_at_unix, tenant }))
}

//! Who may talk to the console.
//!
//! The token keeps out other users of the machine. The checks of `Host` and `Origin` keep out other
//! web sites that the operator has open, even one whose name is made to resolve to loopback.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    AUTHORIZATION, CACHE_CONTROL, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderName, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

pub struct Guard {
    pub token: String,
    pub address: IpAddr,
    pub names: Vec<String>,
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let response = match guard.refusal(&request) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    (
        [
            (CACHE_CONTROL, "no-store"),
            (REFERRER_POLICY, "same-origin"),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ],
        response,
    )
        .into_response()
}

impl Guard {
    fn refusal(&self, request: &Request) -> Option<(StatusCode, &'static str)> {
        let header = |name: HeaderName| {
            request
                .headers()
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let host = header(HOST).unwrap_or_default();
        if !self.is_own(host) {
            return Some((
                StatusCode::FORBIDDEN,
                "This Host is not the console's. Behind a proxy, name it with --allow-host.\n",
            ));
        }
        if header(ORIGIN).is_some_and(|origin| !self.is_own_page(origin, host)) {
            return Some((
                StatusCode::FORBIDDEN,
                "Only the console's own page may call it. Behind a proxy, name it with --allow-host.\n",
            ));
        }
        let linked = request.uri().query().and_then(|query| {
            query
                .split('&')
                .find_map(|pair| pair.strip_prefix("token="))
        });
        let token = header(AUTHORIZATION)
            .and_then(|value| value.strip_prefix("Bearer "))
            .or(linked)
            .unwrap_or_default();
        let is_right: bool = token.as_bytes().ct_eq(self.token.as_bytes()).into();
        (!is_right).then_some((
            StatusCode::UNAUTHORIZED,
            "Open the link that `siding console` printed, with its token.\n",
        ))
    }

    /// A proxy may put its own `Host` in place of the one that the browser sent.
    fn is_own_page(&self, origin: &str, host: &str) -> bool {
        let Some(("http" | "https", from)) = origin.split_once("://") else {
            return false;
        };
        from == host
            || from
                .parse::<Authority>()
                .is_ok_and(|from| self.is_named(&from))
    }

    fn is_named(&self, authority: &Authority) -> bool {
        let is_it = |name: &String| {
            [authority.host(), authority.as_str()]
                .iter()
                .any(|form| name.eq_ignore_ascii_case(form))
        };
        self.names.iter().any(is_it)
    }

    /// The port is not looked at, since it may be forwarded.
    fn is_own(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else {
            return false;
        };
        let name = authority.host();
        let is_ours = |address: IpAddr| {
            address.is_loopback() || address == self.address || self.address.is_unspecified()
        };
        name.trim_matches(['[', ']']).parse().is_ok_and(is_ours)
            || name.eq_ignore_ascii_case("localhost")
            || self.is_named(&authority)
    }
}

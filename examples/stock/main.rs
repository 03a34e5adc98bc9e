//! The stock example, as an HTTP handler.
//!
//! ```text
//! cargo run --example stock -- 127.0.0.1:8080
//! siding run -c config/ordered-redirect.toml
//! ```

mod ledger;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use ledger::Ledger;
use siding::Outcome;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let address = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "127.0.0.1:8080".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("http://{}/orders", listener.local_addr()?);
    axum::serve(
        listener,
        axum::Router::new()
            .route("/orders", post(order))
            .with_state(Arc::default()),
    )
    .await
}

async fn order(State(ledger): State<Arc<Ledger>>, headers: HeaderMap, value: Bytes) -> Response {
    let header = |name| {
        headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    };
    let (item, timestamp) = (
        header("siding-key").as_bytes(),
        header("siding-timestamp").parse().unwrap_or(0),
    );
    let (status, failure) = match ledger.book(header("idempotency-key"), item, &value, timestamp) {
        Ok(stock) => return format!(r#"{{"stock":{stock}}}"#).into_response(),
        Err(Outcome::Retry(failure)) => (StatusCode::CONFLICT, failure),
        Err(Outcome::Reject(failure)) => (StatusCode::UNPROCESSABLE_ENTITY, failure),
        Err(_) => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    };
    (
        status,
        [("siding-error-code", failure.code().to_owned())],
        failure.reason().to_owned(),
    )
        .into_response()
}

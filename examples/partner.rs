//! The partner example: a service that asks a partner to do a job, and polls until it is done.
//!
//! ```text
//! cargo run --example partner -- 127.0.0.1:8081 amqp://localhost
//! siding rabbitmq -c config/rabbitmq.toml
//! curl -d '{"user": "ada", "seconds": 8}' localhost:8081/jobs
//! ```
//!
//! The service has no timer and no loop. `POST /jobs` starts a job and queues one message, siding
//! brings that message to `POST /poll` until the answer is no longer 409, and the answer goes to the
//! queue of notifications, which is printed here.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection};
use serde::{Deserialize, Serialize};

type Reply = Result<String, (StatusCode, String)>;

#[derive(Deserialize)]
struct Request {
    user: String,
    seconds: u16,
}

#[derive(Serialize, Deserialize)]
struct Job {
    user: String,
    number: usize,
}

struct Service {
    channel: Channel,
    /// Stands in for the partner: when each of its jobs will be done.
    partner: Mutex<Vec<Instant>>,
}

async fn request(State(service): State<Arc<Service>>, body: String) -> Reply {
    let Request { user, seconds } =
        serde_json::from_str(&body).map_err(with(StatusCode::BAD_REQUEST))?;
    let number = {
        let mut jobs = service.partner.lock().expect("no holder panics");
        jobs.push(Instant::now() + Duration::from_secs(seconds.into()));
        jobs.len() - 1
    };
    let job = serde_json::json!(Job { user, number }).to_string();
    let persistent = BasicProperties::default().with_delivery_mode(2);
    let queued = service.channel.basic_publish(
        "".into(),
        "partner-jobs".into(),
        Default::default(),
        job.as_bytes(),
        persistent,
    );
    queued.await.map_err(with(StatusCode::BAD_GATEWAY))?;
    Ok(format!("job {number} is requested\n"))
}

async fn poll(State(service): State<Arc<Service>>, body: String) -> Reply {
    let Job { user, number } =
        serde_json::from_str(&body).map_err(with(StatusCode::BAD_REQUEST))?;
    let done_at = service
        .partner
        .lock()
        .expect("no holder panics")
        .get(number)
        .copied();
    println!("polled job {number}");
    match done_at {
        None => Err((
            StatusCode::UNPROCESSABLE_ENTITY,
            "the partner has no such job".into(),
        )),
        Some(time) if Instant::now() < time => {
            Err((StatusCode::CONFLICT, "the partner is still at work".into()))
        }
        Some(_) => Ok(format!("{user}, your job {number} is done")),
    }
}

fn with<E: ToString>(status: StatusCode) -> impl Fn(E) -> (StatusCode, String) {
    move |error| (status, error.to_string())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |index, usual: &str| std::env::args().nth(index).unwrap_or_else(|| usual.into());
    let connection =
        Connection::connect(&argument(2, "amqp://localhost"), Default::default()).await?;
    let channel = connection.create_channel().await?;
    for queue in ["partner-jobs", "notifications"] {
        channel
            .queue_declare(
                queue.into(),
                QueueDeclareOptions::durable(),
                Default::default(),
            )
            .await?;
    }
    let at_once = BasicConsumeOptions {
        no_ack: true,
        ..Default::default()
    };
    let mut notifications = channel
        .basic_consume(
            "notifications".into(),
            "".into(),
            at_once,
            Default::default(),
        )
        .await?;
    tokio::spawn(async move {
        while let Some(Ok(notification)) = notifications.next().await {
            println!(
                "notified: {:?}",
                String::from_utf8_lossy(&notification.data)
            );
        }
    });

    let listener = tokio::net::TcpListener::bind(argument(1, "127.0.0.1:8081")).await?;
    println!("http://{}", listener.local_addr()?);
    let routes = axum::Router::new()
        .route("/jobs", post(request))
        .route("/poll", post(poll));
    Ok(axum::serve(
        listener,
        routes.with_state(Arc::new(Service {
            channel,
            partner: Mutex::default(),
        })),
    )
    .await?)
}

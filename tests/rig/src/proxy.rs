//! A proxy in front of one broker, which cuts or delays connections in the middle of a commit.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::RUNTIME;

/// The API keys of a commit's requests.
pub const PRODUCE: i16 = 0;
pub const ADD_PARTITIONS: i16 = 24;
pub const ADD_OFFSETS: i16 = 25;
pub const END_TXN: i16 = 26;
pub const TXN_OFFSET_COMMIT: i16 = 28;

/// What to do to a request.
#[derive(Clone, Copy, Debug)]
pub enum Harm {
    /// Cut the connection, so that the broker never gets it.
    Drop,
    /// Pass it on, and cut the connection before the response.
    LoseResponse,
    /// Pass it on late.
    Delay(Duration),
    /// Cut the connection, and pass it on late all the same.
    Strand(Duration),
    /// Cut the connection, and pass it on just before the second EndTxn from now. The first ends its
    /// own transaction, so it lands in a later one.
    Ambush,
}

#[derive(Clone, Default)]
pub struct Proxy(Arc<State>);

#[derive(Default)]
struct State {
    planned: Mutex<Option<(i16, Harm)>>,
    done: AtomicUsize,
    /// How many EndTxn requests have been passed on.
    commits: AtomicUsize,
    /// Counts EndTxn requests while an ambush waits.
    ends: tokio::sync::watch::Sender<usize>,
}

impl Proxy {
    /// Forwards one more port. A plan applies to all of them.
    pub fn forward(&self, port: u16, to: u16) {
        let (listener, state) = (
            RUNTIME
                .block_on(TcpListener::bind(("127.0.0.1", port)))
                .unwrap(),
            self.0.clone(),
        );
        RUNTIME.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, to, state.clone()));
            }
        });
    }

    /// Harms the next request with this API key.
    pub fn plan(&self, api: i16, harm: Harm) {
        *self.0.planned.lock().unwrap() = Some((api, harm));
    }

    /// Returns as soon as the next EndTxn has been passed on, or after `patience`.
    pub fn wait_for_commit(&self, patience: Duration) {
        let (before, began) = (
            self.0.commits.load(Ordering::Relaxed),
            std::time::Instant::now(),
        );
        while self.0.commits.load(Ordering::Relaxed) == before && began.elapsed() < patience {
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// How many requests have been harmed.
    pub fn harmed(&self) -> usize {
        self.0.done.load(Ordering::Relaxed)
    }
}

async fn relay(client: TcpStream, to: u16, state: Arc<State>) -> io::Result<()> {
    let broker = TcpStream::connect(("127.0.0.1", to)).await?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_broker, mut to_broker)) =
        (client.into_split(), broker.into_split());
    let requests = async {
        loop {
            let size = from_client.read_u32().await?;
            let mut request = size.to_be_bytes().to_vec();
            request.resize(4 + size as usize, 0);
            from_client.read_exact(&mut request[4..]).await?;
            let api = i16::from_be_bytes([request[4], request[5]]);
            let planned = state
                .planned
                .lock()
                .unwrap()
                .take_if(|(planned, _)| *planned == api);
            state
                .done
                .fetch_add(planned.iter().len(), Ordering::Relaxed);
            match planned {
                Some((_, Harm::Delay(delay))) => tokio::time::sleep(delay).await,
                Some((_, harm)) => return io::Result::Ok((request, harm)),
                None => {}
            }
            if api == END_TXN && state.ends.receiver_count() > 0 {
                state.ends.send_modify(|count| *count += 1);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            to_broker.write_all(&request).await?;
            state
                .commits
                .fetch_add(usize::from(api == END_TXN), Ordering::Relaxed);
        }
    };
    let (request, harm) = tokio::select! {
        harmed = requests => harmed?,
        _ = tokio::io::copy(&mut from_broker, &mut to_client) => return Ok(()),
    };
    let mut ends = state.ends.subscribe();
    let before = *ends.borrow();
    drop((from_client, to_client));
    match harm {
        Harm::Drop => return Ok(()),
        Harm::Strand(delay) => tokio::time::sleep(delay).await,
        Harm::Ambush => {
            let sprung = ends.wait_for(|count| *count >= before + 2);
            tokio::time::timeout(Duration::from_secs(20), sprung)
                .await
                .map(drop)?;
        }
        Harm::LoseResponse | Harm::Delay(_) => {}
    }
    to_broker.write_all(&request).await?;
    tokio::time::timeout(Duration::from_secs(5), from_broker.read_u32())
        .await?
        .map(drop)
}

//! The one way to make an HTTP client, for handlers, token endpoints, collectors and management APIs.
//!
//! No error here quotes a URL or a header, since either may hold a secret.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, Uri};
use hyper_timeout::TimeoutConnector;
use hyper_tls::HttpsConnector;
use hyper_tls::native_tls::{Certificate, TlsConnector};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::{self, ResponseFuture};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;
use url::{Position, Url};

use crate::error::root_cause;

/// [`Client::fetch`] takes no larger answer.
const MAX_ANSWER: usize = 64 << 20;

/// Makes TCP connections, directly or through a proxy.
type Tcp = BoxCloneSyncService<Uri, TokioIo<TcpStream>, tower::BoxError>;

/// A client for one server.
#[derive(Clone, Debug)]
pub struct Client {
    pool: legacy::Client<TimeoutConnector<HttpsConnector<Tcp>>, Full<Bytes>>,
    uri: Uri,
    /// These go with each request.
    pub headers: HeaderMap,
}

impl Client {
    /// A login in the URL is sent as `Authorization`. `roots` are certificates in PEM to trust beside
    /// the system's. `connect_timeout` covers the name's lookup and TLS too.
    pub fn new(url: &str, roots: Option<&str>, connect_timeout: Duration) -> Result<Self, String> {
        let bad = |cause: &dyn std::fmt::Display| {
            format!("it must be an http:// or https:// URL: {cause}")
        };
        let mut url = Url::parse(url).map_err(|error| bad(&error))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(bad(&"it begins with neither"));
        }

        let mut headers = HeaderMap::new();
        if !url.username().is_empty() || url.password().is_some() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            headers.insert(
                AUTHORIZATION,
                basic_login(percent_decode_str(&login).collect::<Vec<u8>>()),
            );
            url.set_username("").and(url.set_password(None)).ok();
        }
        headers.insert(
            HOST,
            url[Position::BeforeHost..Position::AfterPort]
                .parse()
                .map_err(|error| bad(&error))?,
        );
        let uri = url.as_str().parse().map_err(|error| bad(&error))?;

        let mut connector = TimeoutConnector::new(HttpsConnector::from((
            tcp(&uri, connect_timeout),
            tls(roots)?.into(),
        )));
        connector.set_connect_timeout(Some(connect_timeout));
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(connector);
        Ok(Self { pool, uri, headers })
    }

    /// A request for the client's URL. The client's own headers win over these.
    pub fn request(
        &self,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Request<Full<Bytes>> {
        headers.extend(self.headers.clone());
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = headers;
        request
    }

    pub fn send(&self, request: Request<Full<Bytes>>) -> ResponseFuture {
        self.pool.request(request)
    }

    /// Fetches a path below the client's URL.
    pub async fn get(&self, path: &str, timeout: Duration) -> Result<Response<Bytes>, String> {
        let mut request = self.request(Method::GET, HeaderMap::new(), Bytes::new());
        let url = format!("{}/{path}", self.uri.to_string().trim_end_matches('/'));
        *request.uri_mut() = url.parse().map_err(|_| "the path is malformed")?;
        self.fetch(request, timeout).await
    }

    /// Sends a request, and reads the whole answer. Any executor may wait for this, as may a thread
    /// that has none.
    pub async fn fetch(
        &self,
        request: Request<Full<Bytes>>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, String> {
        static BACKGROUND: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
            tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
        });

        let client = self.clone();
        let exchange = async move {
            let (head, body) = client.send(request).await?.into_parts();
            let body = Limited::new(body, MAX_ANSWER).collect().await?;
            Ok::<_, tower::BoxError>(Response::from_parts(head, body.to_bytes()))
        };
        let runtime = BACKGROUND.as_ref().map_err(ToString::to_string)?;
        match runtime
            .spawn(async move { tokio::time::timeout(timeout, exchange).await })
            .await
        {
            Ok(Ok(answer)) => answer.map_err(|error| root_cause(&*error).to_string()),
            _ => Err("no answer".into()),
        }
    }
}

/// The `Authorization` for `USER:PASSWORD`.
pub fn basic_login(login: impl AsRef<[u8]>) -> HeaderValue {
    let mut value = HeaderValue::try_from(format!("Basic {}", STANDARD.encode(login)))
        .expect("base64 is visible ASCII");
    value.set_sensitive(true);
    value
}

/// `HTTPS_PROXY` and `NO_PROXY` apply to https://, but never to this machine itself.
fn tcp(uri: &Uri, connect_timeout: Duration) -> Tcp {
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_connect_timeout(Some(connect_timeout));

    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback());
    let proxy = Matcher::from_env()
        .intercept(uri)
        .filter(|_| uri.scheme_str() == Some("https") && !is_local);
    let Some(proxy) = proxy else {
        return Tcp::new(direct.map_err(Into::into));
    };

    let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    Tcp::new(tunnel.map_err(Into::into))
}

fn tls(roots: Option<&str>) -> Result<TlsConnector, String> {
    let mut tls = TlsConnector::builder();
    if let Some(pem) = roots {
        let roots = Certificate::stack_from_pem(pem.as_bytes())
            .ok()
            .filter(|roots| !roots.is_empty());
        for root in roots.ok_or("its CA file must have certificates in PEM")? {
            tls.add_root_certificate(root);
        }
    }
    tls.build()
        .map_err(|error| format!("cannot set up TLS: {error}"))
}

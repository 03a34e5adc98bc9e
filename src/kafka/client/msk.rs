//! The IAM login of Amazon MSK. It is OAUTHBEARER, with a presigned URL as the token. No request is
//! ever sent to that URL.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use hyper::{Request, Response};
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, EMPTY_STRING_SHA256,
    PayloadHash, RequestSigner,
};
use reqsign_core::{CommandExecute, CommandOutput, Context, FileRead, HttpSend, OsEnv};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use siding_patterns::millis;

use crate::clock;
use crate::config::{MSK_MECHANISM, Properties};
use crate::error::{Result, refused};
use crate::http::{Client, Tls};
use crate::oauth::Token;

const LIFE: Duration = Duration::from_secs(900);
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Signer {
    signer: reqsign_core::Signer<Credential>,
    url: String,
}

impl Signer {
    /// Takes the `aws.*` properties out, if the mechanism is MSK's.
    pub fn take(properties: &mut Properties) -> Result<Option<Self>> {
        if !properties
            .get("sasl.mechanism")
            .is_some_and(|name| name.eq_ignore_ascii_case(MSK_MECHANISM))
        {
            return Ok(None);
        }
        properties.insert("sasl.mechanism".into(), "OAUTHBEARER".into());

        let protocol = properties
            .entry("security.protocol".into())
            .or_insert("SASL_SSL".into());
        if !protocol.to_uppercase().starts_with("SASL_") {
            return Err(refused!("{MSK_MECHANISM} needs security.protocol=SASL_SSL"));
        }

        let variable = || {
            ["AWS_REGION", "AWS_DEFAULT_REGION"]
                .into_iter()
                .find_map(|name| std::env::var(name).ok())
        };
        let region = properties
            .remove("aws.region")
            .or_else(|| region_of(&properties["bootstrap.servers"]))
            .or_else(variable);
        let region = region.ok_or_else(|| refused!("the brokers' names do not say their AWS region; set the property aws.region, or AWS_REGION"))?;

        let context = Context::new()
            .with_env(OsEnv)
            .with_crypto(RustCryptoProvider::new())
            .with_file_read(System)
            .with_http_send(System)
            .with_command_execute(System);
        let own = match properties.remove("aws.profile") {
            Some(profile) => DefaultCredentialProvider::builder()
                .no_env()
                .with_profile(profile)
                .build(),
            None => DefaultCredentialProvider::new(),
        };
        let for_kafka = RequestSigner::new("kafka-cluster", &region);
        let signer = match properties.remove("aws.role.arn") {
            None => reqsign_core::Signer::new(context, own, for_kafka),
            Some(arn) => {
                let sts_region = properties
                    .remove("aws.sts.region")
                    .unwrap_or(region.clone());
                let sts = reqsign_core::Signer::new(
                    context.clone(),
                    own,
                    RequestSigner::new("sts", &sts_region),
                );
                // The broker refuses a renewal under another session name.
                let session = properties
                    .remove("aws.role.session.name")
                    .unwrap_or("siding".into());
                let mut role = AssumeRoleCredentialProvider::new(arn, sts)
                    .with_role_session_name(session)
                    .with_region(sts_region)
                    .with_regional_sts_endpoint();
                if let Some(url) = properties.remove("aws.sts.endpoint") {
                    role = role.with_sts_endpoint(url);
                }
                if let Some(id) = properties.remove("aws.role.external.id") {
                    role = role.with_external_id(id);
                }
                reqsign_core::Signer::new(context, role, for_kafka)
            }
        };
        properties.retain(|name, _| !name.starts_with("aws."));
        Ok(Some(Self {
            signer,
            url: format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect"),
        }))
    }

    /// This blocks while it looks for credentials.
    pub fn token(&self) -> Result<Token> {
        let request = Request::get(&self.url)
            .body(())
            .map_err(|_| refused!("the AWS region is malformed"))?;
        let (mut request, ()) = request.into_parts();
        let signed = futures_executor::block_on(async {
            // Left to itself, the signer would sign as for S3, with no hash of the body.
            request
                .extensions
                .insert(PayloadHash::new(EMPTY_STRING_SHA256)?);
            let credential = self.signer.credential_for(None).await?;
            // The signer would refuse credentials that end within the token's life. The token ends with them.
            let endless = Credential {
                expires_in: None,
                ..credential.clone()
            };
            self.signer
                .sign_with_credential(&mut request, &endless, Some(LIFE))
                .await?;
            Ok::<_, reqsign_core::Error>(credential)
        });
        let credential = signed.map_err(|error| {
            refused!("cannot get AWS credentials for MSK: {error}; siding looks at the AWS_* variables, the profile, a web identity, and the container's or instance's role")
        })?;

        let url = format!(
            "{}&User-Agent=siding%2F{}",
            request.uri,
            env!("CARGO_PKG_VERSION")
        );
        let credential_ends = credential
            .expires_in
            .map_or(i64::MAX, |time| time.as_second() * 1000);
        Ok(Token {
            value: URL_SAFE_NO_PAD.encode(url),
            principal: "msk".into(),
            expires: credential_ends.min(clock::wall() + millis(LIFE)),
        })
    }
}

/// The region in a name such as `b-1.x.y.kafka.eu-west-1.amazonaws.com:9098`.
fn region_of(brokers: &str) -> Option<String> {
    let (host, _) = brokers.split_once(".amazonaws.com")?;
    let mut labels = host.rsplit('.');
    let region = labels.next()?;
    matches!(labels.next()?, "kafka" | "kafka-serverless").then(|| region.to_owned())
}

/// What the search for credentials needs of this machine.
#[derive(Debug)]
struct System;

fn unexpected(cause: impl ToString) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(cause.to_string())
}

impl FileRead for System {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        std::fs::read(path)
            .map_err(|error| unexpected(format!("cannot read {path}")).with_source(error))
    }
}

impl HttpSend for System {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        let client = Client::new(&request.uri().to_string(), &Tls::default(), TIMEOUT / 2)
            .map_err(unexpected)?;
        let (head, body) = request.into_parts();
        client
            .fetch(client.request(head.method, head.headers, body), TIMEOUT)
            .await
            .map_err(unexpected)
    }
}

impl CommandExecute for System {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        args: &'a [&'a str],
    ) -> reqsign_core::Result<CommandOutput> {
        let output = std::process::Command::new(program)
            .args(args)
            .output()
            .map_err(unexpected)?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: Vec::new(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_is_read_from_the_names_of_provisioned_and_serverless_brokers() {
        let names = [
            "b-1.a.b.c2.kafka.eu-west-1.amazonaws.com:9098,b-2.x:1",
            "boot-x.c1.kafka-serverless.us-east-2.amazonaws.com:9098",
            "kafka.eu-west-1.elb.amazonaws.com:9098",
        ];
        assert_eq!(
            names.map(region_of),
            [Some("eu-west-1".into()), Some("us-east-2".into()), None]
        );
    }
}

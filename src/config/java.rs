//! Turns the properties of a Java client into librdkafka's.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN;
use tracing::warn;

use crate::error::{Result, refused};

type Properties = BTreeMap<String, String>;

/// Java's name, and librdkafka's.
const RENAMED: &[(&str, &str)] = &[
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
];

/// Options of a JAAS login module, and librdkafka's properties.
const LOGIN: &[(&str, &str)] = &[
    ("username", "sasl.username"),
    ("password", "sasl.password"),
    ("clientId", "sasl.oauthbearer.client.id"),
    ("clientSecret", "sasl.oauthbearer.client.secret"),
    ("scope", "sasl.oauthbearer.scope"),
];

/// Beginnings of names whose Java values mean nothing here, and whose absence does no harm.
const HARMLESS: &[&str] = &[
    "ssl.protocol",
    "ssl.enabled.protocols",
    "ssl.truststore.password",
    "ssl.keymanager.",
    "ssl.trustmanager.",
    "ssl.secure.random.",
    "sasl.login.refresh.",
    "sasl.login.connect.",
    "sasl.login.read.",
    "sasl.login.retry.",
    "key.",
    "value.",
    "partition.assignment.strategy",
];

/// `overridden` says whether `-X` sets a property, which can take the place of what is refused here.
pub fn translate(mut file: Properties, overridden: impl Fn(&str) -> bool) -> Result<Properties> {
    file.retain(|name, _| !HARMLESS.iter().any(|start| name.starts_with(start)));
    for (java, ours) in RENAMED {
        let value = file.remove(*java);
        file.extend(
            value
                .map(|value| (ours.to_string(), if ours.ends_with(".pem") { with_line_breaks(&value) } else { value })),
        );
    }
    if let Some(check) = file.get_mut("ssl.endpoint.identification.algorithm").filter(|check| check.is_empty()) {
        *check = "none".into();
    }
    if file.contains_key("sasl.oauthbearer.token.endpoint.url") {
        // Kafka's own handler is what siding does by itself. Any other is refused below.
        file.retain(|name, class| {
            name != "sasl.login.callback.handler.class" || !class.starts_with("org.apache.kafka.")
        });
    }
    if let Some(jaas) = file.remove("sasl.jaas.config") {
        file.extend(login(&jaas)?);
    }
    trust_store(&mut file, &overridden)?;
    key_store(&mut file, &overridden)?;
    file.retain(|name, value| name != "auto.offset.reset" || !value.eq_ignore_ascii_case("earliest"));
    for (name, flag) in [("group.id", "--group"), ("auto.offset.reset", "--start-from")] {
        file.remove(name).inspect(|_| warn!("{name} in the properties file is ignored; siding goes by {flag}"));
    }
    for (name, _) in file.extract_if(.., |name, value| is_unknown(name, value)) {
        if ["sasl.", "ssl.", "security."].iter().any(|start| name.starts_with(start)) {
            return Err(refused!(
                "{name} in the properties file has no counterpart in librdkafka; remove it, and set the login or TLS with librdkafka's properties"
            ));
        }
        // A line with no separator is all name, and may be a secret that has lost its own.
        let name = if name.contains('.') { &name } else { "a line" };
        warn!("{name} in the properties file is not one of librdkafka's, and is ignored");
    }
    Ok(file)
}

fn is_unknown(name: &str, value: &str) -> bool {
    matches!(
        ClientConfig::new().set(name, value).create_native_config(),
        Err(KafkaError::ClientConfig(RD_KAFKA_CONF_UNKNOWN, ..))
    )
}

/// Reads `MODULE required name="value" …;`.
fn login(jaas: &str) -> Result<Properties> {
    let words = shlex::split(&jaas.trim_end().trim_end_matches(';').replace('\n', " "));
    let words = words.ok_or_else(|| refused!("sasl.jaas.config has a quotation mark that is not closed"))?;
    let is_known = |module: &String| {
        ["PlainLoginModule", "ScramLoginModule", "OAuthBearerLoginModule"].iter().any(|known| module.ends_with(known))
    };
    let [_, _, options @ ..] = words.as_slice() else {
        return Err(refused!("sasl.jaas.config must be like: MODULE required username=\"…\" password=\"…\";"));
    };
    if !is_known(&words[0]) {
        return Err(refused!(
            "the login module in sasl.jaas.config is not supported; siding logs in with PLAIN, SCRAM or OAUTHBEARER"
        ));
    }
    let (mut properties, mut extensions, mut options) = (Properties::new(), Vec::new(), options.iter().peekable());
    while let Some(word) = options.next() {
        // There may be spaces around the sign.
        let pair = if word.contains('=') {
            word.clone()
        } else {
            format!("{word}{}", options.next().map_or("", String::as_str))
        };
        let (name, value) = pair
            .split_once('=')
            .ok_or_else(|| refused!("an option in sasl.jaas.config is not written name=\"value\""))?;
        let value = if value.is_empty() {
            options.next_if(|next| !next.contains("=") || name == "password").map_or("", String::as_str)
        } else {
            value
        };
        match (LOGIN.iter().find(|(java, _)| *java == name), name.strip_prefix("extension_")) {
            (Some((_, ours)), _) => _ = properties.insert(ours.to_string(), value.to_owned()),
            (_, Some(extension)) => extensions.push(format!("{extension}={value}")),
            _ => {
                return Err(refused!(
                    "sasl.jaas.config has an option that librdkafka lacks; siding knows {}",
                    LOGIN.iter().map(|(java, _)| *java).collect::<Vec<_>>().join(", ")
                ));
            }
        }
    }
    properties.extend((!extensions.is_empty()).then(|| ("sasl.oauthbearer.extensions".into(), extensions.join(","))));
    Ok(properties)
}

fn trust_store(file: &mut Properties, overridden: &impl Fn(&str) -> bool) -> Result<()> {
    let is_pem = file.remove("ssl.truststore.type").is_some_and(|kind| kind.eq_ignore_ascii_case("PEM"));
    match file.remove("ssl.truststore.location") {
        Some(path) if is_pem => _ = file.insert("ssl.ca.location".into(), path),
        Some(path) if !overridden("ssl.ca.location") && !file.contains_key("ssl.ca.location") => {
            return Err(refused!(
                "ssl.truststore.location is a Java trust store, which librdkafka can't read; export it with its password, and add -X ssl.ca.location=ca.pem:\n  keytool -list -rfc -keystore {} -storepass PASSWORD > ca.pem",
                shlex::try_quote(&path).unwrap_or_default()
            ));
        }
        _ => {}
    }
    Ok(())
}

/// librdkafka reads PKCS#12 under the same names.
fn key_store(file: &mut Properties, overridden: &impl Fn(&str) -> bool) -> Result<()> {
    let kind = file.remove("ssl.keystore.type").unwrap_or_default().to_uppercase();
    let Some(path) = file.get("ssl.keystore.location").cloned().filter(|_| !overridden("ssl.keystore.location")) else {
        return Ok(());
    };
    if kind == "PEM" {
        file.remove("ssl.keystore.location");
        file.extend(["ssl.certificate.location", "ssl.key.location"].map(|name| (name.into(), path.clone())));
    } else if std::fs::read(&path).is_ok_and(|store| store.starts_with(&[0xfe, 0xed, 0xfe, 0xed])) {
        return Err(refused!(
            "ssl.keystore.location is a JKS key store, which librdkafka can't read; convert it, and add -X ssl.keystore.location=client.p12:\n  keytool -importkeystore -srckeystore {} -destkeystore client.p12 -deststoretype PKCS12",
            shlex::try_quote(&path).unwrap_or_default()
        ));
    }
    Ok(())
}

/// Continued lines leave a PEM on one line, which Java reads and OpenSSL does not.
fn with_line_breaks(pem: &str) -> String {
    let part = |(index, part): (usize, &str)| {
        if index % 2 == 1 {
            format!("-----{part}-----\n")
        } else {
            part.split_whitespace().map(|line| format!("{line}\n")).collect()
        }
    };
    pem.split("-----").enumerate().map(part).collect()
}

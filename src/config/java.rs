//! Turns the properties of a Java client into librdkafka's.

use std::path::Path;

use rdkafka::ClientConfig;
use tracing::warn;

use super::files::{self, WatchedFiles};
use super::jaas;
use super::properties::{self, Properties};
use super::secrets::{reveal, reveal_as_java};
use crate::error::{Result, refused};

/// Java's name, and librdkafka's.
const RENAMED: &[(&str, &str)] = &[
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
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
    "sasl.kerberos.",
    "ssl.provider",
    "security.providers",
    "config.providers",
    "key.",
    "value.",
    "partition.assignment.strategy",
];

/// The entries of a properties file.
pub fn parse(path: &Path, bytes: &[u8]) -> Result<Properties> {
    // Java itself reads these files as Latin-1.
    let text = files::decode(path, bytes)
        .unwrap_or_else(|_| encoding_rs::mem::decode_latin1(bytes).into_owned());
    let mut entries = Properties::new();
    java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|name, value| _ = entries.insert(name, value.trim_end().to_owned()))
        .map_err(|error| {
            refused!(
                "cannot read {} line {}: it has a malformed escape",
                path.display(),
                error.line_number().unwrap_or(1)
            )
        })?;
    Ok(entries)
}

/// `overridden` says whether `-X` sets a property, which can take the place of what is refused here.
pub fn translate(
    entries: Properties,
    overridden: impl Fn(&str) -> bool,
    files: &mut WatchedFiles,
) -> Result<Properties> {
    let mut file: Properties = entries
        .into_iter()
        .map(|(name, value)| (properties::canonical(&name), value))
        .collect();
    let reveal = if file.contains_key("config.providers") {
        reveal_as_java
    } else {
        reveal
    };
    file.retain(|name, _| !HARMLESS.iter().any(|start| name.starts_with(start)));
    // Java's names for its cipher suites, but for those of TLS 1.3, are not OpenSSL's.
    file.retain(|name, suites| name != "ssl.cipher.suites" || !suites.starts_with("TLS_"));
    // A secret may have quotation marks, so those within a login are revealed after it is parsed.
    if let Some(mut jaas) = file.remove("sasl.jaas.config") {
        if jaas.starts_with("${") {
            jaas = reveal(&jaas, files)?;
        }
        file.extend(jaas::login(&jaas)?);
    }
    for (_, value) in file.iter_mut().filter(|(name, _)| !overridden(name)) {
        *value = reveal(value, files)?;
    }
    for (java, ours) in RENAMED {
        let value = file.remove(*java);
        file.extend(value.map(|value| {
            (
                ours.to_string(),
                if ours.ends_with(".pem") {
                    with_line_breaks(&value)
                } else {
                    value
                },
            )
        }));
    }
    if let Some(check) = file
        .get_mut("ssl.endpoint.identification.algorithm")
        .filter(|check| check.is_empty())
    {
        *check = "none".into();
    }
    if file.contains_key("sasl.oauthbearer.token.endpoint.url") {
        // Kafka's own handler is what siding does by itself. Any other is refused below.
        file.retain(|name, class| {
            name != "sasl.login.callback.handler.class" || !class.starts_with("org.apache.kafka.")
        });
    }
    trust_store(&mut file, &overridden)?;
    key_store(&mut file, &overridden)?;
    file.retain(|name, value| {
        name != "auto.offset.reset" || !value.eq_ignore_ascii_case("earliest")
    });
    file.retain(|name, _| !overridden(name));
    keep_usable(file)
}

/// siding fetches tokens itself, so its build of librdkafka does not take these.
const TOKEN_GRANT: [&str; 7] = [
    "sasl.oauthbearer.method",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.oauthbearer.client.id",
    "sasl.oauthbearer.client.secret",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.extensions",
    "https.ca.location",
];

/// Such a file is often a consumer's or a producer's own, so what siding can't use is passed over.
fn keep_usable(file: Properties) -> Result<Properties> {
    let mut usable = Properties::new();
    for (name, value) in file {
        // A line with no separator is all name, and may be a secret that has lost its own.
        let shown = if properties::is_name(&name) && !value.is_empty() {
            &name
        } else {
            "a line"
        };
        if let Some(why) = properties::conflict(&name, &value) {
            warn!("{shown} in the properties file is ignored: {why}");
        } else if TOKEN_GRANT.contains(&name.as_str())
            || ClientConfig::new()
                .set(&name, &value)
                .create_native_config()
                .is_ok()
        {
            usable.insert(name, value);
        } else if ["sasl.", "ssl.", "security."]
            .iter()
            .any(|start| name.starts_with(start))
        {
            return Err(refused!(
                "{shown} in the properties file has a name or a value that librdkafka lacks; set the login or TLS with librdkafka's properties"
            ));
        } else {
            warn!(
                "{shown} in the properties file has a name or a value that librdkafka lacks, and is ignored"
            );
        }
    }
    Ok(usable)
}

fn trust_store(file: &mut Properties, overridden: &impl Fn(&str) -> bool) -> Result<()> {
    let is_pem = file
        .remove("ssl.truststore.type")
        .is_some_and(|kind| kind.eq_ignore_ascii_case("PEM"));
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
    let kind = file
        .remove("ssl.keystore.type")
        .unwrap_or_default()
        .to_uppercase();
    let Some(path) = file
        .get("ssl.keystore.location")
        .cloned()
        .filter(|_| !overridden("ssl.keystore.location"))
    else {
        return Ok(());
    };
    if kind == "PEM" {
        file.remove("ssl.keystore.location");
        file.extend(
            ["ssl.certificate.location", "ssl.key.location"]
                .map(|name| (name.into(), path.clone())),
        );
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
            part.split_whitespace()
                .map(|line| format!("{line}\n"))
                .collect()
        }
    };
    pem.split("-----").enumerate().map(part).collect()
}

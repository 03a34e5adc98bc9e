//! A broker with the logins and the topic limits of managed clusters.

use std::process::Command;
use std::sync::LazyLock;

use siding_rig::broker::{Cluster, Plan};
use siding_rig::pipe::*;
use siding_rig::pki::Pki;

struct Managed {
    kafka: Kafka,
    pki: Pki,
    /// The listener that wants a login.
    brokers: String,
    _cluster: Cluster,
}

static BROKER: LazyLock<Managed> = LazyLock::new(|| {
    siding_rig::jars::compile_plugins();
    let (pki, port) = (Pki::create(), siding_rig::free_port());
    let login = "org.apache.kafka.common.security";
    let properties = format!(
        "ssl.keystore.type=PEM\nssl.keystore.location={}
create.topic.policy.class.name=ProviderPolicy
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,OAUTHBEARER
listener.name.login.plain.sasl.jaas.config={login}.plain.PlainLoginModule required user_team=\"secret-marker\";
listener.name.login.scram-sha-256.sasl.jaas.config={login}.scram.ScramLoginModule required;
listener.name.login.oauthbearer.sasl.jaas.config={login}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\";
listener.name.login.oauthbearer.sasl.server.callback.handler.class=IamLogin",
        pki.path("server.both"),
    );
    let parent = siding_rig::root().join("target/managed-broker");
    std::fs::remove_dir_all(&parent).ok();
    let cluster = Cluster::start(&Plan {
        properties,
        listeners: vec![("LOGIN", "SASL_SSL", port)],
        format_args: vec![
            "--add-scram".into(),
            "SCRAM-SHA-256=[name=team,password=secret-marker]".into(),
        ],
        parent,
        ..Plan::default()
    });
    Managed {
        kafka: cluster.client(),
        pki,
        brokers: format!("127.0.0.1:{port}"),
        _cluster: cluster,
    }
});

/// A pipeline whose own topics begin with `prefix`, which the broker's policy goes by.
fn pipe(prefix: &str, pattern: &'static str) -> Pipe<'static> {
    let pipe = Pipe::on(&BROKER.kafka, pattern, 1);
    let [group, retry, redirected, dead] = [&pipe.group, &pipe.retry, &pipe.redirected, &pipe.dead]
        .map(|name| format!("{prefix}{name}"));
    Pipe {
        group,
        retry,
        redirected,
        dead,
        ..pipe
    }
}

/// A command through the listener with logins. It finds no AWS credentials but those that it is given.
fn logging_in(command: &str, pipe: &Pipe<'_>) -> Command {
    let mut flags = pipe.flags();
    flags[3] = &BROKER.brokers;
    let mut siding = binary();
    siding.arg(command).args(flags).args([
        "--handler",
        "forward",
        "-X",
        &format!("ssl.ca.location={}", BROKER.pki.path("ca.pem")),
    ]);
    let unset = [
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_SESSION_TOKEN",
        "AWS_PROFILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    ];
    for name in unset {
        siding.env_remove(name);
    }
    siding.envs([
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_REGION", "eu-west-1"),
        ("HOME", "/nonexistent"),
    ]);
    siding
}

const OWN_KEYS: [(&str, &str); 2] = [
    ("AWS_ACCESS_KEY_ID", "OWNKEY0000000000"),
    ("AWS_SECRET_ACCESS_KEY", "own/secret+marker"),
];

#[test]
fn each_providers_file_logs_in_and_gets_its_topics_within_the_limits() {
    let logins = [
        (
            "confluent-cloud",
            [
                ("KAFKA_API_KEY", "team"),
                ("KAFKA_API_SECRET", "secret-marker"),
            ],
        ),
        (
            "redpanda-cloud",
            [("KAFKA_USER", "team"), ("KAFKA_PASSWORD", "secret-marker")],
        ),
        ("amazon-msk", OWN_KEYS),
    ];
    for (provider, variables) in logins {
        let pipe = pipe("capped", ORDERED);
        let start = |command| {
            Process::start(
                logging_in(command, &pipe)
                    .args(["-c", &format!("config/{provider}.toml")])
                    .envs(variables),
            )
        };
        start("check")
            .wait()
            .expect(0, &["max.message.bytes=8388608", "That is too short"]);
        assert!(pipe.kafka.leaders(&pipe.retry).is_empty());
        pipe.send("A1");
        let mut app = start("run");
        assert_eq!(pipe.outputs(1), ["A1"]);
        assert!(!app.stop().stderr.contains("marker"));
        let settings = [
            "max.message.bytes",
            "min.compaction.lag.ms",
            "segment.bytes",
        ]
        .map(|name| pipe.kafka.setting(&pipe.redirected, name));
        assert_eq!(settings, ["8388608", "3600000", "268435456"]);
    }
}

#[test]
fn a_forbidden_setting_is_left_out_only_where_the_guarantees_allow() {
    let held = pipe("serverless", ORDERED);
    held.start(&["--handler", "forward"]).wait().expect(
        2,
        &[
            "You may not change min.compaction.lag.ms here",
            "other three patterns",
        ],
    );
    assert!(
        [&held.retry, &held.redirected, &held.dead]
            .iter()
            .all(|topic| held.kafka.leaders(topic).is_empty())
    );

    let pipe = pipe("serverless", RETRY);
    let handler = Server::start(|call| {
        if call.attempt() < 2 {
            status(409)
        } else {
            call.echo()
        }
    });
    pipe.send("A1");
    let _app = pipe.run(&handler, &[]);
    assert_eq!(pipe.outputs(1), ["A1"]);
    assert_eq!(pipe.kafka.setting(&pipe.retry, "retention.ms"), "-1");
}

#[test]
fn a_policy_that_allows_no_topic_is_quoted() {
    pipe("closed", DEAD)
        .start(&["--handler", "forward"])
        .wait()
        .expect(2, &["Ask the platform team for topics", "siding plan"]);
}

#[test]
fn amazons_java_files_work_and_wrong_or_missing_keys_are_named() {
    let amazon = "software.amazon.msk.auth.iam";
    let files = [
        format!("sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config={amazon}.IAMLoginModule required;\nsasl.client.callback.handler.class={amazon}.IAMClientCallbackHandler"),
        format!("sasl.mechanism=OAUTHBEARER\nsasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;
sasl.login.callback.handler.class={amazon}.IAMOAuthBearerLoginCallbackHandler\nsasl.client.callback.handler.class={amazon}.IAMOAuthBearerLoginCallbackHandler"),
    ];
    let pipe = pipe("", DEAD);
    for properties in files {
        let (_file, path) = file(format!("security.protocol=SASL_SSL\n{properties}"));
        let check = |keys: &[(&str, &str)]| {
            Process::start(
                logging_in("check", &pipe)
                    .args(["-F", &path])
                    .envs(keys.iter().copied()),
            )
            .wait()
        };
        check(&OWN_KEYS).expect(0, &[]);
        check(&[OWN_KEYS[0], (OWN_KEYS[1].0, "wrong")]).expect(2, &["cannot log in"]);
        check(&[]).expect(2, &["cannot get AWS credentials"]);
    }
}

#[test]
fn an_assumed_role_is_renewed_under_one_session_name() {
    let sts = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let asked = sts.clone();
    let url = siding_rig::handler::any_method(move |request| {
        asked.lock().unwrap().push(request);
        let expiry = humantime::format_rfc3339_seconds(
            std::time::SystemTime::now() + std::time::Duration::from_secs(16),
        );
        format!(
            "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLEKEY000000000</AccessKeyId><SecretAccessKey>role/secret+marker</SecretAccessKey><SessionToken>session/token+marker==</SessionToken><Expiration>{expiry}</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
        )
    });
    let pipe = pipe("", DEAD);
    let mut command = logging_in("run", &pipe);
    command.args([
        "-X",
        "sasl.mechanism=AWS_MSK_IAM",
        "-X",
        "aws.role.arn=arn:aws:iam::123456789012:role/orders",
        "-X",
        &format!("aws.sts.endpoint={url}"),
        "--log-level",
        "debug",
    ]);
    let mut app = Process::start(command.envs(OWN_KEYS));
    pipe.send("A1");
    pipe.outputs(1);
    wait_until("the first credentials to expire", || {
        sts.lock().unwrap().len() > 3
    });
    pipe.send("A2");
    pipe.outputs(2);
    assert!(
        sts.lock()
            .unwrap()
            .iter()
            .all(|request| request.contains("RoleSessionName=siding"))
    );
    assert!(!app.stop().stderr.contains("+marker"));
}

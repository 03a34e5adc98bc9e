//! Java programs from Maven Central, kept under `target/jars`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::process::Process;
use crate::root;

/// The directory with the jars that a `pom.xml` depends on. They are fetched at first use.
pub(crate) fn fetch(name: &str, pom: &Path, properties: &[String]) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _guard = ONE_AT_A_TIME.lock();
    let directory = root().join("target/jars").join(name);
    if !directory.exists() {
        let partial = root().join(format!("target/jars/{name}-{}", std::process::id()));
        let mut maven = Command::new("mvn");
        maven
            .args(["-q", "-B", "-f"])
            .arg(pom)
            .arg("dependency:copy-dependencies")
            .args(properties);
        let output = maven
            .arg(format!("-DoutputDirectory={}", partial.display()))
            .output();
        let output =
            output.expect("these tests need real Apache Kafka: install Java 17 or later and Maven");
        assert!(
            output.status.success(),
            "Maven could not fetch {name}: {}",
            String::from_utf8_lossy(&output.stdout)
        );
        std::fs::rename(partial, &directory).ok();
    }
    directory
}

/// A command that runs a class from a directory with Java files and a `pom.xml`. They are compiled
/// at first use, with every warning an error.
pub fn compiled(directory: &str, options: &[&str], class: &str) -> Command {
    static DONE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let directory = root().join(directory);
    let jars = fetch(
        directory.file_name().unwrap().to_str().unwrap(),
        &directory.join("pom.xml"),
        &[],
    );
    let (path, mut done) = (
        format!("{0}:{0}/*:{1}", jars.display(), directory.display()),
        DONE.lock().unwrap(),
    );
    if done.insert(directory.clone()) {
        let sources = directory
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension() == Some("java".as_ref()));
        let mut javac = Command::new("javac");
        javac
            .args([
                "-Xlint:all,-classfile,-path,-processing",
                "-Werror",
                "-cp",
                &path,
                "-d",
            ])
            .arg(&jars)
            .args(sources);
        Process::start(&javac).wait_long(120).expect(0, &[]);
    }
    let mut java = Command::new("java");
    java.args(options).args([
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=off",
        "-cp",
        &path,
        class,
    ]);
    java
}

/// The Kafka release in `SIDING_TEST_KAFKA_VERSION`, or else `usual`.
pub fn kafka_version(usual: &str) -> String {
    std::env::var("SIDING_TEST_KAFKA_VERSION").unwrap_or_else(|_| usual.into())
}

pub const NEWEST_KAFKA: &str = "4.4.0";

/// The class path of a Kafka release.
fn kafka(version: &str) -> String {
    let jars = fetch(
        &format!("kafka-{version}"),
        &root().join("tests/rig/pom.xml"),
        &[format!("-Dkafka.version={version}")],
    );
    format!("{}/*:{}", jars.display(), root().join(PLUGINS).display())
}

const PLUGINS: &str = "target/jars/plugins";

/// Compiles the classes in `tests/rig/plugins`, which a broker's properties can then name.
pub fn compile_plugins() {
    let mut javac = Command::new("javac");
    javac.args([
        "-Xlint:all,-classfile,-path,-processing",
        "-Werror",
        "-d",
        PLUGINS,
        "-cp",
        &kafka(&kafka_version(NEWEST_KAFKA)),
    ]);
    javac.args(
        ["ProviderPolicy", "IamLogin"].map(|class| format!("tests/rig/plugins/{class}.java")),
    );
    Process::start(&javac).wait_long(120).expect(0, &[]);
}

/// Options for a Java process that should start quickly, and need not run fast.
pub const QUICK_START: &[&str] = &["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g"];

/// A command that runs a class from Kafka's jars.
pub fn java(options: &[&str], class: &str) -> Command {
    java_of(&kafka_version(NEWEST_KAFKA), options, class)
}

/// The same, from this release.
pub fn java_of(version: &str, options: &[&str], class: &str) -> Command {
    let mut java = Command::new("java");
    java.args(options).args([
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        &kafka(version),
        class,
    ]);
    java
}

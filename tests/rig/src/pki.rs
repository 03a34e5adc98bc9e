//! A private certificate authority, made with the `openssl` command.

use std::process::Command;

use crate::process::Process;

/// The password of every key store and encrypted key.
pub const KEY_PASSWORD: &str = "key-marker-7f3a";

/// `ca.pem`, and for `server` and `client` each a `.pem`, a `.key`, a `.both` and a `.p12`.
pub struct Pki(tempfile::TempDir);

impl Pki {
    pub fn create() -> Self {
        let script = format!(
            "new='openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -x509 -days 2'
            $new -subj /CN=test-ca -keyout ca.key -out ca.pem
            for name in server client; do
              $new -subj /CN=$name -CA ca.pem -CAkey ca.key -keyout $name.key -out $name.pem \
                -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
              cat $name.key $name.pem > $name.both
              openssl pkcs12 -export -in $name.pem -inkey $name.key -out $name.p12 -passout pass:{KEY_PASSWORD}
              openssl pkcs8 -topk8 -in $name.key -out $name.locked -passout pass:{KEY_PASSWORD}
            done"
        );
        let directory = tempfile::tempdir().unwrap();
        Process::start(
            Command::new("sh")
                .args(["-ec", &script])
                .current_dir(&directory),
        )
        .wait()
        .expect(0, &[]);
        Self(directory)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}

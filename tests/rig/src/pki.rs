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
                -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:handler.test
              cat $name.key $name.pem > $name.both
              openssl pkcs12 -export -in $name.pem -inkey $name.key -out $name.p12 -passout pass:{KEY_PASSWORD}
              openssl pkcs8 -topk8 -in $name.key -out $name.locked -passout pass:{KEY_PASSWORD}
            done"
        );
        let pki = Self(tempfile::tempdir().unwrap());
        pki.run(&script);
        pki
    }

    /// Runs a script in the directory, with the password in `$PASSWORD`.
    pub fn run(&self, script: &str) {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .env("PASSWORD", KEY_PASSWORD)
            .current_dir(&self.0);
        Process::start(&shell).wait().expect(0, &[]);
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}

//! The settings of a running server, which change when their file does.

use parking_lot::RwLock;
use std::sync::Arc;

use crate::{Access, Config, ConfigError};

#[derive(Clone)]
pub struct LiveConfig(Arc<RwLock<Arc<Config>>>);

impl LiveConfig {
    pub fn new(config: Arc<Config>) -> Self {
        Self(Arc::new(RwLock::new(config)))
    }

    pub fn get(&self) -> Arc<Config> {
        self.0.read().clone()
    }

    /// Takes new settings. What is bound at the start stays: the lake, the ports and their certificate.
    pub fn replace(&self, new: Config) -> Result<(), ConfigError> {
        let Config { lake, listen, pg_listen, tls, access, .. } = (*self.get()).clone();
        let new = Config { lake, listen, pg_listen, tls, access, ..new };
        new.validate()?;
        *self.0.write() = Arc::new(new);
        Ok(())
    }

    /// The settings as they hold for the sender of `secret`, unless it needs a token and that is none.
    pub fn for_secret(&self, secret: Option<&str>) -> Option<Arc<Config>> {
        let config = self.get();
        if config.tokens.is_empty() {
            return Some(config);
        }
        // Hashes compare in constant time.
        let sent = blake3::hash(secret?.as_bytes());
        let token = config.tokens.iter().find(|token| blake3::hash(token.secret.as_bytes()) == sent)?;
        let access = Access { token: Some(Arc::new(token.clone())), ..config.access.clone() };
        Some(Arc::new(Config { access, ..(*config).clone() }))
    }
}

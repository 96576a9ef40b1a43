//! What every command starts from: the settings and the lake.

use std::path::{Path, PathBuf};

use lakewind_config::{Config, ConfigError};
use lakewind_lake::{Error, Lake, Result};
use lakewind_snapshot::Caller;

use crate::cli::Cli;
use crate::remote::Remote;

pub struct Context {
    pub config: Config,
    pub config_path: Option<PathBuf>,
    /// The command with the options that chose this lake, ready to paste.
    pub program: String,
    pub server: Option<Remote>,
}

pub fn misconfigured(error: ConfigError) -> Error {
    Error::Usage(error.to_string())
}

/// Words as a shell would need them.
pub fn shell_words<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
}

pub fn arguments() -> Vec<String> {
    std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()).collect()
}

impl Context {
    pub fn new(cli: &Cli) -> Result<Self> {
        let path = cli.config.as_deref().or(Some(Path::new("lakewind.toml")).filter(|path| path.exists()));
        let mut config = path.map(Config::load).transpose().map_err(misconfigured)?.unwrap_or_default();
        if let Some(lake) =
            cli.lake.clone().or_else(|| std::env::var("LAKEWIND_LAKE").ok().filter(|lake| !lake.is_empty()))
        {
            config.lake = lake;
        }
        let mut program = vec![arguments().swap_remove(0)];
        program.extend(cli.lake.iter().flat_map(|lake| ["--lake".into(), lake.clone()]));
        program.extend(cli.config.iter().flat_map(|path| ["-c".into(), path.display().to_string()]));
        let is_typed = |option: &str| arguments().iter().any(|word| word.split('=').next() == Some(option));
        // An option goes before a variable.
        let server = cli
            .server
            .as_deref()
            .filter(|url| !url.is_empty() && (cli.lake.is_none() || is_typed("--server")))
            .map(|url| Remote::new(url, cli.token.clone()))
            .transpose()?;
        if server.is_none() && is_typed("--token") {
            return Err(Error::Usage("--token needs --server: a command on the lake itself sees everything".into()));
        }
        Ok(Self {
            config,
            config_path: path.map(PathBuf::from),
            program: shell_words(program.iter().map(String::as_str)),
            server,
        })
    }

    pub fn lake(&self) -> Result<Lake> {
        self.require_lake().and_then(|()| Lake::open(&self.config.lake))
    }

    /// The lake, which is made if there is none.
    pub fn new_lake(&self) -> Result<Lake> {
        self.require_lake().and_then(|()| Lake::create(&self.config.lake))
    }

    fn require_lake(&self) -> Result<()> {
        let refusal =
            || Error::Usage("this works on the lake itself: leave out --server, and unset LAKEWIND_SERVER".into());
        self.server.is_none().then_some(()).ok_or_else(refusal)
    }

    pub fn caller(&self) -> Caller {
        // A remedy repeats the command, and must not show a database's password.
        let arguments = arguments();
        let is_secret = |word: &str| word.contains("://") && (word.contains('@') || word.contains("password="));
        let shown = arguments.iter().map(|word| if is_secret(word) { "SECRET" } else { word });
        Caller::Shell { program: self.program.clone(), command: shell_words(shown) }
    }
}

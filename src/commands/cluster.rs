//! `cluster`, and `--cluster`, which only a build with that feature has.

pub use available::{rows, run, workers};

#[cfg(feature = "cluster")]
mod available {
    use lakewind_cluster::{Cluster, run_executor, run_scheduler};
    use lakewind_export::Workers;
    use lakewind_lake::Result;
    use lakewind_snapshot::Answer;

    use crate::cli::ClusterCommand;
    use crate::commands::read::Rows;
    use crate::context::Context;
    use crate::signals::stop_on_signal;

    pub fn run(context: Context, command: ClusterCommand) -> Result<()> {
        match command {
            ClusterCommand::Scheduler { listen } => run_scheduler(listen, stop_on_signal()?.cancelled_owned()),
            ClusterCommand::Executor { scheduler, listen, host } => {
                run_executor(context.lake()?, context.config, &scheduler, listen, host)
            }
        }
    }

    pub fn rows(url: &str, ranges: u16, prepare: impl FnOnce() -> Result<Answer>) -> Result<Rows> {
        let (cluster, answer) = (Cluster::at(url, ranges.into())?, prepare()?);
        Ok(Rows::Streamed(answer.schema(), Box::new(cluster.rows(&answer)?), answer.summary))
    }

    pub fn workers(url: &str, ranges: u16) -> Result<Box<dyn Workers>> {
        Ok(Box::new(Cluster::at(url, ranges.into())?))
    }
}

#[cfg(not(feature = "cluster"))]
mod available {
    use lakewind_export::Workers;
    use lakewind_lake::{Error, Result};
    use lakewind_snapshot::Answer;

    use crate::cli::ClusterCommand;
    use crate::commands::read::Rows;
    use crate::context::Context;

    fn left_out<T>() -> Result<T> {
        Err(Error::Usage(
            "this build of lakewind can't use a cluster\n  \
             make one that can, in the source folder: cargo install --locked --path . --features cluster"
                .into(),
        ))
    }

    pub fn run(_: Context, _: ClusterCommand) -> Result<()> {
        left_out()
    }

    pub fn rows(_: &str, _: u16, _: impl FnOnce() -> Result<Answer>) -> Result<Rows> {
        left_out()
    }

    pub fn workers(_: &str, _: u16) -> Result<Box<dyn Workers>> {
        left_out()
    }
}

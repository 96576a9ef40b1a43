//! The parts of the benchmark that must be fast. `bench/run` drives them.

mod commits;
mod kafka;
mod translate;
mod workload;

use std::error::Error;
use std::io::{BufWriter, Write};

use std::net::TcpListener;

use clap::Parser;
use lakewind_bench::serve_schemas;

use translate::Messages;
use workload::Workload;

#[derive(Parser)]
enum Command {
    /// Print the workload's values, one a line
    Generate(Workload),
    /// Print Debezium's messages in another producer's form: one of lakewind_bench::DIALECTS
    Translate {
        dialect: String,
        /// One update in this many leaves `note` unchanged
        #[arg(long)]
        unchanged_every: Option<u64>,
        #[command(flatten)]
        messages: Messages,
    },
    /// Serve their Avro schemas on a loopback address
    Registry {
        address: String,
        #[command(flatten)]
        messages: Messages,
    },
    /// Make a topic and send the workload to it
    Produce {
        brokers: String,
        topic: String,
        #[command(flatten)]
        workload: Workload,
    },
    /// Read and discard this many messages
    Discard { brokers: String, topic: String, messages: u64 },
    /// Run librdkafka's mock cluster, print its address, and produce each TOPIC<TAB>KEY<TAB>VALUE of standard input
    Broker {
        #[arg(long)]
        partitions: i32,
        topics: Vec<String>,
    },
    /// Ingest such lines as one partition, commit after so many, and print each commit's seconds
    Commits { lake: String, messages_each: i64 },
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut out = BufWriter::with_capacity(1 << 20, std::io::stdout());
    match Command::parse() {
        Command::Generate(workload) => {
            workload.each(|_, value| Ok(writeln!(out, "{value}")?))?;
            Ok(out.flush()?)
        }
        Command::Translate { dialect, unchanged_every, messages } => {
            messages.translate(&dialect, unchanged_every, &mut out)
        }
        Command::Registry { address, messages } => {
            Ok(serve_schemas(&TcpListener::bind(address)?, &messages.table()?, |_| None)?)
        }
        Command::Produce { brokers, topic, workload } => kafka::produce(&brokers, &topic, &workload),
        Command::Discard { brokers, topic, messages } => kafka::discard(&brokers, &topic, messages),
        Command::Broker { partitions, topics } => kafka::broker(&topics, partitions),
        Command::Commits { lake, messages_each } => commits::run(&lake, messages_each),
    }
}

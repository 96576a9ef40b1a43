//! Kafka clients, and asking the broker where its partitions end.

use std::collections::HashMap;
use std::time::Duration;

use lakewind_config::{Source, TopicPattern};
use lakewind_lake::{Error, Result, SourceTime};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use super::stream::{PartitionEnd, Probe};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

const DEFAULTS: [(&str, &str); 7] = [
    ("client.id", "lakewind"),
    ("fetch.wait.max.ms", "10"),
    ("fetch.queue.backoff.ms", "5"),
    ("queued.max.messages.kbytes", "32768"),
    ("fetch.max.bytes", "4194304"),
    ("reconnect.backoff.max.ms", "2000"),
    ("isolation.level", "read_committed"),
];

/// Exactly-once depends on these.
const FIXED: [(&str, &str); 4] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
];

/// Keeps librdkafka's account of a failure, which says more than the error code of a request.
#[derive(Default)]
pub struct Context(Mutex<Option<String>>);

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(rdkafka::types::RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock() = Some(reason.into());
        }
    }
}

impl ConsumerContext for Context {}

pub type Client = BaseConsumer<Context>;

pub fn connect(source: &Source) -> Result<Client> {
    let unusable = |reason: String| Error::Usage(format!("source \"{}\": {reason}", source.name));
    if let Some((name, _)) = FIXED.iter().find(|(name, _)| source.kafka.contains_key(*name)) {
        return Err(unusable(format!("`{name}` cannot be set, since Lakewind keeps its offsets in the lake")));
    }
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &source.brokers).set("group.id", format!("lakewind.{}", source.name));
    let own = source.kafka.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    config.extend(
        DEFAULTS.into_iter().chain(own).chain(FIXED).map(|(name, value)| (name.to_string(), value.to_string())),
    );
    config.create_with_context(Context::default()).map_err(|error| match error {
        // The full error quotes the value, which may be a secret.
        KafkaError::ClientConfig(_, reason, name, _) => unusable(format!("Kafka setting `{name}`: {reason}")),
        other => unusable(other.to_string()),
    })
}

/// The first and last offsets of every partition that the source reads.
pub fn probe(client: &Client, source: &Source) -> Probe {
    let asked = SourceTime::now();
    let (ends, trouble) = fetch_ends(client, source).unwrap_or_else(|error| {
        // Polling delivers the connection's errors to the context.
        while client.poll(Duration::from_millis(10)).is_some() {}
        let reason = client.context().0.lock().clone().unwrap_or_else(|| error.to_string());
        // Each attempt's timing is left out, so that the same trouble reads the same.
        (
            Vec::new(),
            Some(format!("cannot reach {}: {}", source.brokers, reason.split(" (after ").next().unwrap_or_default())),
        )
    });
    Probe { asked, answered: SourceTime::now(), ends, trouble }
}

fn fetch_ends(client: &Client, source: &Source) -> KafkaResult<(Vec<PartitionEnd>, Option<String>)> {
    let metadata = client.fetch_metadata(None, REQUEST_TIMEOUT)?;
    let topics: Vec<_> = metadata.topics().iter().filter(|topic| source.reads(topic.name())).collect();
    let mut trouble = topics
        .iter()
        .find(|topic| topic.partitions().is_empty())
        .map(|topic| format!("the broker lists no partitions of {}", topic.name()));
    if topics.is_empty() {
        trouble = Some(format!(
            "no topic matches {}",
            source.topics.iter().map(TopicPattern::as_str).collect::<Vec<_>>().join(" or ")
        ));
    }
    // Each leader is asked apart, so that one that is down holds back only its own partitions.
    let mut by_leader: HashMap<i32, Vec<(&str, i32)>> = HashMap::new();
    for topic in topics {
        topic.partitions().iter().for_each(|partition| {
            by_leader.entry(partition.leader()).or_default().push((topic.name(), partition.id()))
        });
    }
    let mut ends = Vec::new();
    for (leader, partitions) in by_leader {
        let offsets = |which| offsets(client, &partitions, which).ok();
        let (first, end) = (leader >= 0)
            .then(|| offsets(Offset::Beginning).and_then(|first| Some((first, offsets(Offset::End)?))))
            .flatten()
            .unwrap_or_default();
        for (topic, partition) in partitions {
            let key = (topic.to_string(), partition);
            match (first.get(&key), end.get(&key)) {
                (Some(&Offset::Offset(first_offset)), Some(&Offset::Offset(end_offset))) => {
                    ends.push(PartitionEnd { topic: key.0, partition, first_offset, end_offset })
                }
                _ => trouble = Some(format!("the leader of {topic}/{partition} does not answer")),
            }
        }
    }
    Ok((ends, trouble))
}

fn offsets(client: &Client, partitions: &[(&str, i32)], which: Offset) -> KafkaResult<HashMap<(String, i32), Offset>> {
    let mut list = TopicPartitionList::new();
    partitions.iter().try_for_each(|&(topic, partition)| list.add_partition_offset(topic, partition, which))?;
    Ok(client.offsets_for_times(list, REQUEST_TIMEOUT)?.to_topic_map())
}

//! `lakewind demo`: an embedded broker, a sample shop and the server.

mod office;
mod shop;
mod welcome;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use lakewind_config::LiveConfig;
use lakewind_config::{Config, Decoding, Format, Source, TopicPattern};
use lakewind_lake::{Error, Lake, Result, SourceTime, parallel};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::cli::Role;
use crate::commands::serve;
use crate::context::misconfigured;
use crate::signals::stop_on_signal;
use shop::{Message, Shop};

const HISTORY: Duration = Duration::from_secs(3 * 86_400);
const LIVE_STEP: Duration = Duration::from_millis(500);

fn broker_error(error: rdkafka::error::KafkaError) -> Error {
    Error::Failed(format!("the embedded broker: {error}"))
}

/// Only a lake that is named on the command line is used, so that a configured one is never written to.
pub fn run(lake: Option<String>, listen: Option<SocketAddr>) -> Result<()> {
    let stop = stop_on_signal()?;
    let scratch = tempfile::Builder::new().prefix("lakewind-demo-").tempdir()?;
    let lake = lake.unwrap_or_else(|| scratch.path().join("lake").display().to_string());
    let mut config = Config { lake, ..Config::default() };
    config.listen = listen.unwrap_or(config.listen);
    config.validate().map_err(misconfigured)?;
    let listener = serve::listen(config.listen)
        .or_else(|error| if listen.is_some() { Err(error) } else { Ok(TcpListener::bind((config.listen.ip(), 0))?) })?;
    config.listen = listener.local_addr()?;
    let lake = Lake::create(&config.lake)?;
    if !lake.table_names()?.is_empty() {
        return Err(Error::Usage(format!(
            "the demo needs an empty lake, and {} has tables: leave out --lake",
            config.lake
        )));
    }

    eprintln!("The console: http://{}", config.listen);

    let cluster = MockCluster::new(1).map_err(broker_error)?;
    let topics = shop::TABLES.map(shop::topic);
    topics.iter().try_for_each(|topic| cluster.create_topic(topic, 3, 1)).map_err(broker_error)?;
    let mut source = Source::new(
        "shop".into(),
        cluster.bootstrap_servers(),
        topics.map(TopicPattern::Name).into(),
        Decoding::new(Format::Debezium),
    );
    let producer = ClientConfig::new()
        .set("bootstrap.servers", &source.brokers)
        .set("compression.type", "zstd")
        .create()
        .map_err(broker_error)?;
    (source.commit_interval, source.settle) = (Duration::from_secs(1), Duration::from_secs(1));
    config.sources.push(source);
    let opened = SourceTime::now().minus(HISTORY);
    config.exports.push(office::nightly_export(scratch.path(), opened)?);
    let config = Arc::new(config);

    eprintln!("Opening a shop with three days of history…");
    let (mut shop, initial_read) = Shop::open(opened);
    send(&producer, initial_read)?;
    while let Some(time) = Some(shop.next_time()).filter(|&time| time < SourceTime::now()) {
        send(&producer, shop.step(time))?;
    }
    producer.flush(Duration::from_secs(30)).map_err(broker_error)?;

    std::thread::scope(|scope| {
        let server = scope.spawn(|| {
            serve::serve(
                &lake,
                &LiveConfig::new(config.clone()),
                None,
                &[Role::Ingest, Role::Maintain, Role::Api],
                Some(listener),
                &stop,
            )
        });
        let trade = scope.spawn(|| {
            while !stop.is_cancelled() {
                send(&producer, shop.step(SourceTime::now()))?;
                parallel::sleep(LIVE_STEP, || stop.is_cancelled());
            }
            Ok(())
        });
        let shown = welcome::introduce(&lake, &config, &stop)
            .inspect(|()| welcome::open_browser(config.listen))
            .and_then(|()| office::work(&lake, &config, &stop))
            .or_else(|error| if stop.is_cancelled() { Ok(()) } else { Err(error) })
            .inspect_err(|_| stop.cancel());
        [server, trade].map(parallel::joined).into_iter().fold(shown, Result::and)
    })
}

fn send(producer: &BaseProducer, messages: Vec<Message>) -> Result<()> {
    for Message { topic, key, value } in &messages {
        let record = BaseRecord { payload: value.as_deref(), ..BaseRecord::<str, str>::to(topic).key(key.as_str()) };
        producer.send(record).map_err(|(error, _)| broker_error(error))?;
    }
    producer.poll(Duration::ZERO);
    Ok(())
}

//! Metadata and FindCoordinator: the brokers as a client can reach them, and what is where.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use futures_util::stream::{self, StreamExt};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest, MetadataResponse,
};
use trefoil_adapter::model::{BrokerId, Refusal, Set, TopicId, stable_hash};
use trefoil_adapter::stored::{Right, StoredTopic};
use trefoil_proto::address::{Address, Reachable};

use super::errors::Fault;
use super::wire::text;
use super::{ConnectionState, configs, name_of};

const CREATED_AT_ONCE: usize = 16;

pub struct KafkaBroker {
    pub id: i32,
    broker: BrokerId,
    address: Address,
}

fn node_id(site: u64) -> i32 {
    (site % i32::MAX as u64) as i32
}

/// The node that clients are sent to for a group. Each lists only its own groups, since clients
/// add up the lists of all.
pub fn coordinator<'a>(nodes: &'a [KafkaBroker], group: &str) -> Option<&'a KafkaBroker> {
    nodes
        .iter()
        .max_by_key(|node| stable_hash(&[&node.id.to_be_bytes(), group.as_bytes()].concat()))
}

impl ConnectionState {
    /// This broker first.
    pub fn nodes(&self) -> Vec<KafkaBroker> {
        let (hub, sites) = (&self.backend().hub, self.backend().stored.sites());
        let reached = self
            .arrival
            .local_ip
            .unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST))
            .to_canonical();
        // A client that has come from afar by a further port cannot reach a main one on loopback.
        let main = hub
            .whereabouts
            .get()
            .map(|it| it.address(reached))
            .filter(|it| reached.is_loopback() || !it.is_loopback());
        let peers = sites
            .iter()
            .skip(1)
            .filter(|_| main.is_some())
            .filter_map(|site| {
                let address = site.address.parse::<Address>().ok()?.through(reached);
                Some(KafkaBroker {
                    id: node_id(site.id),
                    broker: site.broker,
                    address,
                })
            });
        let address = main.clone().unwrap_or_else(|| {
            SocketAddr::new(reached, self.arrival.local_port.unwrap_or(0)).into()
        });
        let own = KafkaBroker {
            id: sites.first().map_or(0, |it| node_id(it.id)),
            broker: hub.id,
            address,
        };
        [own].into_iter().chain(peers).collect()
    }

    pub async fn metadata(&self, asked: MetadataRequest, version: i16) -> MetadataResponse {
        let names = match asked.topics.filter(|all| version > 0 || !all.is_empty()) {
            Some(all) => Set::from_iter(all.into_iter().map(|it| it.name.unwrap_or_default().0)),
            // Queues are left out, or a subscription by pattern would take them.
            None => (self.backend().hub.list_topics(&self.principal).iter())
                .filter(|it| it.durable.is_some() && !it.id.as_str().starts_with(['_', '$']))
                .map(|it| text(name_of(&it.id)))
                .collect(),
        };
        let creates = asked.allow_auto_topic_creation || version < 4;
        let finding = stream::iter(names)
            .map(|name| async move { (self.find_or_create(&name, creates).await, name) });
        let found: Vec<_> = finding.buffered(CREATED_AT_ONCE).collect().await;
        // Only now, since the first topic founds storage.
        let nodes = self.nodes();
        let topics = found.into_iter().map(|(topic, name)| {
            let answer = MetadataResponseTopic::default().with_name(Some(name.into()));
            match topic {
                Ok(topic) => answer.with_partitions(
                    (0..topic.partitions)
                        .map(|it| self.describe_partition(&topic, it, &nodes))
                        .collect(),
                ),
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        let brokers = nodes.iter().map(|node| {
            let broker = MetadataResponseBroker::default().with_node_id(node.id.into());
            broker
                .with_host(text(node.address.host()))
                .with_port(node.address.port().into())
        });
        MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_cluster_id(Some(text(&self.backend().hub.config.network)))
            .with_controller_id(nodes[0].id.into())
            .with_topics(topics.collect())
    }

    async fn find_or_create(
        &self,
        name: &str,
        creates: bool,
    ) -> Result<StoredTopic, ResponseError> {
        let create = async |id: &TopicId| {
            let created = self
                .backend()
                .stored
                .create(&self.principal, id, configs::defaults())
                .await;
            created.inspect_err(|why| self.log("made no topic for the Kafka connection", why))?;
            self.topic(name, Right::Describe)
        };
        let found = match self.topic(name, Right::Describe) {
            Err(Refusal::NoSuchTopic(id) | Refusal::NotStored(id))
                if creates && self.principal.may_write(&id).is_ok() =>
            {
                create(&id).await
            }
            found => found,
        };
        found.map_err(|why| match Fault::from(why).error {
            ResponseError::RequestTimedOut => ResponseError::LeaderNotAvailable,
            // A topic of another kind has the id.
            ResponseError::TopicAlreadyExists | ResponseError::InvalidRequest => {
                ResponseError::InvalidTopicException
            }
            other => other,
        })
    }

    /// Without a leader that the client can reach, this broker passes its requests on.
    fn describe_partition(
        &self,
        topic: &StoredTopic,
        partition: u32,
        nodes: &[KafkaBroker],
    ) -> MetadataResponsePartition {
        let (leader, sites) = self.backend().stored.placement(topic, partition);
        let leader = nodes
            .iter()
            .find(|it| Some(it.broker) == leader)
            .unwrap_or(&nodes[0]);
        let replicas = sites.into_iter().map(node_id);
        let reachable = replicas
            .clone()
            .filter(|id| nodes.iter().any(|it| it.id == *id));
        MetadataResponsePartition::default()
            .with_partition_index(partition as i32)
            .with_leader_id(leader.id.into())
            .with_isr_nodes(reachable.map(Into::into).collect())
            .with_replica_nodes(replicas.map(Into::into).collect())
    }

    pub fn find_coordinator(&self, asked: &FindCoordinatorRequest) -> FindCoordinatorResponse {
        let (nodes, response) = (self.nodes(), FindCoordinatorResponse::default());
        match coordinator(&nodes, &asked.key).filter(|_| asked.key_type == 0) {
            Some(node) => response
                .with_node_id(node.id.into())
                .with_host(text(node.address.host()))
                .with_port(node.address.port().into()),
            // The one code at which every client gives up at once.
            None => response
                .with_error_code(ResponseError::TransactionalIdAuthorizationFailed.code())
                .with_error_message(Some("Trefoil has no transactions".into()))
                .with_node_id((-1).into()),
        }
    }
}
